//go:build linux && !udapl_portable

package soft

import (
	"errors"
	"fmt"
	"io"
	"net"
	"syscall"
	"time"

	"github.com/udapl/udapl/internal/device/emul"
	"github.com/udapl/udapl/internal/device/soft/shm"
)

const (
	canShare = true

	// sharedRoom is the least room that is worth writing to: a batch of one full frame.
	sharedRoom = shm.MaxRecord + frameOverhead + controlRoom
	// A ring that has carried trimBytes and then idled for trimAfter gives its pages back.
	trimBytes = 8 << 10
	trimAfter = time.Second
)

// sharedTransport is a transport through shared memory.
type sharedTransport struct {
	source   emul.Source
	link     *shm.Link
	tcp      *net.TCPConn // carries the listener's first write, which is MPA's reply
	watch    *emul.Watch  // nil until serveFrom
	wanted   emul.Readiness
	peerGone bool
	breach   error // why it counts as gone, if it has not closed

	trimTimer emul.Timer
	// The ring's position at the last trim, and when the timer was set.
	trimmed, timed uint64
}

func newSharedTransport(source emul.Source, link *shm.Link) *sharedTransport {
	t := &sharedTransport{source: source, link: link}
	t.trimTimer = emul.NewTimer(source, t.trim)
	return t
}

// offerSharing returns a transport that takes tcp over, or nil if the dialler cannot share.
func offerSharing(source emul.Source, tcp *net.TCPConn) (transport, error) {
	link, err := shm.Offer(tcp)
	if link == nil {
		return nil, err
	}
	t := newSharedTransport(source, link)
	t.tcp = tcp
	return t, nil
}

// takeSharing returns a transport, or nil if the listener cannot share, and MPA's reply.
func takeSharing(source emul.Source, tcp *net.TCPConn) (transport, io.Reader, error) {
	link, reply, err := shm.Take(tcp)
	if link == nil {
		return nil, reply, err
	}
	return newSharedTransport(source, link), reply, nil
}

func (t *sharedTransport) serveFrom(p *emul.Poller) { t.watch = p.WatchMemory(t.link.Socket, t.source) }

// available is what is wanted and can be done now.
func (t *sharedTransport) available() (ready emul.Readiness) {
	if t.peerGone {
		return t.wanted
	}
	if t.wanted&emul.Readable != 0 && t.link.Reader.Ready() {
		ready = emul.Readable
	}
	if t.wanted&emul.Writable != 0 && t.room() > 0 {
		ready |= emul.Writable
	}
	return ready
}

func (t *sharedTransport) ready(reported emul.Readiness) emul.Readiness {
	if reported&emul.Readable != 0 {
		t.checkPeer()
	}
	return t.available()
}

func (t *sharedTransport) checkPeer() {
	if t.peerGone {
		return
	}
	err := t.link.Drain()
	t.peerGone = err != nil
	if !errors.Is(err, io.EOF) {
		t.breach = err
	}
}

func (t *sharedTransport) want(wanted emul.Readiness) error {
	t.wanted = wanted
	if t.watch == nil {
		return nil
	}
	asleep := !t.watch.Polled()
	t.link.Reader.AskForInput(asleep && wanted&emul.Readable != 0)
	t.link.Writer.AskForRoom(asleep && wanted&emul.Writable != 0)
	switch {
	case t.peerGone && wanted == 0:
		return t.watch.Want(0)
	case asleep && t.available() != 0:
		// No notification is coming for that. The socket has room, so epoll reports at once.
		return t.watch.Want(emul.Readable | emul.Writable)
	}
	return t.watch.Want(emul.Readable)
}

var errPeerDied = fmt.Errorf("the peer went away with input unread: %w", syscall.ECONNRESET)

func (t *sharedTransport) read(first, second []byte) (int, error) {
	if t.tcp != nil {
		t.checkPeer() // No poller has looked yet.
	}
	n, err := t.link.Reader.Read(first)
	if n == len(first) && len(second) > 0 {
		more, _ := t.link.Reader.Read(second) // The next read meets any failure again.
		n += more
	}
	if emul.RaceDetector {
		transfers.Add(1)
	}
	switch {
	case n > 0 || err != nil || !t.peerGone:
		return n, err
	case t.breach != nil:
		return 0, t.breach
	case t.link.Writer.Drained():
		return 0, io.EOF
	}
	return 0, errPeerDied
}

func (t *sharedTransport) room() int {
	if t.peerGone {
		return largeSize // for write to fail
	}
	if room := t.link.Writer.Room(largeSize); room >= sharedRoom {
		return room
	}
	return 0
}

func (t *sharedTransport) write(pieces [][]byte) (int, error) {
	if emul.RaceDetector {
		transfers.Add(1)
	}
	if tcp := t.tcp; tcp != nil {
		t.tcp = nil
		n, err := tcp.Write(pieces[0]) // It cannot block: the socket has sent next to nothing.
		return n, errors.Join(err, tcp.Close())
	}
	if t.peerGone {
		return 0, syscall.EPIPE
	}
	n := t.link.Writer.Write(pieces)
	if !t.trimTimer.IsSet() && t.link.Writer.Position()-t.trimmed > trimBytes {
		t.scheduleTrim()
	}
	return n, nil
}

func (t *sharedTransport) scheduleTrim() {
	t.timed = t.link.Writer.Position()
	t.trimTimer.Set(trimAfter)
}

func (t *sharedTransport) trim() {
	if t.link.Writer.Position() == t.timed && t.link.Trim() {
		t.trimmed = t.timed
	} else {
		t.scheduleTrim()
	}
}

func (t *sharedTransport) hungUp() bool {
	t.checkPeer()
	return t.peerGone || t.link.Reader.Ended()
}

// undelivered is nothing: what is in the ring outlives this process.
func (*sharedTransport) undelivered() (int, bool)  { return 0, true }
func (*sharedTransport) segmentSize() int          { return shm.MaxRecord }
func (*sharedTransport) flushed() bool             { return true }
func (*sharedTransport) limitStalls(time.Duration) {}
func (*sharedTransport) silence() time.Duration    { return 0 }
func (*sharedTransport) setTOS(uint8)              {}
func (t *sharedTransport) closeWrite()             { t.link.Writer.End() }

func (t *sharedTransport) close() {
	t.trimTimer.Stop()
	if t.watch != nil {
		t.watch.Close()
	}
	if t.tcp != nil {
		_ = t.tcp.Close()
	}
	t.link.Close()
}
