package wire

import (
	"errors"
	"fmt"
)

// Performance is the command of -T P. On its one connection the server sends a
// [Slot], which is big-endian if either side is. The client reads or writes there,
// and then sends [SlotSize] bytes to finish.
type Performance struct {
	Transfer
	Iterations int
	// Pipeline is the most requests to keep outstanding.
	Pipeline int
	Poll     bool
	QoS      QoS
}

// Check says why p cannot run on any device, if that is so.
func (p Performance) Check() error {
	if p.Kind == Send {
		return errors.New("the performance test takes RR or RW, not SR")
	}
	if p.Iterations < 1 || p.Pipeline < 1 {
		return errors.New("-i and -p must each be at least 1")
	}
	return p.check()
}

// Mode returns "polling" or "blocking".
func (p Performance) Mode() string {
	if p.Poll {
		return "polling"
	}
	return "blocking"
}

// String implements [Command].
func (p Performance) String() string {
	return fmt.Sprintf("-T P -i %d -p %d -m %.1s %v", p.Iterations, p.Pipeline, p.Mode(), p.Transfer)
}

// Hello implements [Command].
func (Performance) Hello() Hello { return Hello{Self, TestPerformance, 1} }

type performanceLayout struct {
	Version, LittleEndian      uint32
	_                          [2][256]byte // server's and adapter's names
	QoS                        QoS
	_                          uint32 // debug
	Poll, Iterations, Pipeline uint32
	Kind                       Kind
	SegmentSize, Segments      uint32
	_                          uint32 // use a reserved service point
	_                          uint64 // qualifier
}

// Encode implements [Command].
func (p Performance) Encode() []byte {
	return encode(performanceLayout{
		Version: Version, LittleEndian: 1, QoS: p.QoS,
		Poll: flag(p.Poll), Iterations: uint32(p.Iterations), Pipeline: uint32(p.Pipeline),
		Kind: p.Kind, SegmentSize: uint32(p.SegmentSize), Segments: uint32(p.Segments),
	})
}

func parsePerformance(message []byte) (Performance, error) {
	l, err := decode[performanceLayout](message)
	if err != nil {
		return Performance{}, err
	}
	p := Performance{
		Transfer:   Transfer{l.Kind, int(l.SegmentSize), int(l.Segments)},
		Iterations: int(l.Iterations),
		Pipeline:   int(min(l.Pipeline, l.Iterations)), // C's default is all ones
		Poll:       l.Poll != 0, QoS: l.QoS,
	}
	return p, p.Check()
}
