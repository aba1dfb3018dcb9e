package soft

import (
	"bytes"
	"encoding/binary"
	"iter"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/udapl/udapl/internal/device"
	"github.com/udapl/udapl/internal/device/emul"
	"github.com/udapl/udapl/internal/device/soft/wire"
)

const (
	fuzzKey   = 0x6b65793f
	fuzzAddr  = 0x61646472_00010000
	fuzzSize  = 3 * directMin
	fuzzGuard = 64
)

// aimAt turns fuzzKey and fuzzAddr in stream into m's, and corrects the CRCs. No fuzzer
// could guess those.
func aimAt(stream []byte, m memory) []byte {
	encode := binary.BigEndian.AppendUint32
	stream = bytes.ReplaceAll(stream, encode(nil, fuzzKey), encode(nil, uint32(m.RKey())))
	for rest := stream; ; rest = rest[8:] {
		i := bytes.Index(rest, encode(nil, fuzzAddr>>32))
		if i < 0 || len(rest) < i+8 {
			break
		}
		rest = rest[i:]
		binary.BigEndian.PutUint64(rest, binary.BigEndian.Uint64(rest)-fuzzAddr+m.Addr())
	}
	for frame := range wholeFrames(stream) {
		body := frame[:len(frame)-wire.CRCSize]
		wire.AppendSum(body, wire.Sum(0, body))
	}
	return stream
}

func wholeFrames(stream []byte) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		for len(stream) >= wire.LengthSize && len(stream) >= wire.FrameSize(stream) {
			size := wire.FrameSize(stream)
			if !yield(stream[:size]) {
				return
			}
			stream = stream[size:]
		}
	}
}

func requireValidFrames(t *testing.T, output []byte, crc bool) {
	for frame := range wholeFrames(output) {
		_, code := new(wire.Header).Parse(frame)
		require.Equal(t, wire.OK, code)
		require.True(t, !crc || wire.SumMatches(frame))
	}
}

// guardedMemory is a region with zeros around it. check shows that nobody holds it, and
// that nothing was stored outside.
func guardedMemory(e *end) (m memory, check func()) {
	guarded := make([]byte, fuzzSize+2*fuzzGuard)
	m = e.RegisterBytes(guarded[fuzzGuard:][:fuzzSize], allAccess)
	return m, func() {
		held := time.AfterFunc(patience, func() { panic("the region is still held") })
		defer held.Stop()
		require.NoError(e.T, m.Close())
		require.Equal(e.T, make([]byte, 2*fuzzGuard), slices.Concat(guarded[:fuzzGuard], guarded[fuzzGuard+fuzzSize:]))
	}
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
		sock := &scriptedTransport{step: int(step) + 1}
		e, c := scriptedEnd(t, sock, crc)
		m, check := guardedMemory(e)
		sock.input = aimAt(input, m)
		for range 3 {
			e.Recv(1, m.SGE(0, 3), m.SGE(8, 2*directMin))
		}
		e.Post(device.SendWR{Opcode: device.OpRead}, m.SGE(0, 7), m.SGE(16, 9))
		e.Post(device.SendWR{Opcode: device.OpFetchAdd}, m.SGE(0, 8))

		for turns := 0; c.state != closed; turns++ {
			require.Less(t, turns, len(input)+10*fuzzSize, "the engine is stuck")
			if c.reader.waiting {
				e.Recv(1)
			} else if c.reader.ended {
				require.NoError(t, c.disconnect())
			}
			c.Serve(emul.Readable | emul.Writable)
		}
		check()
		requireValidFrames(t, sock.output, crc)
	})
}
