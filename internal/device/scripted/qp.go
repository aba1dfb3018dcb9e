package scripted

import (
	"slices"

	"github.com/udapl/udapl/internal/device"
)

// QP is a [device.QP] whose work completes when the test says so. Like the kernel's
// soft devices at their worst, it flushes nothing by itself, and like some adapters
// it takes its unpolled completions with it when it is destroyed.
type QP struct {
	object
	num       device.QPNum
	config    device.QPConfig
	id        *ID
	stopped   bool
	sends     []device.SendWR
	sges      []device.SGE // of every request so far
	recvs     []device.RecvWR
	binds     map[device.WRID]bind // those among sends
	delivered uint64
	stall     chan struct{} // SetError waits for it, if set
}

// meteredQP is a QP that is also a [device.MeteredQP].
type meteredQP struct{ *QP }

func (qp meteredQP) Delivered() uint64 {
	var delivered uint64
	_ = qp.use("Delivered", func() { delivered = qp.delivered }) // no failure is ever due under this name
	return delivered
}

func unmetered(qp device.QP) *QP {
	if metered, ok := qp.(meteredQP); ok {
		return metered.QP
	}
	return qp.(*QP)
}

func (p *pd) CreateQP(config device.QPConfig) (device.QP, error) {
	qp := &QP{config: config, binds: make(map[device.WRID]bind)}
	var made device.QP
	err := p.use(CreateQP, func() {
		made = qp
		if p.dev.metered {
			made = meteredQP{qp}
		}
		p.dev.qps++
		qp.num = p.dev.qps
		p.dev.track(&qp.object, "queue pair")
	})
	return made, err
}

// Deliver has the peer take a little more, without completing anything.
func (qp *QP) Deliver() {
	qp.dev.mu.Lock()
	defer qp.dev.mu.Unlock()
	qp.delivered++
}

// Stall has SetError wait until resume is called, as a slow adapter's does.
func (qp *QP) Stall() (resume func()) {
	qp.dev.mu.Lock()
	defer qp.dev.mu.Unlock()
	stall := make(chan struct{})
	qp.stall = stall
	return func() { close(stall) }
}

// Sends returns the requests that have not completed.
func (qp *QP) Sends() []device.SendWR {
	qp.dev.mu.Lock()
	defer qp.dev.mu.Unlock()
	return slices.Clone(qp.sends)
}

// SGEs returns those of every request so far, in order.
func (qp *QP) SGEs() []device.SGE {
	qp.dev.mu.Lock()
	defer qp.dev.mu.Unlock()
	return slices.Clone(qp.sges)
}

// Stopped reports whether the queue pair has been put in the error state.
func (qp *QP) Stopped() bool {
	qp.dev.mu.Lock()
	defer qp.dev.mu.Unlock()
	return qp.stopped
}

// CompleteSend ends the oldest request, and reports whether there was one. An
// unsignalled one that succeeds gives no completion.
func (qp *QP) CompleteSend(status device.Status) bool {
	qp.dev.mu.Lock()
	defer qp.dev.mu.Unlock()
	if len(qp.sends) == 0 || qp.freed {
		return false
	}
	wr := qp.sends[0]
	qp.sends = qp.sends[1:]
	if status == device.StatusSuccess {
		qp.applyToWindows(wr)
	}
	if status != device.StatusSuccess || wr.Flags&device.SendSignaled != 0 {
		qp.config.SendCQ.(*cq).add(device.Completion{ID: wr.ID, QP: qp.num, Status: status})
	}
	return true
}

// CompleteRecv ends the oldest receive, and reports whether there was one.
func (qp *QP) CompleteRecv(status device.Status) bool {
	qp.dev.mu.Lock()
	defer qp.dev.mu.Unlock()
	recvs := &qp.recvs
	if shared, ok := qp.config.SRQ.(*srq); ok {
		recvs = &shared.recvs
	}
	if len(*recvs) == 0 || qp.freed {
		return false
	}
	qp.config.RecvCQ.(*cq).add(device.Completion{ID: (*recvs)[0].ID, QP: qp.num, Status: status})
	*recvs = (*recvs)[1:]
	return true
}

// Num implements [device.QP].
func (qp *QP) Num() device.QPNum { return qp.num }

// Inline implements [device.QP].
func (qp *QP) Inline() int { return qp.config.Inline }

// PostSend implements [device.QP].
func (qp *QP) PostSend(wrs []device.SendWR, sges []device.SGE) (n int, err error) {
	err = qp.use(PostSend, func() {
		qp.addSends(wrs...)
		for _, wr := range wrs {
			qp.sges = append(qp.sges, sges[:wr.NumSGE]...)
			sges = sges[wr.NumSGE:]
		}
		n = len(wrs)
	})
	return n, err
}

func (qp *QP) addSends(wrs ...device.SendWR) {
	qp.sends = append(qp.sends, wrs...)
	if len(qp.sends) > qp.config.SendDepth || qp.id == nil {
		qp.dev.breach("a send beyond the queue's depth, or before a connection")
	}
}

// PostRecv implements [device.QP].
func (qp *QP) PostRecv(wrs []device.RecvWR, _ []device.SGE) (n int, err error) {
	err = qp.use(PostRecv, func() {
		qp.recvs, n = append(qp.recvs, wrs...), len(wrs)
		if len(qp.recvs) > qp.config.RecvDepth {
			qp.dev.breach("a receive beyond the queue's depth")
		}
	})
	return n, err
}

// SetError implements [device.QP].
func (qp *QP) SetError() error {
	qp.dev.mu.Lock()
	stall := qp.stall
	qp.dev.mu.Unlock()
	if stall != nil {
		<-stall
	}
	return qp.use("SetError", func() {
		if id := qp.id; id != nil && !id.freed && id.record.Disconnects == 0 {
			qp.dev.breach("the queue pair stopped before the peer was told")
		}
		qp.stopped = true
	})
}

// Destroy implements [device.QP].
func (qp *QP) Destroy() error {
	return qp.use("Destroy", func() {
		qp.freed = true
		if !qp.stopped {
			qp.dev.breach("a queue pair was destroyed without SetError")
		}
		if qp.dev.anyWindow(func(w *window) bool { return w.qp == qp }) {
			qp.dev.breach("a queue pair was destroyed with a window bound to it")
		}
		for _, c := range []*cq{qp.config.SendCQ.(*cq), qp.config.RecvCQ.(*cq)} {
			if c.freed {
				qp.dev.breach("a queue pair outlived its completion queue")
			}
			c.completions = slices.DeleteFunc(c.completions, func(done device.Completion) bool { return done.QP == qp.num })
		}
	})
}
