package spi

// CDispatcher is the inside of an EVD, with what only C programs need of it.
type CDispatcher interface {
	Dispatcher

	// Queued returns how many events are ready, without asking the device for more.
	Queued() int
	// SetSolicitedOnly is evd.Config.SolicitedOnly, which C asks for later, through
	// an endpoint.
	SetSolicitedOnly()
	// Announce records that the CNO has reported one more of the queued events. Once
	// it has reported them all, only a new one triggers it.
	Announce()
}
