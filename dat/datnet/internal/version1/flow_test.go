package version1

import (
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/dat/internal/stream"
)

// modelEnd is a flow with the statuses that are on their way to it.
type modelEnd struct {
	flow
	inbox []status
}

func (e *modelEnd) flush(t *testing.T, peer *modelEnd) {
	if e.due() {
		e.send()
		peer.inbox = append(peer.inbox, e.told)
		require.LessOrEqual(t, len(peer.inbox), credits, "a message with no receive")
	}
}

// deliver reports whether there was an event to handle.
func (e *modelEnd) deliver(t *testing.T, completion bool) bool {
	if completion {
		done := e.sent - e.sent%signalEvery
		news := done != e.completed
		e.completed = done
		return news
	}
	if len(e.inbox) == 0 {
		return false
	}
	require.NoError(t, e.receive(e.inbox[0]))
	e.inbox = e.inbox[1:]
	return true
}

// Whatever the schedule, the ends fall silent, and only once each knows all that it needs.
func TestFlowNeitherStallsNorChatters(t *testing.T) {
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 0))
		ends := [2]modelEnd{{flow: newFlow(stream.MinWindow, true)}, {flow: newFlow(stream.MinWindow, false)}}
		eager := random.Float64() // how far the applications outrun the network
		for range 1000 {
			side := random.IntN(2)
			e := &ends[side]
			switch {
			case random.Float64() > eager:
				e.deliver(t, random.IntN(3) == 0)
			case random.IntN(2) == 0:
				e.now.written += uint64(min(e.writable(), 1<<random.IntN(10)))
			default:
				e.now.consumed += uint64(min(e.readable(), 1<<random.IntN(11)))
			}
			e.flush(t, &ends[1-side])
		}
		settle := func() {
			for steps, busy := 0, true; busy; steps++ {
				require.Less(t, steps, 10*credits, "seed %d: they never fall silent", seed)
				busy = false
				for side := range 4 {
					e := &ends[side%2]
					busy = e.deliver(t, side >= 2) || busy
					e.flush(t, &ends[1-side%2])
				}
				busy = busy || len(ends[0].inbox)+len(ends[1].inbox) > 0
			}
		}
		if seed%2 == 0 {
			settle()
			for side, e := range ends {
				other := ends[1-side]
				require.Equal(t, e.now.written, other.peer.written, "seed %d", seed)
				require.Positive(t, e.writable()+other.readable(), "seed %d", seed)
			}
		}
		ends[0].now.stage = closed
		settle()
		require.True(t, ends[0].parted() && ends[0].delivered(), "seed %d", seed)
	}
}

func TestDiallerSpeaksFirst(t *testing.T) {
	dialler, acceptor := newFlow(stream.MinWindow, true), newFlow(stream.MinWindow, false)
	acceptor.now.written = 1
	require.False(t, acceptor.due())
	require.True(t, dialler.due(), "even with nothing to say")
	require.NoError(t, acceptor.receive(dialler.now))
	require.True(t, acceptor.due())
}

func FuzzHello(f *testing.F) {
	f.Add([]byte("GET / HTTP/1.1\r\nHost: localhost\r\n\r\n"))
	f.Add([]byte(goldenHello))
	f.Fuzz(func(t *testing.T, b []byte) {
		if h, err := parseHello(b); err == nil {
			require.Equal(t, b[:helloSize], h.bytes())
			require.GreaterOrEqual(t, h.ring.Length, stream.MinWindow)
		}
	})
}

// No run of statuses takes a reader or a writer outside its ring.
func FuzzStatus(f *testing.F) {
	f.Add([]byte(goldenStatus + goldenStatus))
	f.Fuzz(func(t *testing.T, b []byte) {
		for end := newFlow(stream.MinWindow, true); len(b) > 0; b = b[statusSize:] {
			end.now.written += uint64(end.writable() / 2)
			end.now.consumed += uint64(end.readable() / 2)
			if end.due() {
				end.send()
			}
			s, err := parseStatus(b[:min(len(b), statusSize)])
			if err != nil || end.receive(s) != nil {
				return
			}
			require.LessOrEqual(t, uint(end.readable()), uint(stream.MinWindow))
			require.LessOrEqual(t, uint(end.writable()), uint(stream.MinWindow))
		}
	})
}

const (
	goldenHello  = "DATN\x00\x01" + "\x00\x00\x00\x00\x00\x00\x01\x02" + "\x00\x00\x00\x00\x00\x00\x10\x00" + "\x00\x00\x03\x04"
	goldenStatus = "\x00\x00\x00\x00\x00\x00\x00\x05" + "\x00\x00\x00\x00\x00\x00\x00\x06" + "\x00\x00\x00\x00\x00\x00\x00\x01" + "\x02"
)

func TestWireFormat(t *testing.T) {
	require.Equal(t, goldenHello, string(hello{1, dat.Remote{Addr: 0x102, Length: 4096, Key: 0x304}}.bytes()))
	b := make([]byte, statusSize)
	status{written: 5, consumed: 6, seen: 1, stage: closed}.put(b)
	require.Equal(t, goldenStatus, string(b))
}
