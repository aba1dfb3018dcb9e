package iacore

import (
	"sync/atomic"

	"github.com/udapl/udapl/dat"
)

// Failures is a [dat.Failures] that any goroutine may add to.
type Failures struct {
	byStatus [dat.StatusRMRFailed + 1]atomic.Uint64
}

// Add counts one operation.
func (f *Failures) Add(status dat.Status) { f.byStatus[status].Add(1) }

// Load returns the counts.
func (f *Failures) Load() dat.Failures {
	return dat.Failures{
		Flushed:          f.byStatus[dat.StatusFlushed].Load(),
		LocalLength:      f.byStatus[dat.StatusLocalLength].Load(),
		LocalEP:          f.byStatus[dat.StatusLocalEP].Load(),
		LocalProtection:  f.byStatus[dat.StatusLocalProtection].Load(),
		BadResponse:      f.byStatus[dat.StatusBadResponse].Load(),
		RemoteAccess:     f.byStatus[dat.StatusRemoteAccess].Load(),
		RemoteResponder:  f.byStatus[dat.StatusRemoteResponder].Load(),
		Transport:        f.byStatus[dat.StatusTransport].Load(),
		ReceiverNotReady: f.byStatus[dat.StatusReceiverNotReady].Load(),
		RMRFailed:        f.byStatus[dat.StatusRMRFailed].Load(),
	}
}
