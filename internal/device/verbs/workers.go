//go:build linux && cgo

package verbs

import (
	"container/list"
	"sync"
)

// maxWorkers bounds the threads that one adapter can have blocked in the kernel.
const maxWorkers = 64

// workers runs calls that may block, in order. It has no goroutine while idle.
type workers struct {
	mu      sync.Mutex
	running int
	waiting list.List // of *job
}

type job struct {
	run   func()
	place *list.Element // nil unless waiting
}

func (w *workers) submit(run func()) *job {
	j := &job{run: run}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.running == maxWorkers {
		j.place = w.waiting.PushBack(j)
		return j
	}
	w.running++
	go func() {
		for next := j; next != nil; next = w.next() {
			next.run()
		}
	}()
	return j
}

// next gives a worker its next job, or retires it.
func (w *workers) next() *job {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.waiting.Len() == 0 {
		w.running--
		return nil
	}
	j := w.waiting.Remove(w.waiting.Front()).(*job)
	j.place = nil
	return j
}

// cancel reports whether j was still waiting, and so will never run.
func (w *workers) cancel(j *job) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if j == nil || j.place == nil {
		return false
	}
	w.waiting.Remove(j.place)
	j.place = nil
	return true
}
