//go:build linux && cgo

package verbs

// #include "library.h"
import "C"

import (
	"time"

	"github.com/udapl/udapl/internal/device"
)

// The CM reports a bond's fail-over only to IDs that exist, and only if the bond's MAC
// address changes. The old port always loses its GIDs, so after any change to those
// the adapter asks the CM where its address is. The new port gets them a little later.
var addrCheckWaits = [...]time.Duration{100 * time.Millisecond, time.Second}

func (a *adapter) checkAddrSoon() { a.checkAddrAfter(addrCheckWaits[:]) }

func (a *adapter) checkAddrAfter(waits []time.Duration) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.closed || len(waits) == 0 {
		return
	}
	if a.addrCheck != nil {
		a.addrCheck.Stop()
	}
	a.addrCheck = time.AfterFunc(waits[0], func() {
		if !a.holdIfOpen() {
			return
		}
		switch served, here := a.findAddr(); {
		case !served:
			a.checkAddrAfter(waits[1:])
		case !here:
			a.raiseLoss(device.AddrChange, errAddrMoved(a.Port))
			a.sources.wake()
		}
		a.report(a.release())
	})
}

func (a *adapter) holdIfOpen() bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	if !a.closed {
		a.hold()
	}
	return !a.closed
}

// findAddr reports whether any port serves the adapter's address, and whether its own does.
func (a *adapter) findAddr() (served, here bool) {
	raw, err := createRawID(a.channel)
	if err != nil {
		return false, false
	}
	defer C.rdma_destroy_id(raw)
	if C.rdma_bind_addr(raw, a.source.sockaddr(0)) != 0 || raw.verbs == nil {
		return false, false
	}
	return true, a.serves(raw)
}

// serves reports whether a bound ID is on the adapter's port.
func (a *adapter) serves(raw *C.struct_rdma_cm_id) bool {
	return raw.verbs.device == a.context.device && int(raw.port_num) == a.Number
}
