package emul

import (
	"math/rand/v2"
	"runtime/debug"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// The wires' tests cover this package through devicetest. These are for what they cannot see.

func TestListMatchesASlice(t *testing.T) {
	type member struct{ link link[member] }
	members := make([]member, 8)
	var l list[member]
	var want []*member
	rng := rand.New(rand.NewPCG(1, 2))
	for range 1000 {
		m := &members[rng.IntN(len(members))]
		if rng.IntN(2) == 0 {
			l.remove(&m.link)
			want = slices.DeleteFunc(want, func(other *member) bool { return other == m })
		} else {
			l.add(&m.link, m)
			if !slices.Contains(want, m) {
				want = append(want, m)
			}
		}
		var got []*member
		for k := l.first; k != nil; k = k.next {
			got = append(got, k.member)
		}
		require.True(t, slices.Equal(want, got))
	}
}

func TestTimerExpiresOnceAtItsLatestDeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var mu sync.Mutex
		var expired []time.Duration
		start := time.Now()
		timer := NewTimer(&mu, func() { expired = append(expired, time.Since(start)) })
		then := func(change func(), pause time.Duration) {
			mu.Lock()
			change()
			mu.Unlock()
			time.Sleep(pause)
		}
		then(func() { timer.Set(10) }, 5)
		then(func() { timer.Set(10) }, 95) // later
		then(func() { timer.Set(50) }, 5)
		then(func() { timer.Set(10) }, 95) // earlier
		then(func() { timer.Set(10) }, 5)
		then(timer.Clear, 95)
		then(func() { assert.Zero(t, timer.fires, "an idle timer still runs") }, 0)
		then(func() { timer.Set(10) }, 5)
		then(timer.Stop, 95)
		then(func() { assert.Equal(t, []time.Duration{15, 115}, expired) }, 0)
	})
}

func TestGuardRecoversFromPageFaultsOnly(t *testing.T) {
	assert.True(t, Guard(func() {}))
	assert.PanicsWithValue(t, "bug", func() { Guard(func() { panic("bug") }) })
	assert.False(t, debug.SetPanicOnFault(false), "the goroutine's setting was not restored")
}
