//go:build linux && cgo

package verbs

// #include "work.h"
import "C"

import (
	"fmt"
	"slices"
	"syscall"

	"github.com/udapl/udapl/internal/device"
)

const (
	minCQSize = 63
	// cqGrowth is how much larger each CQ is than the last, so that they are few.
	cqGrowth = 4
	// spareCompletions is added to each queue pair's need, since a driver may flush
	// the request in progress on each queue twice.
	spareCompletions = 2
)

// rawCQ is one of the library's CQs, with the account that keeps it from overflowing.
// The adapter's sizing lock guards it.
type rawCQ struct {
	cq  *cq
	raw *C.struct_ibv_cq
	// promised is the completions that live work queues can have waiting. stale
	// is the same for those destroyed since the CQ was last found empty.
	promised, stale int
}

// reservation is a queue pair's share of a rawCQ.
type reservation struct {
	rawCQ   *rawCQ
	entries int
	srq     *srq // counted once for each rawCQ, however many queue pairs use it
}

// reserve finds room for entries completions, and for those of s if it is not nil. It adds
// a CQ rather than resize one, which many drivers cannot do, or not safely while in use.
func (c *cq) reserve(entries int, s *srq) (reservation, error) {
	c.adapter.sizing.Lock()
	defer c.adapter.sizing.Unlock()
	entries += spareCompletions
	need := func(r *rawCQ) int {
		if s != nil && s.users[r] == 0 {
			return entries + s.depth
		}
		return entries
	}

	at := slices.IndexFunc(c.rawCQs, func(r *rawCQ) bool { return r.fits(need(r)) })
	if at < 0 {
		at = len(c.rawCQs)
		if err := c.addRaw(need(nil)); err != nil {
			return reservation{}, err
		}
	}
	r := c.rawCQs[at]
	r.promised += need(r)
	if s != nil {
		s.users[r]++
	}
	c.hold()
	return reservation{r, entries, s}, nil
}

func (r *rawCQ) fits(more int) bool { return r.promised+r.stale+more <= int(r.raw.cqe) }

// grow resizes the CQ, if it must, for an SRQ that grows: its queue pairs cannot move.
// The drivers that resize SRQs resize CQs in the kernel.
func (r *rawCQ) grow(more int) error {
	if r.fits(more) {
		return nil
	}
	size, err := r.cq.sizeFor(r.promised+r.stale+more, 0)
	if err != nil {
		return err
	}
	return check("ibv_resize_cq", C.ibv_resize_cq(r.raw, size))
}

// sizeFor returns a size that holds need, and is as near to wish as the device allows.
func (c *cq) sizeFor(need, wish int) (C.int, error) {
	limit := int(c.adapter.limits.max_cqe)
	if need > limit {
		return 0, fmt.Errorf("%d completions must share a queue, but the device's hold %d; use shallower queues: %w",
			need, limit, syscall.ENOMEM)
	}
	return C.int(min(max(need, wish), limit)), nil
}

func (c *cq) addRaw(need int) error {
	wish := minCQSize
	if len(c.rawCQs) > 0 {
		wish = cqGrowth * int(c.rawCQs[len(c.rawCQs)-1].raw.cqe)
	}
	size, err := c.sizeFor(need, wish)
	if err != nil {
		return err
	}
	raw, errno := C.ibv_create_cq(c.adapter.context, size, nil, c.channel, C.int(c.vector))
	if raw == nil {
		return notCreated("ibv_create_cq", errno)
	}
	// A waiter may be parked already, having armed only the others.
	if err := check("ibv_req_notify_cq", C.udapl_arm(handleOf(raw), false)); err != nil {
		C.ibv_destroy_cq(raw)
		return err
	}
	c.rawCQs = append(c.rawCQs, &rawCQ{cq: c, raw: raw})
	handles := append(slices.Clone(*c.handles.Load()), handleOf(raw))
	c.handles.Store(&handles)
	return nil
}

// cancel gives the room up, once its queue pair is gone. The zero reservation has none.
func (v reservation) cancel() error {
	r := v.rawCQ
	if r == nil {
		return nil
	}
	c := r.cq
	c.adapter.sizing.Lock()
	freed := v.entries
	if s := v.srq; s != nil {
		s.users[r]--
		if s.users[r] == 0 {
			delete(s.users, r)
			freed += s.depth
		}
	}
	r.promised -= freed
	r.stale += freed
	c.hasStale.Store(true)
	c.adapter.sizing.Unlock()
	return c.release()
}

// pollStale polls, and frees the room of destroyed queue pairs if nothing is left.
func (c *cq) pollStale(out []device.Completion) (int, error) {
	c.adapter.sizing.Lock()
	defer c.adapter.sizing.Unlock()
	n, err := c.pollRaw(out)
	if err == nil && n < len(out) {
		for _, r := range c.rawCQs {
			r.stale = 0
		}
		c.hasStale.Store(false)
	}
	return n, err
}
