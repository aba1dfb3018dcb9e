//go:build linux && cgo

package verbs

import (
	"slices"
	"sync"

	"github.com/udapl/udapl/internal/device"
)

// siwOrder puts one CQ's completions back in order. siw completes a send or a
// write once TCP has it, ahead of earlier reads that still await their answers.
// Fencing them is no cure: a fenced request also holds up the answers to the
// peer's reads, so two such peers would deadlock.
//
// It relies on every read being signalled, which the C side sees to.
type siwOrder struct {
	mu    sync.Mutex
	lines map[device.QPNum]*line

	ready []device.Completion // in order, and not yet taken; the poller's own
}

// line is a queue pair's oldest unanswered read, and the reads and signalled
// requests behind it.
type line struct{ requests []lineRequest }

type lineRequest struct {
	id           device.WRID
	wanted, done bool
}

// expect notes requests that are about to be posted.
func (o *siwOrder) expect(qp device.QPNum, wrs []device.SendWR) {
	o.mu.Lock()
	defer o.mu.Unlock()
	l := o.lines[qp]
	for i := range wrs {
		read, wanted := wrs[i].Opcode == device.OpRead, wrs[i].Flags&device.SendSignaled != 0
		if read && l == nil {
			if o.lines == nil {
				o.lines = map[device.QPNum]*line{}
			}
			l = new(line)
			o.lines[qp] = l
		}
		if read || wanted && l != nil && len(l.requests) > 0 {
			l.requests = append(l.requests, lineRequest{id: wrs[i].ID, wanted: wanted})
		}
	}
}

// withdraw undoes expect for the requests that the device refused.
func (o *siwOrder) withdraw(qp device.QPNum, wrs []device.SendWR) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if l := o.lines[qp]; l != nil {
		l.requests = slices.DeleteFunc(l.requests, func(r lineRequest) bool {
			return slices.ContainsFunc(wrs, func(wr device.SendWR) bool { return wr.ID == r.id })
		})
	}
}

func (o *siwOrder) forget(qp device.QPNum) {
	o.mu.Lock()
	defer o.mu.Unlock()
	delete(o.lines, qp)
}

// poll is [cq.Poll] over take, which polls the device.
func (o *siwOrder) poll(out []device.Completion, take func([]device.Completion) (int, error)) (n int, err error) {
	for more := true; more && len(o.ready) < len(out); {
		n, err = take(out)
		more = err == nil && n == len(out)
		if n > 0 {
			o.sort(out[:n])
		}
	}
	n = copy(out, o.ready)
	o.ready = slices.Delete(o.ready, 0, n)
	return n, err
}

func (o *siwOrder) sort(arrived []device.Completion) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, c := range arrived {
		l, at := o.lines[c.QP], -1
		if l != nil {
			at = slices.IndexFunc(l.requests, func(r lineRequest) bool { return r.id == c.ID })
		}
		switch {
		case at < 0:
			o.ready = append(o.ready, c)
		case c.Status != device.StatusSuccess:
			// The connection has ended, and what this overtakes counts as flushed.
			l.requests = slices.Delete(l.requests, 0, at+1)
			o.ready = append(o.ready, c)
		default:
			l.requests[at].done = true
			o.advance(c.QP, l)
		}
	}
}

// advance lets go of the completions that no read is ahead of.
func (o *siwOrder) advance(qp device.QPNum, l *line) {
	n := 0
	for ; n < len(l.requests) && l.requests[n].done; n++ {
		if l.requests[n].wanted {
			o.ready = append(o.ready, device.Completion{ID: l.requests[n].id, QP: qp})
		}
	}
	l.requests = slices.Delete(l.requests, 0, n)
}
