package ia

// Outcomes counts an adapter's connections, on both sides, by their events. An attempt
// that is cancelled, or whose endpoint is closed, counts as disconnected.
type Outcomes struct {
	Established, Disconnected, Broken uint64
	// These count the connects that failed.
	PeerRejected, NonPeerRejected, Unreachable, TimedOut uint64
	// AcceptFailed counts the accepts that failed, Redirected the redirects that were
	// followed, and BacklogFull the requests that a full backlog kept from the application.
	AcceptFailed, Redirected, BacklogFull uint64
}
