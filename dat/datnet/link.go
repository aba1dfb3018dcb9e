package datnet

import (
	"io"
	"runtime"
	"slices"
	"syscall"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/dat/internal/pages"
	"github.com/udapl/udapl/ep"
	"github.com/udapl/udapl/evd"
	"github.com/udapl/udapl/ia"
)

// A status may follow two writes, where its bytes wrap round the ring. The queue
// has room beyond that for keepalives.
const maxRequests = 4 * sendSlots

// link holds a connection's DAT objects. It has a zone to itself, so that no
// other peer can reach its ring.
type link struct {
	events   *evd.EVD
	endpoint *ep.EP
	// in is the ring that the peer writes to. out has the same layout as the peer's
	// ring, and slots holds the statuses: those received, then those sent.
	in, out, slots *ia.LMR
	peerRing       dat.Remote
	made           []io.Closer

	requests [3]dat.Request
	segments [3]dat.Segment
}

// newLink returns an unconnected link with its receives posted.
func newLink(adapter *ia.IA, window int) (_ *link, err error) {
	l := new(link)
	defer func() {
		if err != nil {
			l.close()
		}
	}()
	zone, err := adapter.NewPZ()
	if err != nil {
		return nil, err
	}
	l.made = append(l.made, zone)
	for _, region := range []struct {
		lmr        **ia.LMR
		size       int
		privileges dat.Privileges
	}{
		{&l.in, window, dat.LocalWrite | dat.RemoteWrite},
		{&l.out, window, dat.LocalRead},
		{&l.slots, (credits + sendSlots) * statusSize, dat.LocalAccess},
	} {
		memory, err := pages.Map(region.size)
		if err != nil {
			return nil, &socketError{syscall.ENOBUFS, err}
		}
		// What has arrived is read after the link is closed.
		runtime.AddCleanup(l, pages.Unmap, memory)
		if *region.lmr, err = zone.Register(memory, region.privileges); err != nil {
			return nil, err
		}
		l.made = append(l.made, *region.lmr)
	}
	if l.events, err = evd.New(adapter, evd.Config{Length: credits + maxRequests}); err != nil {
		return nil, err
	}
	l.made = append(l.made, l.events)
	l.endpoint, err = ep.New(zone, ep.Config{
		EVD: l.events, MaxRecvs: credits, MaxRequests: maxRequests, MaxRecvSegments: 1, MaxRequestSegments: 1,
	})
	if err != nil {
		return nil, err
	}
	l.made = append(l.made, l.endpoint)
	for slot := range dat.Cookie(credits) {
		if err := l.postRecv(slot); err != nil {
			return nil, err
		}
	}
	return l, nil
}

// close ends the connection abruptly. The rings stay readable, as ordinary memory.
// A handle fails to close here only if its adapter has closed it already.
func (l *link) close() {
	for _, handle := range slices.Backward(l.made) {
		handle.Close()
	}
}

func (l *link) hello() []byte { return hello{version, l.in.Remote()}.bytes() }

func (l *link) slot(index int) dat.Segment { return l.slots.Segment(index*statusSize, statusSize) }

func (l *link) postRecv(slot dat.Cookie) error { return l.endpoint.PostRecv(slot, l.slot(int(slot))) }

// postStatus posts the bytes that the peer has yet to get, and f.now behind them.
// The status's cookie is its number.
func (l *link) postStatus(f *flow) error {
	requests := l.requests[:0]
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
	if send.Cookie%signalEvery == 0 {
		send.Flags = dat.CompletionDefault
	}
	add(send, message)
	_, err := l.endpoint.Post(requests)
	return err
}
