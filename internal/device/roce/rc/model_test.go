package rc

import (
	"bytes"
	"encoding/binary"
	"flag"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/udapl/udapl/internal/device"
	"github.com/udapl/udapl/internal/device/roce/wire"
)

var schedules = flag.Int("schedules", 40, "how many seeds the model test tries")

// TestModel has both ends post random requests over a link that drops, repeats and
// reorders. Each must take effect once, in order, and complete in order.
func TestModel(t *testing.T) {
	var resent uint64
	for seed := range uint64(*schedules) {
		random := rand.New(rand.NewPCG(seed, 0))
		config := testConfig()
		config.ReadsIn = 1 + random.IntN(4)
		config.ReadsOut, config.AckTimeout = config.ReadsIn, time.Minute
		simulate(t, config, func(t *testing.T, a, b *end) {
			flows := []*flow{newFlow(a, seed, 1), newFlow(b, seed, 2)}
			impair(a, seed, 3)
			impair(b, seed, 4)
			for start := time.Now(); !flows[0].isDone() || !flows[1].isDone(); {
				for _, f := range flows {
					f.step()
					require.Empty(t, f.from.failures(), "seed %d", seed)
				}
				require.Less(t, time.Since(start), time.Hour, "seed %d is stuck", seed)
				run(time.Duration(random.Int64N(int64(time.Microsecond << random.IntN(16)))))
			}
			run(time.Minute) // Late copies must change nothing.
			for _, f := range flows {
				f.check()
				require.Empty(t, f.from.failures(), "seed %d", seed)
			}
			resent += a.resent.Load()
		})
	}
	assert.Positive(t, resent)
}

func impair(e *end, seed, stream uint64) {
	random := rand.New(rand.NewPCG(seed, stream))
	rate := func() float64 { return []float64{0, 0.01, 0.05, 0.25}[random.IntN(4)] }
	loss, repeats, reordering := rate(), rate(), rate()
	e.delays = func(*wire.Header) (delays []time.Duration) {
		copies := 1
		if random.Float64() < repeats {
			copies++
		}
		for range copies {
			delay := latency
			if random.Float64() < reordering {
				delay += time.Duration(random.Int64N(int64(latency << random.IntN(12))))
			}
			if random.Float64() >= loss {
				delays = append(delays, delay)
			}
		}
		return delays
	}
}

const (
	flowRequests = 100
	// slotSize takes a read of three requests.
	slotSize = (2*readPackets + 3) * testMTU
	// Writes share a few slots, so that one done twice or out of turn shows.
	writeSlots = 3
)

// flow is the requests of one end, with what they must come to.
type flow struct {
	from, to *end
	seed     uint64
	random   *rand.Rand

	source, readable, written, counter memory
	wantWritten                        []byte
	wantCounter                        uint64

	posted    int
	completed int
	signalled []bool
	checks    map[device.WRID]func() // run at a request's completion
	messages  []message              // that take a receive
	inboxes   []memory               // posted for them
	received  int
}

type message struct {
	want device.Completion
	data []byte
}

func newFlow(from *end, seed, stream uint64) *flow {
	to := from.peer
	f := &flow{
		from: from, to: to, seed: seed, random: rand.New(rand.NewPCG(seed, stream)), checks: map[device.WRID]func(){},
		source: from.noise(2*slotSize, 1), readable: to.noise(2*slotSize, 2), written: to.noise(writeSlots*slotSize, 3), counter: to.noise(8, 4),
	}
	f.wantWritten, f.wantCounter = bytes.Clone(f.written.bytes), binary.NativeEndian.Uint64(f.counter.bytes)
	return f
}

func (f *flow) isDone() bool { return f.completed == flowRequests && f.received == len(f.messages) }

func (f *flow) step() {
	t := f.from.t
	for range f.random.IntN(8) {
		if f.posted < flowRequests && f.posted-f.completed < depth {
			f.post()
		}
	}
	// Receives come late, so that some messages find none.
	for range f.random.IntN(4) {
		if next := len(f.inboxes); next < len(f.messages) && next-f.received < depth {
			inbox := f.to.noise(len(f.messages[next].data)+1, 5)
			f.inboxes = append(f.inboxes, inbox)
			f.to.recv(device.WRID(next), inbox.all())
		}
	}
	for _, got := range drain(f.from.sendCQ) {
		next := f.completed + slices.Index(f.signalled[f.completed:], true)
		require.Equal(t, device.Completion{ID: device.WRID(next), QP: f.from.queue.Num()}, got, "seed %d", f.seed)
		for ; f.completed <= next; f.completed++ {
			if check := f.checks[device.WRID(f.completed)]; check != nil {
				check()
			}
		}
	}
	for _, got := range drain(f.to.recvCQ) {
		m := f.messages[f.received]
		m.want.ID, m.want.QP = device.WRID(f.received), f.to.queue.Num()
		require.Equal(t, m.want, got, "seed %d", f.seed)
		require.True(t, bytes.HasPrefix(f.inboxes[f.received].bytes, m.data), "seed %d: message %d", f.seed, f.received)
		f.received++
	}
}

func (f *flow) post() {
	t, id := f.from.t, device.WRID(f.posted)
	f.posted++
	length := []int{0, 1, testMTU - 1, testMTU, testMTU + 1, 3 * testMTU, f.random.IntN(slotSize)}[f.random.IntN(7)]
	offset := f.random.IntN(slotSize)
	data, sges := f.source.bytes[offset:][:length], f.source.sges(offset, length)
	op := []device.Opcode{device.OpSend, device.OpWrite, device.OpWriteImm, device.OpRead, device.OpFetchAdd, device.OpCompareSwap}[f.random.IntN(6)]
	wr := device.SendWR{Opcode: op}
	switch op {
	case device.OpSend:
		f.messages = append(f.messages, message{device.Completion{Length: uint32(length)}, data})
	case device.OpWrite, device.OpWriteImm:
		at := f.random.IntN(writeSlots) * slotSize
		wr = f.written.at(op, at)
		copy(f.wantWritten[at:], data)
		if op == device.OpWriteImm {
			wr.Imm = f.random.Uint32()
			f.messages = append(f.messages, message{want: device.Completion{Kind: device.RecvWriteImm, Imm: wr.Imm, Length: uint32(length)}})
		}
	case device.OpRead:
		sink := f.from.noise(length+1, 6)
		wr, sges = f.readable.at(op, offset), sink.sges(0, length)
		f.checks[id] = func() {
			require.True(t, bytes.HasPrefix(sink.bytes, f.readable.bytes[offset:][:length]), "seed %d: read %d", f.seed, id)
		}
	default:
		sink, old := f.from.noise(8, 7), f.wantCounter
		wr, sges = f.counter.at(op, 0), sink.word(0)
		f.wantCounter = f.random.Uint64()
		wr.CompareAdd, wr.Swap = old, f.wantCounter
		if op == device.OpFetchAdd {
			wr.CompareAdd = f.wantCounter - old
		}
		f.checks[id] = func() {
			require.Equal(t, old, binary.NativeEndian.Uint64(sink.bytes), "seed %d: atomic %d", f.seed, id)
		}
	}
	wr.ID = id
	if f.random.IntN(10) == 0 {
		wr.Flags = device.SendFence
	}
	f.signalled = append(f.signalled, f.posted == flowRequests || f.posted%(depth/2) == 0 || f.random.IntN(2) == 0)
	if f.signalled[id] {
		f.from.post(wr, sges)
	} else {
		f.from.postUnsignalled(wr, sges)
	}
}

func (f *flow) check() {
	t := f.from.t
	require.True(t, bytes.Equal(f.wantWritten, f.written.bytes), "seed %d: what was written", f.seed)
	require.Equal(t, f.wantCounter, binary.NativeEndian.Uint64(f.counter.bytes), "seed %d", f.seed)
	require.Empty(t, append(drain(f.from.sendCQ), drain(f.to.recvCQ)...), "seed %d", f.seed)
}

// FuzzConnection gives any packets to an end that has requests outstanding. They may
// break the connection, but not reach memory outside their keys, nor stall a request.
func FuzzConnection(f *testing.F) {
	const recordSize = 6
	for op := range wire.SendOnlyInvalidate + 1 {
		f.Add([]byte{byte(op), 0, 0, 8, 8, 0x1f, byte(op + 1), 1, 8, 128, 128, 0x60})
	}
	f.Fuzz(func(t *testing.T, records []byte) {
		simulate(t, testConfig(), func(t *testing.T, a, _ *end) {
			a.lose(func(*wire.Header) bool { return true })
			const size = 400
			whole := make([]byte, 3*size)
			open := memory{must(a.pd.Register(whole[size:2*size], allAccess)), whole[size : 2*size]}
			a.recv(0, open.all())
			for _, op := range []device.Opcode{device.OpSend, device.OpRead, device.OpWrite} {
				a.post(device.SendWR{Opcode: op}, open.all())
			}
			a.post(device.SendWR{Opcode: device.OpFetchAdd}, open.word(0))
			run(time.Millisecond)
			for ; len(records) >= recordSize; records = records[recordSize:] {
				h := wire.Header{
					Opcode: wire.Opcode(records[0]), PSN: testConfig().RecvPSN.Add(int(int8(records[1]))), AckRequest: true,
					RKey: open.RKey(), Addr: open.Addr() + uint64(int8(records[2]))*4, Length: uint32(records[3]) * 2,
					Syndrome: wire.Syndrome(records[5]), SwapAdd: 1,
				}
				a.inject(h, bytes.Repeat([]byte{1}, int(records[4])*2))
			}
			run(time.Minute)
			require.LessOrEqual(t, len(a.failures()), 1)
			require.Zero(t, a.qp.Sends.Len())
			require.Equal(t, make([]byte, 2*size), append(whole[:size:size], whole[2*size:]...))
		})
	})
}
