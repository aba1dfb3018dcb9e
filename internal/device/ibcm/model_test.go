package ibcm

import (
	"flag"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/udapl/udapl/internal/device"
)

var schedules = flag.Int("schedules", 300, "how many seeds the model test tries")

// legalLives are the sequences of events, of which a connection's must be a start.
var legalLives = [][]device.EventKind{
	wholeLife,
	{device.Established, device.Rejected, device.TimewaitExit},
	{device.Rejected},
	{device.Unreachable},
}

// TestModel makes calls at random times on a few connections, over a link that
// drops, repeats and reorders.
func TestModel(t *testing.T) {
	seen := map[string]int{}
	for seed := range uint64(*schedules) {
		simulate(t, func(n *network, a, b *host) {
			for _, life := range runSchedule(n, a, b, seed) {
				seen[string(life)]++
			}
		})
	}
	for _, life := range legalLives {
		assert.Positive(t, seen[string(life)], "no schedule gave %v", life)
	}
}

func runSchedule(n *network, a, b *host, seed uint64) (lives [][]device.EventKind) {
	const attempts = 4
	random, link := rand.New(rand.NewPCG(seed, 1)), rand.New(rand.NewPCG(seed, 2))
	loss := []float64{0, 0.1, 0.4, 0.95}[random.IntN(4)]
	n.delays = func(datagram) (delays []time.Duration) {
		for range 1 + link.IntN(5)/4 {
			if link.Float64() >= loss {
				delays = append(delays, time.Duration(link.Int64N(int64(time.Millisecond)<<link.IntN(12))))
			}
		}
		return delays
	}
	requests := b.listen(Endpoint{}, 2*attempts)
	var actives []*end
	passives, accepted, destroyed := map[byte]*end{}, map[*end]bool{}, map[*end]bool{}
	var ends []*end
	collect := func() {
		for len(requests) > 0 {
			e := <-requests
			name := e.request.Terms.PrivateData[0]
			require.Nil(n.t, passives[name], "seed %d: one request came twice", seed)
			passives[name], ends = e, append(ends, e)
		}
	}
	accept := func(e *end) {
		if e.passive && e.Accept(Terms{QP: e.request.Terms.QP + 100}) == nil {
			accepted[e] = true
		}
	}
	for range 60 {
		n.run(time.Duration(random.Int64N(int64(time.Millisecond) << random.IntN(13))))
		collect()
		if len(ends) == 0 || len(actives) < attempts && random.IntN(8) == 0 {
			e := a.connect(b, Address{}, device.QPNum(10+len(actives)), byte(len(actives)))
			actives, ends = append(actives, e), append(ends, e)
		}
		e := ends[random.IntN(len(ends))]
		switch choice := random.IntN(20); {
		case destroyed[e]:
		case choice < 10:
			accept(e)
		case choice < 11:
			destroyed[e] = e.Reject(device.RejectConsumer, nil, nil) == nil
		case choice < 13:
			e.Destroy()
			destroyed[e] = true
		case choice < 17:
			_ = e.Disconnect() // It fails before Established.
		}
	}

	// Each side now does what it owes, and each attempt must come to an end.
	for range 6 {
		n.run(5 * answerLimit)
		collect()
		for _, e := range ends {
			if !destroyed[e] {
				accept(e)
				_ = e.Disconnect()
			}
		}
	}
	for _, e := range ends {
		life := e.kinds()
		require.True(n.t, slices.ContainsFunc(legalLives, func(legal []device.EventKind) bool {
			return slices.Equal(life, legal) || destroyed[e] && len(life) < len(legal) && slices.Equal(life, legal[:len(life)])
		}), "seed %d: %v", seed, life)
		lives = append(lives, life)
	}
	for name, active := range actives {
		passive := passives[byte(name)]
		if slices.Contains(active.kinds(), device.Established) {
			require.True(n.t, accepted[passive], "seed %d: established, but never accepted", seed)
			require.Equal(n.t, device.QPNum(110+name), active.event(0).Terms.QP, "seed %d", seed)
		} else if passive != nil {
			require.NotContains(n.t, passive.kinds(), device.Established, "seed %d: established alone", seed)
		}
	}
	return lives
}

// FuzzConnection gives a manager any messages about a connection that it has.
func FuzzConnection(f *testing.F) {
	for k := req; k <= drep; k++ {
		f.Add(byte(k), (&message{kind: k, Terms: Terms{QP: 20}}).marshal(), (&message{kind: dreq, Terms: Terms{QP: 10}}).marshal())
	}
	f.Fuzz(func(t *testing.T, stage byte, first, second []byte) {
		simulate(t, func(n *network, a, b *host) {
			requests := b.listen(Endpoint{}, 8)
			active := a.connect(b, Address{}, 10)
			passive := <-requests
			if stage&1 != 0 {
				require.NoError(n.t, passive.Accept(Terms{QP: 20}))
			}
			n.run(time.Duration(stage>>1&3) * latency)
			for _, mad := range [][]byte{first, second} {
				m, err := parse(mad)
				if err != nil {
					continue
				}
				m.localID, m.remoteID = active.localID, passive.localID
				toPassive := m.marshal()
				m.localID, m.remoteID = passive.localID, active.localID
				b.Receive(usualFrom(a.config.GID), device.CMQueuePair, toPassive)
				a.Receive(usualFrom(b.config.GID), device.CMQueuePair, m.marshal())
			}
			n.run(time.Second)
			for _, e := range []*end{active, passive} {
				kinds := e.kinds()
				slices.Sort(kinds)
				require.Len(n.t, slices.Compact(kinds), len(e.kinds()), "an event came twice")
				e.Destroy()
			}
			for len(requests) > 0 {
				(<-requests).Destroy()
			}
		})
	})
}
