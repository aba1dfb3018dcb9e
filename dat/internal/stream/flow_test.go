package stream

import (
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/dat/internal/pool"
)

const modelWindow = 64 << 10

type message struct {
	wire    [headerSize]byte
	payload int
}

// modelEnd is a flow with the messages that are on their way to it. Its pool is
// moody: it lends buffers of any size, or none.
type modelEnd struct {
	flow
	random *rand.Rand
	held   int
	inbox  []message
	moody  bool
}

func newModelEnd(random *rand.Rand) *modelEnd {
	e := &modelEnd{flow: newFlow(), random: random, moody: true}
	e.window = modelWindow
	return e
}

func (e *modelEnd) flush(t *testing.T, peer *modelEnd) {
	if e.peer.stage == Closed {
		e.held = 0
	}
	for e.peer.demand > 0 && e.now.receives.count < maxReceives && e.random.IntN(4) > 0 {
		e.now.receives = e.now.receives.add(pool.Size8K + pool.Class(e.random.IntN(3)))
	}
	for e.now.receives.count < minReceives {
		e.now.receives = e.now.receives.add(pool.Size1K)
	}
	for e.due(e.held) {
		size := min(e.held, e.credits().first().Payload())
		if e.moody && e.random.IntN(4) == 0 {
			size = min(size, pool.Size256.Payload())
		}
		if e.credits().count == 1 && size < e.held {
			return
		}
		e.held -= size
		m := message{payload: size}
		e.send(size, e.held > 0).put(m.wire[:])
		peer.inbox = append(peer.inbox, m)
		require.LessOrEqual(t, len(peer.inbox), peer.now.receives.count, "a message with no receive")
		require.LessOrEqual(t, size, peer.now.receives.skip(len(peer.inbox)-1).first().Payload(), "a message longer than its receive")
	}
}

func (e *modelEnd) deliver(t *testing.T) {
	if len(e.inbox) == 0 {
		return
	}
	h, err := parseHeader(e.inbox[0].wire[:])
	require.NoError(t, err)
	require.NoError(t, e.receive(&h, e.inbox[0].payload))
	e.inbox = e.inbox[1:]
}

// write keeps to what the peer has posted, if bounded, as datnet does.
func (e *modelEnd) write(bounded bool) {
	size := min(e.room()-e.held, 1<<e.random.IntN(16))
	if bounded {
		size = min(size, e.credits().capacity()-e.held)
	}
	e.held += size
	if e.random.IntN(8) == 0 {
		e.now.demand = e.random.IntN(2) * modelWindow
	}
}

func runAtRandom(t *testing.T, seed uint64, bounded bool) [2]*modelEnd {
	random := rand.New(rand.NewPCG(seed, 0))
	ends := [2]*modelEnd{newModelEnd(random), newModelEnd(random)}
	eager := random.Float64() // how far the programs outrun the network
	for range 500 {
		side := random.IntN(2)
		e := ends[side]
		switch {
		case random.Float64() > eager:
			e.deliver(t)
		case random.IntN(2) == 0:
			e.write(bounded)
		default:
			e.now.consumed += uint64(min(e.unread(), 1<<random.IntN(17)))
		}
		e.flush(t, ends[1-side])
	}
	return ends
}

func settle(t *testing.T, seed uint64, ends [2]*modelEnd) {
	for steps := 0; steps == 0 || len(ends[0].inbox)+len(ends[1].inbox) > 0; steps++ {
		require.Less(t, steps, 1000, "seed %d: they never fall silent", seed)
		for side, e := range ends {
			e.deliver(t)
			e.flush(t, ends[1-side])
		}
	}
}

// Whatever the schedule, the ends fall silent, and only once all has arrived and every
// large buffer is back.
func TestFlowNeitherStallsNorChatters(t *testing.T) {
	for seed := range uint64(300) {
		ends := runAtRandom(t, seed, false)
		if seed%2 == 0 {
			ends[0].now.demand, ends[1].now.demand = 0, 0
			settle(t, seed, ends)
			for side, e := range ends {
				other := ends[1-side]
				require.Zero(t, e.held, "seed %d", seed)
				require.Equal(t, e.written, other.arrived, "seed %d", seed)
				require.GreaterOrEqual(t, e.room()+other.unread(), modelWindow/2, "seed %d", seed)
				require.Equal(t, receiveList{count: minReceives}, e.now.receives, "seed %d", seed)
			}
		}
		ends[0].now.stage, ends[0].now.confirm = Closed, true
		settle(t, seed, ends)
		require.Equal(t, Closed, ends[1].peer.stage, "seed %d", seed)
		require.Zero(t, ends[0].held+ends[0].unseen, "seed %d", seed)
	}
}

func TestClosingNeedsNothingFromThePeer(t *testing.T) {
	for seed := range uint64(300) {
		ends := runAtRandom(t, seed, true)
		e := ends[0]
		// A stream that had to send less than a receive holds has broken its own bound.
		e.held = min(e.held, e.credits().capacity())
		e.now.stage, e.moody = Closed, false
		e.flush(t, ends[1])
		require.True(t, e.finished && e.held == 0, "seed %d", seed)
	}
}

var testDialect = Dialect{Name: "test", Magic: "TEST", Version: 2, MinLimit: MinWindow, MaxLimit: MaxWindow}

const (
	goldenHello = "TEST\x00\x02" + "\x00\x00\x00\x00\x00\x00\x01\x02" + "\x00\x00\x00\x00\x00\x00\x00\x01" + "\x00\x00\x03\x04" +
		"\x00\x00\x10\x00" + "\x01"
	goldenHeader = "\x00\x00\x00\x00\x00\x00\x00\x05" + "\x00\x00\x00\x00\x00\x00\x00\x39" + "\x00\x00\x00\x01" + "\x00\x01\x00\x00" +
		"\x00\x00\x00\x07" + "\x06\x02\x03\x00"
)

func TestWireFormat(t *testing.T) {
	assert.Equal(t, goldenHello, string(testDialect.Encode(Hello{2, dat.Remote{Addr: 0x102, Length: 1, Key: 0x304}, 4096, true})))

	var receives receiveList
	for _, class := range []pool.Class{pool.Size8K, pool.Size64K, pool.Size512K, pool.Size1K, pool.Size1K, pool.Size1K} {
		receives = receives.add(class)
	}
	h := header{consumed: 5, seen: 1, receives: receives, demand: 1 << 16, fetched: 7, stage: Closed, confirm: true, discarding: true}
	b := make([]byte, headerSize)
	h.put(b)
	assert.Equal(t, goldenHeader, string(b))
	parsed, err := parseHeader(b)
	require.NoError(t, err)
	assert.Equal(t, h, parsed)
}

func TestImpossibleMessages(t *testing.T) {
	usual := receiveList{count: minReceives}
	for reason, messages := range map[string][]struct {
		header
		payload int
	}{
		"after its last":     {{header{receives: usual, stage: Closed}, 0}, {header{receives: usual, stage: Closed}, 0}},
		"from stage 1 to 0":  {{header{receives: usual, stage: Finished}, 0}, {header{receives: usual}, 0}},
		"from stage 0 to 3":  {{header{receives: usual, stage: 3}, 0}},
		"after the end":      {{header{receives: usual, stage: Finished}, 0}, {header{receives: usual, stage: Finished}, 1}},
		"outside its window": {{header{receives: usual}, modelWindow + 1}},
		"have read 1":        {{header{receives: usual, consumed: 1}, 0}},
		"have seen 1":        {{header{receives: usual, seen: 1}, 0}},
		"took back a credit": {{header{receives: usual.skip(1)}, 0}},
	} {
		e := newModelEnd(nil)
		var err error
		for _, m := range messages {
			require.NoError(t, err, reason)
			err = e.receive(&m.header, m.payload)
		}
		require.ErrorContains(t, err, reason)
	}

	e := newModelEnd(nil)
	for range minReceives {
		require.NoError(t, e.receive(&header{receives: usual}, 0))
	}
	require.ErrorContains(t, e.receive(&header{receives: usual}, 0), "without a credit")
}

func TestMessageNumbersWrap(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 0))
	ends := [2]*modelEnd{newModelEnd(random), newModelEnd(random)}
	const start = 1<<32 - 3
	for _, e := range ends {
		e.sent, e.now.seen, e.told.seen, e.peer.seen, e.held = start, start, start, start, 20<<10
	}
	settle(t, 1, ends)
	for _, e := range ends {
		require.EqualValues(t, 20<<10, e.arrived)
	}
}

func FuzzHello(f *testing.F) {
	f.Add([]byte("GET / HTTP/1.1\r\nHost: localhost\r\n\r\n"))
	f.Add([]byte(goldenHello))
	f.Fuzz(func(t *testing.T, b []byte) {
		if h, err := testDialect.Parse(b); err == nil {
			require.Equal(t, b[:helloSize-1], testDialect.Encode(h)[:helloSize-1])
			require.GreaterOrEqual(t, h.Limit, MinWindow)
		}
	})
}

// No run of messages takes an end outside its window or its credits. The header's
// spare byte gives the length of the payload.
func FuzzMessages(f *testing.F) {
	f.Add([]byte(goldenHeader))
	f.Add([]byte(strings.Repeat(strings.Repeat("\x00", 28)+"\x08\x00\x00\x10", 9)))
	f.Fuzz(func(t *testing.T, b []byte) {
		e := newModelEnd(nil)
		for ; len(b) > 0; b = b[headerSize:] {
			if e.due(1) {
				e.send(min(e.room(), e.credits().first().Payload()), false)
			}
			h, err := parseHeader(b)
			if err != nil || e.receive(&h, int(b[headerSize-1])<<8) != nil {
				return
			}
			e.now.receives = e.now.receives.add(pool.Size64K)
			e.now.consumed += uint64(e.unread() / 2)
			require.LessOrEqual(t, uint(e.unread()), uint(modelWindow))
			require.LessOrEqual(t, uint(e.room()), uint(modelWindow))
			require.LessOrEqual(t, uint(e.credits().count), uint(maxReceives))
		}
	})
}
