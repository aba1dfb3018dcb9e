package transaction

import (
	"bytes"
	"errors"
	"fmt"
	"sync"

	"github.com/udapl/udapl/cmd/dapltest/internal/wire"
	"github.com/udapl/udapl/dat"
)

// ErrValidation means that data did not arrive as it was sent.
var ErrValidation = errors.New("validation failed")

// pattern returns a block whose repeats are the data of an operation in an
// iteration. Both count from zero.
type pattern func(iteration, op int) []byte

var uniformBlocks = sync.OnceValue(func() (blocks [256][]byte) {
	for value := range blocks {
		blocks[value] = bytes.Repeat([]byte{byte(value)}, 512)
	}
	return blocks
})

// uniform is C's pattern, which cannot show that bytes were misplaced.
func uniform(iteration, _ int) []byte { return uniformBlocks()[byte(iteration+1)] }

const (
	rampPeriod = 251 // a prime, so that no usual size hides a shift
	rampBlock  = 16 * rampPeriod
)

var rampBytes = sync.OnceValue(func() []byte {
	ramp := make([]byte, rampBlock+rampPeriod)
	for i := range ramp {
		ramp[i] = byte(i%rampPeriod + 1)
	}
	return ramp
})

// ramp is the extension's pattern. No byte is zero, or the same as its
// neighbours or as in the iteration before.
func ramp(iteration, op int) []byte {
	return rampBytes()[(iteration%rampPeriod+7*op)%rampPeriod:][:rampBlock]
}

func (t *Test) choosePattern(peer wire.Peer) {
	switch {
	case t.pattern != nil:
	case peer.Extended():
		t.pattern = ramp
	default:
		t.pattern = uniform
	}
}

// isSource reports whether the data of op comes from this side.
func (t *Test) isSource(op wire.Op) bool { return (op.Initiator == t.side) != (op.Kind == wire.Read) }

func (t *thread) fill(iteration int) {
	if !t.Validate {
		return
	}
	for i, op := range t.Ops {
		if !t.isSource(op) {
			continue
		}
		for _, conn := range t.conns {
			walk(conn.requests[i].Segments, t.pattern(iteration, i), func(_ int, data, want []byte) bool {
				copy(data, want)
				return true
			})
		}
	}
}

func (t *thread) check(iteration int) (err error) {
	for i, op := range t.Ops {
		if t.isSource(op) {
			continue
		}
		for _, conn := range t.conns {
			walk(conn.requests[i].Segments, t.pattern(iteration, i), func(offset int, data, want []byte) bool {
				if bytes.Equal(data, want) {
					return true
				}
				at := 0
				for data[at] == want[at] {
					at++
				}
				err = fmt.Errorf("%w: iteration %d, operation %d (%v): byte %d is %#02x, not %#02x",
					ErrValidation, iteration+1, i+1, op, offset+at, data[at], want[at])
				return false
			})
			if err != nil {
				return err
			}
		}
	}
	return nil
}

// walk pairs each run of segments with the equally long run of the repeated block,
// until visit returns false.
func walk(segments []dat.Segment, block []byte, visit func(offset int, data, want []byte) bool) {
	offset := 0
	for _, segment := range segments {
		for data := segment.Bytes(); len(data) > 0; {
			want := block[offset%len(block):]
			n := min(len(data), len(want))
			if !visit(offset, data[:n], want[:n]) {
				return
			}
			data, offset = data[n:], offset+n
		}
	}
}
