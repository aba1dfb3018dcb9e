//go:build !linux || udapl_portable

package soft

import (
	"errors"
	"io"
	"net"
	"runtime"
	"sync"
	"time"
)

// poller has little to do here, since each socket has its own goroutines.
type poller struct{ spares spares }

type spinner struct{ passes uint }

func pollerCount() int                    { return min(runtime.GOMAXPROCS(0), 16) }
func newPoller() (*poller, error)         { return &poller{}, nil }
func (*poller) close()                    {}
func (*poller) interrupt()                {}
func (*poller) addStraddlers(int)         {}
func (*poller) flush()                    {}
func (*poller) postpone(*conn, bool) bool { return false }
func (*poller) park(s *sleeper)           { <-s.bell }

// progress makes way for the sockets' goroutines. Go looks at the network only
// when a processor is idle, or every 10 ms, so yielding alone is not enough.
func (*poller) progress(spin *spinner) {
	const passesPerPause, pause = 256, 20 * time.Microsecond
	if spin.passes++; spin.passes%passesPerPause == 0 {
		time.Sleep(pause)
	} else {
		runtime.Gosched()
	}
}

func prepareDial(uintptr, uint8) {}

// netSocket makes a net.TCPConn look as if it never blocked, by copying through
// a buffer each way. One goroutine reads; another lives while there is output.
type netSocket struct {
	conn    *conn
	tcp     *net.TCPConn
	drain   func()    // writeOut, bound once
	changed sync.Cond // on the conn's lock: input is wanted, or the socket closed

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
func newSocket(c *conn, tcp *net.TCPConn) (socket, error) {
	s := &netSocket{conn: c, tcp: tcp}
	s.changed.L, s.drain = &c.mu, s.writeOut
	c.dev.workers.Go(s.readIn)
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

// offer runs the engine until it has taken input, and reports whether more may come.
func (s *netSocket) offer(input []byte, err error) bool {
	c := s.conn
	c.mu.Lock()
	defer c.mu.Unlock()
	s.input, s.readErr = input, err
	for !s.closed && (len(s.input) > 0 || err != nil) {
		if s.wanted {
			c.serve(true, false)
			c.mu.Lock()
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
	n := copy(first, s.input)
	n += copy(second, s.input[n:])
	s.input = s.input[n:]
	return n, nil
}

func (s *netSocket) watch(input, _ bool) error {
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
		s.output = append(s.output, piece[:min(len(piece), largeSize-len(s.output))]...)
	}
	if !s.writing {
		s.writing = true
		s.conn.dev.workers.Add(1)
		go s.drain()
	}
	s.unwritten += len(s.output) - before
	return len(s.output) - before, nil
}

func (s *netSocket) writeOut() {
	c := s.conn
	defer c.dev.workers.Done()
	c.mu.Lock()
	for s.store != nil {
		output, store := s.output, s.store
		s.output, s.store = nil, nil
		c.serve(false, true)
		n, err := s.tcp.Write(output)
		store.free()
		c.mu.Lock()
		if s.unwritten -= n; s.writeErr == nil {
			s.writeErr = systemError(err)
		}
	}
	s.writing = false
	c.serve(false, true)
}

func (*netSocket) serveFrom(*poller)  {}
func (*netSocket) setTOS(uint8)       {}
func (s *netSocket) flushed() bool    { return !s.writing }
func (s *netSocket) undelivered() int { return s.unwritten }
func (s *netSocket) hungUp() bool     { return errors.Is(s.readErr, io.EOF) }
func (s *netSocket) closeWrite()      { _ = s.tcp.CloseWrite() }

func (s *netSocket) close() {
	s.closed = true
	s.changed.Signal()
	_ = s.tcp.Close()
}
