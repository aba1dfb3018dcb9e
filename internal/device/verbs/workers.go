//go:build linux && cgo

package verbs

import (
	"container/list"
	"net/netip"
	"sync"
)

const (
	// maxWorkers bounds the threads that one set of workers can have blocked in the kernel.
	maxWorkers = 512
	// maxPeerWorkers is one peer's share, so that a silent one holds up no other.
	maxPeerWorkers = 8
)

// workers runs calls that may block: each peer's in order, and the peers' in turn. It has
// no goroutine while idle.
type workers struct {
	mu      sync.Mutex
	running int
	peers   map[netip.AddrPort]*peerJobs
	turns   list.List // of the *peerJobs that lack only a free worker
}

type peerJobs struct {
	addr    netip.AddrPort
	running int
	waiting list.List     // of *job
	turn    *list.Element // nil unless it is in workers.turns
}

type job struct {
	run   func()
	peer  *peerJobs
	place *list.Element // nil unless waiting
}

func (w *workers) submit(addr netip.AddrPort, run func()) *job {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.peers == nil {
		w.peers = map[netip.AddrPort]*peerJobs{}
	}
	peer := w.peers[addr]
	if peer == nil {
		peer = &peerJobs{addr: addr}
		w.peers[addr] = peer
	}
	j := &job{run: run, peer: peer}
	j.place = peer.waiting.PushBack(j)
	w.review(peer)
	if w.running < maxWorkers && w.turns.Len() > 0 {
		w.running++
		go w.work(w.take())
	}
	return j
}

func (w *workers) work(j *job) {
	for j != nil {
		j.run()
		j = w.finish(j)
	}
}

// finish gives a worker its next job, or retires it.
func (w *workers) finish(j *job) *job {
	w.mu.Lock()
	defer w.mu.Unlock()
	j.peer.running--
	w.review(j.peer)
	if w.turns.Len() == 0 {
		w.running--
		return nil
	}
	return w.take()
}

// take returns the job whose turn it is. It needs mu.
func (w *workers) take() *job {
	peer := w.turns.Remove(w.turns.Front()).(*peerJobs)
	peer.turn = nil
	j := peer.waiting.Remove(peer.waiting.Front()).(*job)
	j.place = nil
	peer.running++
	w.review(peer)
	return j
}

// review gives a peer its turn or takes it away, and forgets an idle one. It needs mu.
func (w *workers) review(peer *peerJobs) {
	switch due := peer.waiting.Len() > 0 && peer.running < maxPeerWorkers; {
	case due && peer.turn == nil:
		peer.turn = w.turns.PushBack(peer)
	case !due && peer.turn != nil:
		w.turns.Remove(peer.turn)
		peer.turn = nil
	}
	if peer.waiting.Len() == 0 && peer.running == 0 {
		delete(w.peers, peer.addr)
	}
}

// cancel reports whether j was still waiting, and so will never run.
func (w *workers) cancel(j *job) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if j == nil || j.place == nil {
		return false
	}
	j.peer.waiting.Remove(j.place)
	j.place = nil
	w.review(j.peer)
	return true
}
