package evd

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestTurnsAgreeWithASlice(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var evds [5]EVD
	var list turns
	var want []*EVD
	for range 2000 {
		e := &evds[random.IntN(len(evds))]
		require.Equal(t, slices.Contains(want, e), e.turn.listed())
		switch {
		case !e.turn.listed():
			list.add(e)
			want = append(want, e)
		case random.IntN(2) == 0:
			list.remove(e)
			want = slices.DeleteFunc(want, func(other *EVD) bool { return other == e })
		default:
			list.rotate()
			want = append(want[1:], want[0])
		}
		require.Equal(t, len(want), list.len)
		next := list.first
		for _, e := range want {
			require.Same(t, e, next)
			next = next.turn.next
		}
	}
}
