//go:build linux && cgo

package verbs

// #include "work.h"
import "C"

import (
	"errors"

	"github.com/udapl/udapl/internal/device"
)

// srq implements [device.SRQ].
type srq struct {
	refs
	pd  *pd
	raw *C.struct_ibv_srq

	habits  C.int
	offered C.struct_progress // of the latest post

	// Guarded by adapter.sizing.
	depth int            // the greatest so far
	users map[*rawCQ]int // how many of its queue pairs complete on each CQ
}

func (p *pd) CreateSRQ(depth, maxSGE int) (device.SRQ, error) {
	attr := C.struct_ibv_srq_init_attr{attr: C.struct_ibv_srq_attr{max_wr: C.uint32_t(depth), max_sge: C.uint32_t(maxSGE)}}
	raw, errno := C.ibv_create_srq(p.raw, &attr) //nolint:gocritic // It sees cgo's rewriting.
	if raw == nil {
		return nil, notCreated("ibv_create_srq", errno)
	}
	s := &srq{pd: p, raw: raw, habits: p.adapter.driver.dataPath(), depth: depth, users: map[*rawCQ]int{}}
	p.hold()
	track(p.adapter, p.adapter.srqs, raw, s)
	return s, nil
}

func (s *srq) Resize(depth int) error {
	s.pd.adapter.sizing.Lock()
	defer s.pd.adapter.sizing.Unlock()
	more := max(depth-s.depth, 0)
	for r := range s.users {
		if err := r.grow(more); err != nil {
			return err
		}
	}
	attr := C.struct_ibv_srq_attr{max_wr: C.uint32_t(depth)}
	if err := check("ibv_modify_srq", C.ibv_modify_srq(s.raw, &attr, C.IBV_SRQ_MAX_WR)); err != nil {
		return err
	}
	s.depth += more
	for r := range s.users {
		r.promised += more
	}
	return nil
}

func (s *srq) SetLimit(n int) error {
	attr := C.struct_ibv_srq_attr{srq_limit: C.uint32_t(n)}
	return check("ibv_modify_srq", C.ibv_modify_srq(s.raw, &attr, C.IBV_SRQ_LIMIT))
}

func (s *srq) Destroy() error { return s.release() }

func (s *srq) release() error {
	if !s.drop() {
		return nil
	}
	a := s.pd.adapter
	forget(a, a.srqs, s.raw)
	return errors.Join(checkFreed("ibv_destroy_srq", C.ibv_destroy_srq(s.raw)), s.pd.release())
}
