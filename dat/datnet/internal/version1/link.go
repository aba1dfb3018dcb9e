// Package version1 speaks datnet's first wire, to a peer that knows no other. Each
// end has a ring that the other fills by RDMA write, and keeps it for good.
package version1

import (
	"context"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/dat/internal/engine"
	"github.com/udapl/udapl/dat/internal/pages"
	"github.com/udapl/udapl/ep"
	"github.com/udapl/udapl/ia"
)

// A status may follow two writes, where its bytes wrap round the ring. The queue
// has room beyond that for keepalives.
const maxRequests = 4 * sendSlots

// Link is an [engine.Protocol], with the methods of a stream.Stream that datnet uses.
// It has a zone to itself, so that no other peer can reach its ring.
type Link struct {
	conn *engine.Conn
	flow flow
	zone *ia.PZ
	// in is the ring that the peer writes to. out has the same layout as the peer's
	// ring, and slots holds the statuses: those received, then those sent.
	in, out, slots *ia.LMR
	peerRing       dat.Remote

	requests [3]dat.Request
	segments [3]dat.Segment
}

// CheckHello says what is wrong with a dialler's private data, if anything.
func CheckHello(data []byte) error {
	_, err := parseHello(data)
	return err
}

// Open returns an unconnected connection with its receives posted.
func Open(ctx context.Context, e *engine.Engine, window int) (*engine.Conn, error) {
	l := new(Link)
	conn, err := l.open(ctx, e, window)
	if err != nil {
		l.Ended()
		l.Discard()
		return nil, err
	}
	conn.Lock()
	defer conn.Unlock()
	for slot := range dat.Cookie(credits) {
		l.postRecv(slot)
	}
	return conn, nil
}

func (l *Link) open(ctx context.Context, e *engine.Engine, window int) (_ *engine.Conn, err error) {
	l.zone, err = e.Adapter.NewPZ()
	if err != nil {
		return nil, err
	}
	for _, region := range []struct {
		lmr        **ia.LMR
		size       int
		privileges dat.Privileges
	}{
		{&l.in, window, dat.LocalWrite | dat.RemoteWrite},
		{&l.out, window, dat.LocalRead},
		{&l.slots, (credits + sendSlots) * statusSize, dat.LocalAccess},
	} {
		*region.lmr, err = e.Map(ctx, l.zone, region.size, region.privileges)
		if err != nil {
			return nil, err
		}
	}
	return e.NewConn(l.zone, ep.Config{MaxRecvs: credits, MaxRequests: maxRequests}, func(conn *engine.Conn) engine.Protocol {
		l.conn = conn
		return l
	})
}

func (l *Link) regions() []*ia.LMR { return []*ia.LMR{l.in, l.out, l.slots} }

// Ended implements [engine.Protocol]. The rings stay readable, as ordinary memory. A
// handle fails to close here only if its adapter has closed it already.
func (l *Link) Ended() {
	for _, region := range l.regions() {
		if region != nil {
			region.Close()
		}
	}
	if l.zone != nil {
		l.zone.Close()
	}
}

// Discard implements [engine.Protocol].
func (l *Link) Discard() {
	for _, region := range l.regions() {
		if region != nil {
			pages.Unmap(region.Bytes())
		}
	}
	l.in, l.out, l.slots = nil, nil, nil
}

// Hello implements [engine.Protocol].
func (l *Link) Hello() []byte { return hello{version, l.in.Remote()}.bytes() }

// TakeHello implements [engine.Protocol].
func (l *Link) TakeHello(data []byte) error {
	peer, err := parseHello(data)
	if err != nil {
		return err
	}
	if l.conn.Dialled && peer.version != version {
		return engine.ProtocolError("the peer chose version %d, when offered %d", peer.version, version)
	}
	l.peerRing = peer.ring
	l.flow = newFlow(min(len(l.in.Bytes()), peer.ring.Length), l.conn.Dialled)
	return nil
}

// Complete implements [engine.Protocol].
func (l *Link) Complete(event *dat.Event) error {
	if event.Op == dat.OpSend {
		l.flow.completed = uint64(event.Cookie)
		return nil
	}
	if event.Op != dat.OpRecv {
		return engine.ProtocolError("the peer sent %v", event.Op)
	}
	s, err := parseStatus(l.slot(int(event.Cookie)).Bytes()[:event.Length])
	if err != nil {
		return err
	}
	if err := l.flow.receive(s); err != nil {
		return err
	}
	l.postRecv(event.Cookie)
	return nil
}

// Flush implements [engine.Protocol].
func (l *Link) Flush() {
	l.update()
	l.conn.Wake(&l.conn.Readable)
	l.conn.Wake(&l.conn.Writable)
}

// update sends a status if one is due. If one cannot go yet, it goes after the
// event that allows it.
func (l *Link) update() {
	if l.conn.Established && l.conn.Err == nil && l.flow.due() {
		l.postStatus()
		l.flow.send()
	}
}

func (l *Link) slot(index int) dat.Segment { return l.slots.Segment(index*statusSize, statusSize) }

func (l *Link) postRecv(slot dat.Cookie) {
	l.conn.CheckPost(l.conn.Endpoint.PostRecv(slot, l.slot(int(slot))))
}

// postStatus posts the bytes that the peer has yet to get, and the status behind
// them. The status's cookie is its number.
func (l *Link) postStatus() {
	f, requests := &l.flow, l.requests[:0]
	add := func(request dat.Request, segment dat.Segment) {
		i := len(requests)
		l.segments[i], request.Segments = segment, l.segments[i:i+1]
		requests = append(requests, request)
	}
	for from := f.told.written; from < f.now.written; {
		offset := int(from % f.window)
		length := min(int(f.now.written-from), int(f.window)-offset)
		add(dat.Request{Op: dat.OpWrite, Flags: dat.CompletionSuppress, Remote: l.peerRing.Slice(offset, length)},
			l.out.Segment(offset, length))
		from += uint64(length)
	}
	message := l.slot(credits + int(f.sent%sendSlots))
	f.now.put(message.Bytes())
	send := dat.Request{Op: dat.OpSend, Flags: dat.CompletionSuppress, Cookie: dat.Cookie(f.sent + 1)}
	if send.Cookie%signalEvery == 0 || f.now.stage == closed {
		send.Flags = dat.CompletionDefault
	}
	add(send, message)
	_, err := l.conn.Endpoint.Post(requests)
	l.conn.CheckPost(err)
}
