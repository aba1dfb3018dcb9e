package dtest

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/udapl/udapl/cmd/internal/cli"
	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/ep"
	"github.com/udapl/udapl/ia"
)

const (
	requestDepth = 128
	// recvDepth covers the most that a peer sends unanswered: an immediate value
	// and a triplet.
	recvDepth = 4
	// tripletSize is the length of C's one control message: the address (8 bytes),
	// length (4) and key (4) of the sender's target buffer.
	tripletSize = 16
)

// link is the connection of a run that moves data.
type link struct {
	*end
	plan
	waiter   *cli.Waiter
	endpoint *ep.EP
	owned    []io.Closer

	control *ia.LMR    // this end's triplet, then the peer's
	source  *ia.LMR    // what this end writes and sends, and where it reads to
	target  *ia.LMR    // what the peer writes and reads
	inbox   *ia.LMR    // where every later message lands; no two overlap that matter
	remote  dat.Remote // the peer's target

	// Requests are numbered by their cookies.
	posted, signalled, completed dat.Cookie
	arrivals                     []dat.Event // receives that have yet to be awaited
	recvs                        int         // posted to inbox, and yet to be awaited
}

// newLink makes an endpoint that is ready for the peer's first message.
func newLink(e *end) (l *link, err error) {
	l = &link{end: e}
	defer func() {
		if err != nil {
			l.close()
		}
	}()
	l.waiter, l.owned, err = e.newWaiter(2 * requestDepth)
	if err != nil {
		return l, err
	}
	l.control, err = l.register(2*tripletSize, dat.LocalAccess)
	if err != nil {
		return l, err
	}
	stop := e.report.timeCall("create EP")
	l.endpoint, err = ep.New(e.zone, ep.Config{
		EVD: l.waiter.EVD, MaxRequests: requestDepth, MaxRequestSegments: 1, MaxRecvSegments: 1,
		MaxReadsIn: cReads, MaxReadsOut: cReads,
	})
	stop()
	if err != nil {
		return l, err
	}
	return l, l.endpoint.PostRecv(0, l.control.Segment(tripletSize, tripletSize))
}

func (l *link) register(size int, privileges dat.Privileges) (*ia.LMR, error) {
	memory, err := cli.Allocate(size)
	if err != nil {
		return nil, err
	}
	defer l.report.timeCall("register memory")()
	region, err := l.zone.Register(memory, privileges)
	if err == nil {
		l.owned = append(l.owned, region)
	}
	return region, err
}

// close ends the connection abruptly, if it is still there.
func (l *link) close() error {
	defer l.report.timeCall("free")()
	if l.endpoint != nil {
		l.owned = append(l.owned, l.endpoint)
	}
	if l.waiter != nil {
		l.waiter.Stop()
	}
	return closeAll(l.owned)
}

// swapTriplets registers the plan's buffers, and tells the peer of its target.
func (l *link) swapTriplets(ctx context.Context) (err error) {
	capacity, message := l.capacity(), tripletSize
	if l.mode() == modeAll {
		message = max(message, l.size)
	}
	l.source, err = l.register(capacity, dat.LocalAccess|dat.ReadTarget)
	if err != nil {
		return err
	}
	l.target, err = l.register(capacity, dat.AllPrivileges)
	if err != nil {
		return err
	}
	l.inbox, err = l.register(message, dat.LocalAccess)
	if err != nil {
		return err
	}
	own, peer := l.control.Bytes()[:tripletSize], l.control.Bytes()[tripletSize:]
	binary.BigEndian.PutUint64(own, l.target.Remote().Addr)
	binary.BigEndian.PutUint32(own[8:], uint32(l.size))
	binary.BigEndian.PutUint32(own[12:], uint32(l.target.Remote().Key))

	l.recvs = 1 // the one for the peer's triplet
	if err := l.replenish(); err != nil {
		return err
	}
	if err := l.barrier(ctx, nil); err != nil {
		return err
	}
	if size := binary.BigEndian.Uint32(peer[8:]); size != uint32(l.size) {
		return differ("sizes (-b)", l.size, int(size))
	}
	// C registers several times what it advertises, and its -a counts on that.
	l.remote = dat.Remote{Addr: binary.BigEndian.Uint64(peer), Length: capacity, Key: dat.RemoteKey(binary.BigEndian.Uint32(peer[12:]))}
	return nil
}

// barrier returns once the peer has reached it too, and all that the peer wrote
// before is in place. The client sends its triplet, and the server answers with
// its own. If heard is not nil, it is called as soon as the peer's has come.
func (l *link) barrier(ctx context.Context, heard func()) error {
	send := func() error {
		return l.post(ctx, dat.Request{Op: dat.OpSend}, l.control.Segment(0, tripletSize), false)
	}
	if l.role == roleClient {
		if err := send(); err != nil {
			return err
		}
	}
	if _, err := l.await(ctx, dat.OpRecv, tripletSize); err != nil {
		return err
	}
	if heard != nil {
		heard()
	}
	if l.role == roleServer {
		return send()
	}
	return nil
}

// post posts a request for segment, and asks for its completion if signal is set
// or the queue would fill up otherwise.
func (l *link) post(ctx context.Context, request dat.Request, segment dat.Segment, signal bool) error {
	for l.posted-l.completed >= requestDepth {
		if err := l.takeCompletion(ctx); err != nil {
			return err
		}
	}
	l.posted++
	if signal || l.posted-l.signalled >= requestDepth/2 {
		l.signalled = l.posted
	} else {
		request.Flags = dat.CompletionSuppress
	}
	request.Cookie, request.Remote, request.Segments = l.posted, l.remote, []dat.Segment{segment}
	_, err := l.endpoint.Post([]dat.Request{request})
	if errors.Is(err, dat.ErrDisconnected) {
		// The connection has ended, and an event on its way says why.
		for err = nil; err == nil; {
			err = l.takeCompletion(ctx)
		}
	}
	if err != nil {
		return err
	}
	return l.replenish() // now, while the request is on its way
}

func (l *link) replenish() error {
	for ; l.recvs < recvDepth; l.recvs++ {
		err := l.endpoint.PostRecv(0, l.inbox.All())
		if err != nil && !errors.Is(err, dat.ErrDisconnected) { // if it has ended, the next wait says so
			return err
		}
	}
	return nil
}

// drain waits for the last request that asked for a completion.
func (l *link) drain(ctx context.Context) error {
	for l.completed < l.signalled {
		if err := l.takeCompletion(ctx); err != nil {
			return err
		}
	}
	return nil
}

// await takes the next arrival, which must be of the kind and the length given.
func (l *link) await(ctx context.Context, op dat.Op, length int) (dat.Event, error) {
	for len(l.arrivals) == 0 {
		if err := l.takeCompletion(ctx); err != nil {
			return dat.Event{}, err
		}
	}
	event := l.arrivals[0]
	l.arrivals = slices.Delete(l.arrivals, 0, 1)
	l.recvs--
	if event.Op != op || event.Length != length {
		return event, fmt.Errorf("got %v of %d bytes in place of %v of %d", event.Op, event.Length, op, length)
	}
	return event, nil
}

// takeCompletion waits for one completion.
func (l *link) takeCompletion(ctx context.Context) error {
	event, err := l.waiter.Expect(ctx, dat.DTOCompletion)
	if err == nil {
		l.note(event)
	}
	return err
}

// pollCompletion is takeCompletion without the wait.
func (l *link) pollCompletion() error {
	event, err := l.waiter.EVD.Dequeue()
	switch {
	case errors.Is(err, dat.ErrQueueEmpty), event.Status == dat.StatusFlushed:
		return nil
	case err != nil:
		return err
	case event.Number != dat.DTOCompletion || event.Err != nil:
		return &cli.EventError{Event: event}
	}
	l.note(event)
	return nil
}

func (l *link) note(completion dat.Event) {
	if completion.Cookie == 0 {
		l.arrivals = append(l.arrivals, completion)
	} else {
		l.completed = completion.Cookie
	}
}

// finish ends a run that has passed at this end.
func (l *link) finish(ctx context.Context) error {
	// An end that finds a fault never gets here, so neither passes alone.
	if l.goPeer {
		if err := l.barrier(ctx, nil); err != nil {
			return err
		}
	}
	if l.role == roleClient {
		if err := l.endpoint.Disconnect(dat.Graceful); err != nil {
			return err
		}
	}
	for {
		err := l.takeCompletion(ctx)
		final, ok := errors.AsType[*cli.EventError](err)
		if ok && final.Event.Number == dat.Disconnected && final.Event.Err == nil {
			break
		}
		if err != nil {
			return err
		}
	}
	if len(l.arrivals) > 0 {
		return errors.New("the peer went on after the last test")
	}
	return nil
}
