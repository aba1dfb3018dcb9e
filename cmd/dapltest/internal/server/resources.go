package server

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime"
	"runtime/debug"
	"sync"

	"github.com/udapl/udapl/cmd/dapltest/internal/link"
	"github.com/udapl/udapl/cmd/dapltest/internal/wire"
	"github.com/udapl/udapl/dat"
)

// cost is what a test takes from the server.
type cost struct {
	bytes     int64
	endpoints int
}

// budget bounds what all the running tests take together.
type budget struct {
	limit int64

	mu        sync.Mutex
	bytes     int64
	endpoints int
	// garbage is what finished tests gave back. Left alone, Go would keep as much
	// again as is in use.
	garbage int64
}

func (b *budget) take(c cost) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	switch {
	case c.bytes > b.limit:
		return fmt.Errorf("the test needs %d bytes, and the server's --max-memory is %d", c.bytes, b.limit)
	case c.bytes > b.limit-b.bytes:
		return fmt.Errorf("the test needs %d bytes, and other clients have left %d of the server's --max-memory: try later", c.bytes, b.limit-b.bytes)
	case c.endpoints > wire.MaxEndpoints-b.endpoints:
		return fmt.Errorf("other clients have %d of the server's %d endpoints: try later", b.endpoints, wire.MaxEndpoints)
	}
	b.bytes += c.bytes
	if b.garbage > b.limit-b.bytes {
		runtime.GC() // pools let go only at a second collection
		debug.FreeOSMemory()
		b.garbage = 0
	}
	b.endpoints += c.endpoints
	return nil
}

func (b *budget) give(c cost) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.bytes -= c.bytes
	b.garbage += c.bytes
	b.endpoints -= c.endpoints
}

// qualifiers hands out runs from a range of [wire.MaxEndpoints], in rotation.
type qualifiers struct {
	base dat.Qualifier

	mu   sync.Mutex
	next int
}

// newQualifiers returns the range that follows the server's own qualifier, as in C.
func newQualifiers(server dat.Qualifier) *qualifiers {
	if server == dat.AnyQualifier {
		// That lands among the ports of outgoing connections, where a long run is
		// seldom free. On Linux those end before this.
		const low, high = 61000, 1<<16 - wire.MaxEndpoints
		return &qualifiers{base: low + rand.N[dat.Qualifier](high-low)}
	}
	return &qualifiers{base: server + 1}
}

func (q *qualifiers) take(count int) dat.Qualifier {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.next+count > wire.MaxEndpoints {
		q.next = 0
	}
	first := q.base + dat.Qualifier(q.next)
	q.next += count
	return first
}

// listen has the count connections of session listen on a free run, and returns
// its first qualifier.
func (q *qualifiers) listen(session *link.Session, count int, reserved bool) (first dat.Qualifier, err error) {
	for range wire.MaxEndpoints / max(count, 1) {
		first = q.take(count)
		if err = session.Listen(first, reserved); !errors.Is(err, dat.ErrQualifierInUse) {
			return first, err
		}
	}
	return 0, fmt.Errorf("found no %d free qualifiers in a row from %d: %w", count, q.base, err)
}
