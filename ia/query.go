package ia

import (
	"sync/atomic"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/internal/daterr"
	"github.com/udapl/udapl/internal/device"
	"github.com/udapl/udapl/internal/handle"
)

// Param describes an adapter.
type Param struct {
	Attributes
	Counters Counters
}

// Counters count what an adapter has done since it was opened.
type Counters struct {
	// The EVDs include the asynchronous one.
	PZs, LMRs, RMRs, EVDs, CNOs, EPs, SRQs, ServicePoints Census
	// Requests counts the connection requests reported, and Refused those of them
	// that were not accepted. One that is handed off counts as refused, and as a new one.
	Requests, Refused uint64
	// Outcomes counts the connections by what became of them.
	Outcomes Outcomes
	// AsyncErrors counts the faults of the device itself and of its queues.
	AsyncErrors uint64
	// Failures counts the failed operations of all endpoints, closed ones too.
	Failures dat.Failures
	// ReceiveWaits counts the times that an incoming message found no receive posted,
	// and Retransmissions the times that something was sent again.
	ReceiveWaits, Retransmissions dat.Count
	// RegisteredBytes is the size of the LMRs that are open.
	RegisteredBytes uint64
}

// Census counts the objects of one kind.
type Census struct{ Made, Open uint64 }

type counters struct {
	requests, refused, asyncErrors atomic.Uint64
	registeredBytes                atomic.Int64
}

// Query describes the adapter.
func (a *IA) Query() (param Param, err error) {
	err = a.inner.Tree.WhileOpen(func() { param = Param{Attributes: a.attributes, Counters: a.count()} })
	return param, daterr.Wrap("ia.Query", err)
}

func (a *IA) count() Counters {
	census := func(kind handle.Kind) (c Census) {
		c.Made, c.Open = a.inner.Tree.Count(kind)
		return c
	}
	counts := device.CountsOf(a.inner.Device)
	return Counters{
		PZs: census(handle.PZ), LMRs: census(handle.LMR), RMRs: census(handle.RMR),
		EVDs: census(handle.EVD), CNOs: census(handle.CNO),
		EPs: census(handle.EP), SRQs: census(handle.SRQ), ServicePoints: census(handle.ServicePoint),
		Requests: a.counters.requests.Load(), Refused: a.counters.refused.Load(),
		Outcomes:     Outcomes(a.inner.CM.Outcomes()),
		AsyncErrors:  a.counters.asyncErrors.Load(),
		Failures:     a.inner.Failures.Load(),
		ReceiveWaits: dat.Count(counts.ReceiveWaits), Retransmissions: dat.Count(counts.Retransmissions),
		RegisteredBytes: uint64(a.counters.registeredBytes.Load()),
	}
}
