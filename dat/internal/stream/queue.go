package stream

import (
	"github.com/udapl/udapl/dat/internal/pool"
)

// plain holds bytes that wait, in memory that is not registered and so not locked.
var plain = pool.New(nil, 0)

// queue is a run of bytes, first in and first out.
type queue struct {
	pieces []piece
	head   int // the first piece in use
	length int
	// kept is a small buffer from earlier, so that light traffic takes no shared lock.
	kept *pool.Buffer
}

type piece struct {
	buffer     *pool.Buffer
	start, end int
	copied     bool // the buffer is from plain
}

func (q *queue) count() int { return len(q.pieces) - q.head }

func (q *queue) push(p piece) {
	if len(q.pieces) == cap(q.pieces) && q.head > q.count() {
		q.pieces, q.head = append(q.pieces[:0], q.pieces[q.head:]...), 0
	}
	q.pieces = append(q.pieces, p)
}

// adopt appends the payload of a message, and takes over its buffer.
func (q *queue) adopt(buffer *pool.Buffer, length int) {
	q.push(piece{buffer: buffer, start: headerSize, end: length})
	q.length += length - headerSize
}

// write appends a copy of b.
func (q *queue) write(b []byte) error {
	for len(b) > 0 {
		if q.count() == 0 || !q.last().hasRoom() {
			buffer, err := q.newBuffer(max(len(b), q.length/8))
			if err != nil {
				return err
			}
			q.push(piece{buffer: buffer, copied: true})
		}
		last := q.last()
		n := copy(last.buffer.Bytes[last.end:], b)
		last.end += n
		q.length += n
		b = b[n:]
	}
	return nil
}

func (q *queue) last() *piece { return &q.pieces[len(q.pieces)-1] }

func (p *piece) hasRoom() bool { return p.end < len(p.buffer.Bytes) }

func (q *queue) newBuffer(size int) (*pool.Buffer, error) {
	class := min(max(pool.ClassFor(size), pool.Size1K), pool.Size64K)
	if class != pool.Size1K || q.kept == nil {
		return plain.Get(class)
	}
	buffer := q.kept
	q.kept = nil
	return buffer, nil
}

// front returns the first bytes, which stay in place until they are skipped.
func (q *queue) front() []byte {
	if q.count() == 0 {
		return nil
	}
	p := &q.pieces[q.head]
	return p.buffer.Bytes[p.start:p.end]
}

// peek copies the bytes from offset on to b, and leaves them in the queue.
func (q *queue) peek(b []byte, offset int) (n int) {
	for i := q.head; i < len(q.pieces) && n < len(b); i++ {
		p := &q.pieces[i]
		skipped := min(offset, p.end-p.start)
		offset -= skipped
		n += copy(b[n:], p.buffer.Bytes[p.start+skipped:p.end])
	}
	return n
}

// skip drops the first n bytes.
func (q *queue) skip(n int) {
	q.length -= n
	for n > 0 {
		p := &q.pieces[q.head]
		step := min(n, p.end-p.start)
		p.start += step
		n -= step
		if p.start == p.end {
			q.dropFirst()
		}
	}
}

func (q *queue) dropFirst() {
	p := &q.pieces[q.head]
	if p.copied && p.buffer.Class == pool.Size1K && q.kept == nil {
		q.kept = p.buffer
	} else {
		p.buffer.Free()
	}
	*p = piece{}
	q.head++
	if q.count() == 0 {
		q.pieces, q.head = q.pieces[:0], 0
	}
}

// discard empties the queue, and frees all of its memory.
func (q *queue) discard() {
	q.skip(q.length)
	if q.kept != nil {
		q.kept.Free()
	}
	*q = queue{}
}
