//go:build linux && cgo

package verbs

import (
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
)

func TestWorkersAreBoundedAndSkipCancelledJobs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var w workers
		var started atomic.Int32
		release := make(chan struct{})
		var jobs []*job
		for range maxWorkers + 3 {
			jobs = append(jobs, w.submit(func() {
				started.Add(1)
				<-release
			}))
		}
		synctest.Wait()
		assert.EqualValues(t, maxWorkers, started.Load())
		assert.False(t, w.cancel(jobs[0]))
		assert.True(t, w.cancel(jobs[maxWorkers+1]))

		close(release)
		synctest.Wait()
		assert.EqualValues(t, maxWorkers+2, started.Load())
		assert.False(t, w.cancel(jobs[maxWorkers]))
		assert.Zero(t, w.running)
	})
}
