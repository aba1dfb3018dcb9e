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
	minRingSize = 63
	// spareCompletions is added to each queue pair's need, since siw can flush
	// the request in progress on each queue twice.
	spareCompletions = 2
)

// ring is one real CQ, with the account that keeps it from overflowing. The
// adapter's sizing lock guards it.
type ring struct {
	cq  *cq
	raw *C.struct_ibv_cq
	// promised is the completions that live work queues can have waiting. litter
	// is the same for those destroyed since the CQ was last found empty.
	promised, litter int
}

// place is a queue pair's share of a ring.
type place struct {
	ring    *ring
	entries int
	srq     *srq // counted once for each ring, however many queue pairs use it
}

// reserve finds room for entries completions, and for those of s if it is not nil.
func (c *cq) reserve(entries int, s *srq) (place, error) {
	c.adapter.sizing.Lock()
	defer c.adapter.sizing.Unlock()
	entries += spareCompletions
	need := func(r *ring) int {
		if s != nil && s.users[r] == 0 {
			return entries + s.depth
		}
		return entries
	}

	at := slices.IndexFunc(c.rings, func(r *ring) bool { return r.fits(need(r)) })
	if at < 0 {
		at = len(c.rings) - 1
		if at < 0 || c.rings[at].grow(need(c.rings[at])) != nil {
			if err := c.addRing(need(nil)); err != nil {
				return place{}, err
			}
			at++
		}
	}
	r := c.rings[at]
	r.promised += need(r)
	if s != nil {
		s.users[r]++
	}
	c.hold()
	return place{r, entries, s}, nil
}

func (r *ring) fits(more int) bool { return r.promised+r.litter+more <= int(r.raw.cqe) }

// grow resizes the ring, if it must, to take more entries. siw cannot.
func (r *ring) grow(more int) error {
	if r.fits(more) {
		return nil
	}
	size, err := r.cq.nextSize(r.promised+r.litter+more, int(r.raw.cqe))
	if err != nil {
		return err
	}
	return check("ibv_resize_cq", C.ibv_resize_cq(r.raw, size))
}

// nextSize doubles, so that growth is rare and the rings are few. Drivers round
// up to a power of two, some after adding one.
func (c *cq) nextSize(need, last int) (C.int, error) {
	limit := int(c.adapter.limits.max_cqe)
	if need > limit {
		return 0, fmt.Errorf("%d completions must share a queue, but the device's hold %d; use shallower queues: %w",
			need, limit, syscall.ENOMEM)
	}
	return C.int(min(max(need, 2*last, minRingSize), limit)), nil
}

func (c *cq) addRing(need int) error {
	last := 0
	if len(c.rings) > 0 {
		last = int(c.rings[len(c.rings)-1].raw.cqe)
	}
	size, err := c.nextSize(need, last)
	if err != nil {
		return err
	}
	raw, errno := C.ibv_create_cq(c.adapter.context, size, nil, c.channel, 0)
	if raw == nil {
		return notCreated("ibv_create_cq", errno)
	}
	// A waiter may be parked already, having armed only the other rings.
	if err := check("ibv_req_notify_cq", C.udapl_arm(handleOf(raw), false)); err != nil {
		C.ibv_destroy_cq(raw)
		return err
	}
	c.rings = append(c.rings, &ring{cq: c, raw: raw})
	handles := append(slices.Clone(*c.handles.Load()), handleOf(raw))
	c.handles.Store(&handles)
	return nil
}

// leave gives a place up, once its queue pair is gone. The zero place is none.
func (p place) leave() error {
	r := p.ring
	if r == nil {
		return nil
	}
	c := r.cq
	c.adapter.sizing.Lock()
	freed := p.entries
	if s := p.srq; s != nil {
		if s.users[r]--; s.users[r] == 0 {
			delete(s.users, r)
			freed += s.depth
		}
	}
	r.promised -= freed
	r.litter += freed
	c.littered.Store(true)
	c.adapter.sizing.Unlock()
	return c.release()
}

// pollLitter polls, and frees the room of destroyed queue pairs if nothing is left.
func (c *cq) pollLitter(out []device.Completion) (int, error) {
	c.adapter.sizing.Lock()
	defer c.adapter.sizing.Unlock()
	n, err := c.poll(out)
	if err == nil && n < len(out) {
		for _, r := range c.rings {
			r.litter = 0
		}
		c.littered.Store(false)
	}
	return n, err
}
