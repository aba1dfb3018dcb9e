package chore

import (
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestAskingAgainDoesNotPostpone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var mu sync.Mutex
		var done []time.Duration
		start := time.Now()
		c := New(&mu, 10*time.Second, func() { done = append(done, time.Since(start)) })
		for _, step := range []func(){c.Schedule, c.Schedule, c.Schedule, c.Schedule, c.Schedule, c.Stop, c.Schedule, c.Schedule} {
			mu.Lock()
			step()
			mu.Unlock()
			time.Sleep(6 * time.Second)
		}
		mu.Lock()
		defer mu.Unlock()
		assert.Equal(t, []time.Duration{10 * time.Second, 22 * time.Second}, done)
	})
}
