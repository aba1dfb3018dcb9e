package eventq

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/udapl/udapl/dat"
)

// TestEventsAgreeWithASlice grows, wraps and filters the ring at random.
func TestEventsAgreeWithASlice(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var ring Queue
	var want []dat.Cookie
	for range 20000 {
		switch random.IntN(10) {
		case 0:
			last := ring.Last() - min(ring.Last(), Serial(random.IntN(4)))
			drop := func(c dat.Cookie) bool { return c%3 == 0 && Serial(c) <= last }
			ring.Filter(last, func(e *dat.Event) bool { return e.Cookie%3 != 0 })
			want = slices.DeleteFunc(want, drop)
		case 1, 2, 4:
			got := make([]dat.Event, 1+random.IntN(5))
			n := ring.Take(got)
			require.Equal(t, min(len(got), len(want)), n)
			for i := range n {
				require.Equal(t, want[i], got[i].Cookie)
			}
			want = want[n:]
		case 3:
			room := ring.Room()
			require.Equal(t, len(want) < len(ring.ring), len(room) > 0)
			if room = room[:min(len(room), 1+random.IntN(5))]; len(room) > 0 {
				for i := range room {
					require.Zero(t, room[i].Cookie, "an entry is in use, or was not cleared")
					room[i].Cookie = dat.Cookie(ring.Last()) + dat.Cookie(i+1)
					want = append(want, room[i].Cookie)
				}
				ring.Commit(len(room))
			}
		default:
			added := ring.Add(true)
			require.Zero(t, added.Cookie, "an entry was not cleared")
			added.Cookie = dat.Cookie(ring.Last())
			want = append(want, added.Cookie)
		}
		require.Equal(t, len(want), ring.Len())
		require.Equal(t, len(want) > 0, ring.Notifying())
		if len(want) > 0 {
			require.False(t, ring.Gone(Serial(want[0])))
			require.True(t, ring.Gone(Serial(want[0]-1)))
		}
	}
}
