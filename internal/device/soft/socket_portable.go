//go:build !linux || udapl_portable

package soft

import (
	"errors"
	"io"
	"net"
	"sync"
	"time"

	"github.com/udapl/udapl/internal/device/emul"
)

func prepareDial(uintptr, uint8) {}

// There is no shared memory here.
const canShare = false

func offerSharing(emul.Source, *net.TCPConn) (transport, error) { return nil, nil }

func takeSharing(_ emul.Source, tcp *net.TCPConn) (transport, io.Reader, error) { return nil, tcp, nil }

// netSocket makes a net.TCPConn look as if it never blocked, by copying through
// a buffer each way. One goroutine reads; another lives while there is output.
type netSocket struct {
	source  emul.Source
	workers *sync.WaitGroup
	tcp     *net.TCPConn
	drain   func()    // writeOut, bound once
	changed sync.Cond // on the source's lock: input is wanted, or the socket closed

	input     []byte
	readErr   error
	wanted    bool
	output    []byte
	store     *buffer // behind output
	writing   bool
	unwritten int // of output, and of what is being written
	writeErr  error
	closed    bool
}

// newSocket takes tcp over.
func newSocket(d *adapter, source emul.Source, tcp *net.TCPConn) (transport, error) {
	s := &netSocket{source: source, workers: &d.workers, tcp: tcp}
	s.changed.L, s.drain = source, s.writeOut
	s.workers.Go(s.readIn)
	return s, nil
}

func (s *netSocket) readIn() {
	// It waits with a small buffer, and borrows a large one while that fills.
	small := make([]byte, smallSize)
	var large *buffer
	for alive := true; alive; {
		into := small
		if large != nil {
			into = large.bytes
		}
		n, err := s.tcp.Read(into)
		alive = s.offer(into[:n], systemError(err))
		if n < smallSize || !alive {
			large.free()
			large = nil
		} else if large == nil {
			large = largeBuffers.Get().(*buffer)
		}
	}
}

// offer has the source served until it has taken input, and reports whether more may come.
func (s *netSocket) offer(input []byte, err error) bool {
	s.source.Lock()
	defer s.source.Unlock()
	s.input, s.readErr = input, err
	for !s.closed && (len(s.input) > 0 || err != nil) {
		if s.wanted {
			s.source.Unlock()
			s.source.Serve(emul.Readable)
			s.source.Lock()
		} else {
			s.changed.Wait()
		}
	}
	s.input = nil
	return !s.closed
}

func (s *netSocket) read(first, second []byte) (int, error) {
	if len(s.input) == 0 {
		return 0, s.readErr
	}
	if !emul.Copy(first, s.input) {
		return 0, emul.ErrPageFault
	}
	n := min(len(first), len(s.input))
	n += copy(second, s.input[n:])
	s.input = s.input[n:]
	return n, nil
}

func (s *netSocket) want(wanted emul.Readiness) error {
	input := wanted&emul.Readable != 0
	if input && !s.wanted {
		s.changed.Signal()
	}
	s.wanted = input
	return nil
}

func (s *netSocket) write(pieces [][]byte) (int, error) {
	if s.writeErr != nil {
		return 0, s.writeErr
	}
	if s.store == nil {
		s.store = largeBuffers.Get().(*buffer)
		s.output = s.store.bytes[:0]
	}
	before := len(s.output)
	for _, piece := range pieces {
		room := s.output[len(s.output):largeSize]
		if !emul.Copy(room, piece) {
			break
		}
		s.output = s.output[:len(s.output)+min(len(room), len(piece))]
	}
	if !s.writing {
		s.writing = true
		s.workers.Add(1)
		go s.drain()
	}
	s.unwritten += len(s.output) - before
	return len(s.output) - before, nil
}

func (s *netSocket) writeOut() {
	defer s.workers.Done()
	s.source.Lock()
	for s.store != nil {
		output, store := s.output, s.store
		s.output, s.store = nil, nil
		s.source.Unlock()
		s.source.Serve(emul.Writable)
		n, err := s.tcp.Write(output)
		store.free()
		s.source.Lock()
		s.unwritten -= n
		if s.writeErr == nil {
			s.writeErr = systemError(err)
		}
	}
	s.writing = false
	s.source.Unlock()
	s.source.Serve(emul.Writable)
}

// segmentSize assumes Ethernet beyond this machine, since package net does not tell.
func (s *netSocket) segmentSize() int {
	const ethernet = 1428 // over IPv6, with timestamps
	remote := addrPort(s.tcp.RemoteAddr()).Addr()
	if remote.IsLoopback() || remote == addrPort(s.tcp.LocalAddr()).Addr() {
		return 0
	}
	return ethernet
}

func (*netSocket) ready(reported emul.Readiness) emul.Readiness { return reported }
func (*netSocket) room() int                                    { return largeSize }
func (*netSocket) serveFrom(*emul.Poller)                       {}
func (*netSocket) setTOS(uint8)                                 {}
func (s *netSocket) flushed() bool                              { return !s.writing }
func (s *netSocket) undelivered() (int, bool)                   { return s.unwritten, false }
func (*netSocket) limitStalls(time.Duration)                    {}
func (*netSocket) silence() time.Duration                       { return 0 }
func (s *netSocket) hungUp() bool                               { return errors.Is(s.readErr, io.EOF) }
func (s *netSocket) closeWrite()                                { _ = s.tcp.CloseWrite() }

func (s *netSocket) close() {
	s.closed = true
	s.changed.Signal()
	_ = s.tcp.Close()
}
