//go:build linux && cgo

package verbs

// #include "library.h"
import "C"

import (
	"time"

	"github.com/udapl/udapl/internal/device"
)

// Linux's InfiniBand CM (6.12) has a race in rdma_notify. If the peer disconnects before
// the kernel has acted on it, the kernel goes on repeating its reply for 69 seconds, and
// rdma_destroy_id waits for that. Data often overtakes the last handshake message, but
// that message is seldom lost, so the kernel is told only if it stays away.
const notifyDelay = time.Second

func (i *id) Notify() error {
	i.mu.Lock()
	defer i.mu.Unlock()
	if i.qp != nil && i.qp.hooks != nil {
		i.qp.hooks.notified()
	}
	if i.adapter.Transport != device.IWARP && i.accepted && i.notifyTimer == nil {
		i.notifyTimer = time.AfterFunc(notifyDelay, i.notifyKernel)
	}
	return nil
}

func (i *id) notifyKernel() {
	i.mu.Lock()
	defer i.mu.Unlock()
	if i.destroyed || i.qp.connected.Load() {
		return
	}
	// It fails if the handshake has ended meanwhile, and then that event is on its way.
	i.notified = C.rdma_notify(i.raw, C.IBV_EVENT_COMM_EST) == 0
}

// endNotify reports whether freeing the ID may block. The caller holds i.mu.
func (i *id) endNotify() bool {
	if i.notifyTimer != nil {
		i.notifyTimer.Stop()
	}
	return i.notified && !i.qp.connected.Load()
}
