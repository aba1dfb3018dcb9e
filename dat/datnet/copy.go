package datnet

import (
	"errors"
	"io"
	"io/fs"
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

// A blocked Read keeps its buffer, so a source that may fall idle gets one that leaves the
// connection within 64 KiB.
const smallCopy, largeCopy = 40 << 10, stream.Stride

var (
	smallCopies = sync.Pool{New: func() any { return new(make([]byte, smallCopy)) }}
	largeCopies = sync.Pool{New: func() any { return new(make([]byte, largeCopy)) }}
)

func (s *socket) readFrom(r io.Reader) (total int64, err error) {
	buffers := &smallCopies
	if isRegularFile(r) {
		buffers = &largeCopies
	}
	buffer := buffers.Get().(*[]byte)
	defer buffers.Put(buffer)
	for err == nil {
		var n int
		n, err = s.relay(r, *buffer)
		total += int64(n)
	}
	if err == io.EOF { //nolint:errorlint // As in io.Copy, only the bare value ends a copy.
		return total, nil
	}
	return total, err
}

// isRegularFile sees through the wrappers of io.CopyN and of os.File's WriteTo.
func isRegularFile(r io.Reader) bool {
	switch r := r.(type) {
	case *io.LimitedReader:
		return isRegularFile(r.R)
	case fs.File:
		info, err := r.Stat()
		return err == nil && info.Mode().IsRegular()
	}
	return false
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
