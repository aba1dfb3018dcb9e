package soft

import (
	"bytes"
	"io"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/udapl/udapl/internal/device"
	"github.com/udapl/udapl/internal/device/soft/wire"
)

// scriptedSocket gives the engine fixed input, and moves few bytes a call.
type scriptedSocket struct {
	input, output []byte
	step, unread  int
}

func (s *scriptedSocket) read(first, second []byte) (int, error) {
	if len(first) == 0 {
		panic("a read with no room")
	}
	if len(s.input) == 0 {
		return 0, io.EOF
	}
	input := s.input[:min(s.step, len(s.input))]
	n := copy(first, input)
	n += copy(second, input[n:])
	s.input = s.input[n:]
	return n, nil
}

func (s *scriptedSocket) write(pieces [][]byte) (int, error) {
	all := bytes.Join(pieces, nil)
	n := min(s.step, len(all))
	s.output = append(s.output, all[:n]...)
	return n, nil
}

func (*scriptedSocket) serveFrom(*poller)     {}
func (*scriptedSocket) watch(_, _ bool) error { return nil }
func (*scriptedSocket) flushed() bool         { return true }
func (s *scriptedSocket) undelivered() int    { return s.unread }
func (*scriptedSocket) hungUp() bool          { return false }
func (*scriptedSocket) setTOS(uint8)          {}
func (*scriptedSocket) closeWrite()           {}
func (*scriptedSocket) close()                {}

// scriptedEnd is an open connection over sock, on a device with no goroutine.
func scriptedEnd(t *testing.T, sock socket, crc bool) (*end, *conn) {
	config, _ := Config{PeerTimeout: time.Hour}.withDefaults()
	h := &host{t: t, dev: &adapter{
		config: config, ctx: t.Context(), pollers: fuzzPollers, conns: map[*conn]struct{}{}, load: map[*poller]int{},
	}}
	h.pd, _ = h.dev.AllocPD()
	c := &conn{dev: h.dev, sock: sock, state: open, wasOpen: true, crc: crc, readsIn: 2, readsOut: 2}
	e := h.newEnd(device.QPConfig{})
	require.NoError(t, h.dev.track(c))
	require.NoError(t, e.qp.(*queuePair).join(c))
	return e, c
}

const (
	fuzzKey   = 0x1234
	fuzzAddr  = 0x10000
	fuzzSize  = 3 * directMin
	fuzzGuard = 64
)

// withCRCs corrects the CRCs of stream, which no fuzzer could guess.
func withCRCs(stream []byte) []byte {
	stream = bytes.Clone(stream)
	for rest := stream; len(rest) >= wire.LengthSize && len(rest) >= wire.FrameSize(rest); rest = rest[wire.FrameSize(rest):] {
		body := rest[:wire.FrameSize(rest)-wire.CRCSize]
		wire.AppendSum(body, wire.Sum(0, body))
	}
	return stream
}

// FuzzEngine feeds an open connection anything. It must end, keep inside its
// region, let go of it, and itself send only valid frames.
func FuzzEngine(f *testing.F) {
	frame := func(op wire.Opcode, stag, msn uint32, offset uint64, payload []byte) []byte {
		return wire.AppendFrame(nil, wire.Header{Opcode: op, STag: stag, MSN: msn, Offset: offset, Last: true}, payload, false)
	}
	frames := [][]byte{
		frame(wire.OpSend, 0, 1, 0, []byte("hello")),
		frame(wire.OpWrite, fuzzKey, 0, fuzzAddr, make([]byte, 5)),
		frame(wire.OpImmediateSE, 0, 2, 0, make([]byte, wire.ImmediateSize)),
		frame(wire.OpReadRequest, 0, 1, 0, wire.ReadRequest{SourceSTag: fuzzKey, SourceOffset: fuzzAddr, Length: 2000}.Append(nil)),
		frame(wire.OpAtomicRequest, 0, 2, 0, wire.AtomicRequest{STag: fuzzKey, Offset: fuzzAddr}.Append(nil)),
		frame(wire.OpReadResponse, 1, 0, 0, make([]byte, 16)),
		frame(wire.OpAtomicResponse, 0, 1, 0, wire.AtomicResponse{ID: 2}.Append(nil)),
		frame(wire.OpSendInvalidate, fuzzKey, 3, 0, nil),
	}
	f.Add(slices.Concat(frames...), uint16(6), true)
	f.Add(slices.Concat(frames...), uint16(999), false)
	f.Add(frame(wire.OpWrite, fuzzKey, 0, fuzzAddr, make([]byte, 2*directMin)), uint16(99), false)
	f.Add(frame(wire.OpTerminate, 0, 1, 0, (&wire.Terminate{
		Code: wire.InvalidSTag, HasFrame: true, Frame: wire.Header{Opcode: wire.OpReadRequest, MSN: 1},
	}).Append(nil)), uint16(9), false)

	f.Fuzz(func(t *testing.T, input []byte, step uint16, crc bool) {
		if crc {
			input = withCRCs(input)
		}
		sock := &scriptedSocket{input: input, step: int(step) + 1}
		e, c := scriptedEnd(t, sock, crc)
		guarded := make([]byte, fuzzSize+2*fuzzGuard)
		mr, err := e.pd.Register(guarded[fuzzGuard:][:fuzzSize], allAccess)
		require.NoError(t, err)
		r := mr.(*region)
		r.key, r.addr = fuzzKey, fuzzAddr
		e.dev.keys.grants.Store(r.key, &r.grant)

		m := memory{MR: mr}
		for range 3 {
			e.recv(1, m.sge(0, 3), m.sge(8, 2*directMin))
		}
		e.post(device.SendWR{Opcode: device.OpRead}, m.sge(0, 7), m.sge(16, 9))
		e.post(device.SendWR{Opcode: device.OpFetchAdd}, m.sge(0, 8))

		for turns := 0; c.state != closed; turns++ {
			require.Less(t, turns, len(input)+10*fuzzSize, "the engine is stuck")
			if c.rx.starved {
				e.recv(1)
			} else if c.rx.ended {
				require.NoError(t, c.disconnect())
			}
			c.mu.Lock()
			c.serve(true, true)
		}
		require.EqualValues(t, gateOpen, r.state.Load(), "the region is still held")
		require.Equal(t, make([]byte, 2*fuzzGuard), slices.Concat(guarded[:fuzzGuard], guarded[fuzzGuard+fuzzSize:]))
		for out := sock.output; len(out) >= wire.LengthSize && len(out) >= wire.FrameSize(out); out = out[wire.FrameSize(out):] {
			_, code := new(wire.Header).Parse(out)
			require.Equal(t, wire.OK, code)
			require.True(t, !crc || wire.SumMatches(out[:wire.FrameSize(out)]))
		}
	})
}

// fuzzPollers lend buffers and nothing else.
var fuzzPollers = []*poller{{}}
