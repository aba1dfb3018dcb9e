package device

// Counter is a [Device] or a [QP] that counts what the layers above cannot see. A
// device's counts run from its opening, and include queue pairs that are gone.
type Counter interface {
	// Counts may be called at any time before Close or Destroy, and waits for no peer.
	Counts() Counts
}

// Counts only grow.
type Counts struct {
	// ReceiveWaits counts the times that an incoming message found no receive posted.
	ReceiveWaits Count
	// Retransmissions counts the times that something was sent again.
	Retransmissions Count
}

// Count is a number that not every device can give. The zero Count is absent.
type Count struct {
	Value   uint64
	Present bool
}

// Counted returns a Count that is present.
func Counted(value uint64) Count { return Count{Value: value, Present: true} }

// CountsOf returns the counts of a device or a queue pair, which are absent unless
// it is a [Counter].
func CountsOf[T any](object T) Counts {
	if counter, ok := any(object).(Counter); ok {
		return counter.Counts()
	}
	return Counts{}
}
