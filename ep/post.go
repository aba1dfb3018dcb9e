package ep

import (
	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/internal/daterr"
)

// Post queues requests on a connected endpoint, in order and with one crossing
// into the device. It neither blocks nor allocates. It returns how many it took,
// and why it did not take the next; a full queue gives
// [dat.ErrInsufficientResources], and a connection that is ending gives
// [dat.ErrDisconnected].
//
// Each request that it took gets a [dat.DTOCompletion] on the request EVD, unless
// its flags suppress that. Its memory is the device's until then, but the slices
// are the caller's again at once. On iWARP, a completed send or write has reached
// TCP, and not necessarily the peer.
func (e *EP) Post(requests []dat.Request) (int, error) {
	n, err := e.queues.Requests.Post(requests)
	return n, daterr.Wrap("ep.Post", err)
}

// PostSend posts one message, as [EP.Post] does. It fills the peer's next receive.
func (e *EP) PostSend(cookie dat.Cookie, flags dat.CompletionFlags, segments ...dat.Segment) error {
	err := e.queues.Requests.PostOne(&dat.Request{Op: dat.OpSend, Cookie: cookie, Flags: flags, Segments: segments})
	return daterr.Wrap("ep.PostSend", err)
}

// PostWrite posts one RDMA write of segments to the start of remote, as [EP.Post] does.
func (e *EP) PostWrite(cookie dat.Cookie, flags dat.CompletionFlags, remote dat.Remote, segments ...dat.Segment) error {
	err := e.queues.Requests.PostOne(&dat.Request{Op: dat.OpWrite, Cookie: cookie, Flags: flags, Remote: remote, Segments: segments})
	return daterr.Wrap("ep.PostWrite", err)
}

// PostRead posts one RDMA read that fills segments from the start of remote, as
// [EP.Post] does. Register their memory with [dat.ReadTarget].
func (e *EP) PostRead(cookie dat.Cookie, flags dat.CompletionFlags, remote dat.Remote, segments ...dat.Segment) error {
	err := e.queues.Requests.PostOne(&dat.Request{Op: dat.OpRead, Cookie: cookie, Flags: flags, Remote: remote, Segments: segments})
	return daterr.Wrap("ep.PostRead", err)
}

// PostBind posts a request to bind rmr to segment, in place of any earlier binding,
// with the remote privileges given. It returns what a peer needs to use the
// window, which may be sent at once on this endpoint. The zero Segment unbinds.
//
// A [dat.RMRBindCompletion] follows on the request EVD, which must take that
// stream. Until it does, the request holds two places in the queue, and the RMR
// can be neither closed nor bound on another endpoint.
func (e *EP) PostBind(cookie dat.Cookie, flags dat.CompletionFlags, rmr dat.RMR, segment dat.Segment, privileges dat.Privileges) (dat.Remote, error) {
	remote, err := e.queues.Requests.Bind(cookie, flags, rmr, segment, privileges)
	return remote, daterr.Wrap("ep.PostBind", err)
}

// PostRecv queues memory for one incoming message, before or during a connection.
// It does not block. A [dat.DTOCompletion] follows on the receive EVD, and the
// memory is the device's until then. A message that is longer than its receive
// breaks the connection. A full queue gives [dat.ErrInsufficientResources].
func (e *EP) PostRecv(cookie dat.Cookie, segments ...dat.Segment) error {
	_, err := e.queues.Receives.Post([]dat.Receive{{Cookie: cookie, Segments: segments}})
	return daterr.Wrap("ep.PostRecv", err)
}

// PostRecvs is [EP.PostRecv] for a batch, and returns as [EP.Post] does.
func (e *EP) PostRecvs(receives []dat.Receive) (int, error) {
	n, err := e.queues.Receives.Post(receives)
	return n, daterr.Wrap("ep.PostRecvs", err)
}

// SetWatermarks replaces the two watermarks of [Config], in any state, and arms
// the soft one again.
func (e *EP) SetWatermarks(soft, hard int) error {
	const op = "ep.SetWatermarks"
	if err := checkWatermarks(op, soft, hard); err != nil {
		return err
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.member.Closed() {
		return daterr.Closed(op)
	}
	e.setup.SoftWatermark, e.setup.HardWatermark = soft, hard
	if e.state == dat.StateConnected || e.state == dat.StateDisconnectPending {
		e.queues.Receives.SetWatermarks(soft, hard)
	}
	return nil
}
