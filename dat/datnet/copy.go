package datnet

import (
	"errors"
	"io"
	"sync"

	"github.com/udapl/udapl/dat/internal/stream"
)

func (s *socket) writeTo(w io.Writer) (total int64, err error) {
	s.conn.Lock()
	defer s.conn.Unlock()
	if err := s.takeReadTurn(); err != nil {
		return 0, err
	}
	defer s.endReadTurn()
	for {
		err := s.awaitBytes()
		if err == io.EOF { //nolint:errorlint // An OpError that wraps it is not the end of the stream.
			return total, nil
		}
		if err != nil {
			return total, err
		}
		n, err := s.lend(w, s.stream.Front())
		total += int64(n)
		if !s.closed {
			s.stream.Consume(n)
		}
		if err != nil {
			return total, err
		}
	}
}

// lend lets go of the lock while w has bytes from the inbox.
func (s *socket) lend(w io.Writer, piece []byte) (int, error) {
	s.inboxUsers++
	defer s.leaveInbox()
	s.conn.Unlock()
	defer s.conn.Lock()
	n, err := w.Write(piece)
	switch {
	case n < 0 || n > len(piece):
		return 0, errors.Join(err, errors.New("the writer returned an impossible count"))
	case n < len(piece) && err == nil:
		return n, io.ErrShortWrite
	}
	return n, err
}

// A copy from a reader that has little to give, such as an idle connection, holds only
// a small buffer.
const smallCopy = 8 << 10

var largeCopies = sync.Pool{New: func() any { return new([stream.Stride]byte) }}

func (s *socket) readFrom(r io.Reader) (total int64, err error) {
	small := make([]byte, smallCopy)
	for err == nil {
		var n int
		n, err = s.relay(r, small)
		total += int64(n)
		if n < smallCopy {
			continue
		}
		large := largeCopies.Get().(*[stream.Stride]byte)
		for err == nil && n >= smallCopy {
			n, err = s.relay(r, large[:])
			total += int64(n)
		}
		largeCopies.Put(large)
	}
	if err == io.EOF { //nolint:errorlint // As in io.Copy, only the bare value ends a copy.
		return total, nil
	}
	return total, err
}

// relay writes what one read gives.
func (s *socket) relay(r io.Reader, buffer []byte) (int, error) {
	n, readErr := r.Read(buffer)
	if n == 0 {
		return 0, readErr
	}
	n, err := s.write(buffer[:n])
	if err != nil {
		return n, err
	}
	return n, readErr
}
