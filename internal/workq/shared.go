package workq

import (
	"maps"
	"slices"
	"sync"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/internal/daterr"
	"github.com/udapl/udapl/internal/device"
	"github.com/udapl/udapl/internal/handle"
	"github.com/udapl/udapl/internal/memreg"
	"github.com/udapl/udapl/internal/spi"
	"github.com/udapl/udapl/internal/wrid"
)

// Shared is the inside of a shared receive queue. Its errors are as a [Pair]'s.
type Shared struct {
	handle.Member
	handle dat.Handle
	device device.SRQ

	mu           sync.Mutex
	depth        int
	lowWatermark int
	level        Level // without Pending
	staged       receiveList
	// Receives complete in any order, so they have a free list and not a ring.
	slots []sharedSlot
	free  []uint32
	// The EVDs in which closed endpoints left receives, and how many there may be
	// before the closed ones are looked for.
	holders    map[spi.Dispatcher]struct{}
	maxHolders int
}

type sharedSlot struct {
	cookie dat.Cookie
	posted bool
}

// Create makes the device's queue, whose events name h.
func (s *Shared) Create(h dat.Handle, zone *memreg.Zone, depth, maxSegments int) error {
	srq, err := zone.PD.CreateSRQ(depth, maxSegments)
	if err != nil {
		return err
	}
	s.handle, s.device, s.depth = h, srq, depth
	s.holders = make(map[spi.Dispatcher]struct{})
	s.staged.configure(zone, maxSegments)
	zone.Adapter.AddSRQ(srq, h)
	return nil
}

// Zone returns the queue's zone.
func (s *Shared) Zone() *memreg.Zone { return s.staged.zone }

// Destroy removes the queue's events, and frees it.
func (s *Shared) Destroy() error {
	adapter := s.Zone().Adapter
	s.mu.Lock()
	holders := slices.Collect(maps.Keys(s.holders))
	s.mu.Unlock()
	adapter.RemoveSRQ(s.device)
	for _, d := range append(holders, adapter.Async) {
		d.Purge(s.handle)
	}
	return s.device.Destroy()
}

// Post returns how many receives it took, and why it did not take the next.
func (s *Shared) Post(receives []dat.Receive) (n int, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.Closed() {
		return 0, handle.ErrClosed
	}
	admitted, err := s.level.admit(len(receives), s.depth-s.outstanding(), s.depth)
	receives = receives[:admitted]
	staged := &s.staged
	staged.truncate(0)
	for i := range receives {
		id := s.occupy(receives[i].Cookie)
		if _, stageErr := staged.stage(id, receives[i].Segments); stageErr != nil {
			s.vacate(id)
			err = stageErr
			break
		}
	}
	if len(staged.wrs) == 0 {
		return 0, err
	}
	n, postErr := s.device.PostRecv(staged.wrs, staged.sges)
	if postErr != nil {
		for _, wr := range staged.wrs[n:] {
			s.vacate(wr.ID)
		}
		err = postErr
	}
	return n, err
}

func (s *Shared) outstanding() int { return len(s.slots) - len(s.free) }

func (s *Shared) occupy(cookie dat.Cookie) device.WRID {
	place := uint32(len(s.slots))
	if last := len(s.free) - 1; last >= 0 {
		place, s.free = s.free[last], s.free[:last]
	} else {
		s.slots = append(s.slots, sharedSlot{})
	}
	s.slots[place] = sharedSlot{cookie: cookie, posted: true}
	return wrid.SharedTag.ID(place)
}

func (s *Shared) vacate(id device.WRID) (dat.Cookie, bool) {
	_, place := wrid.Split(id)
	if int(place) >= len(s.slots) || !s.slots[place].posted {
		return 0, false
	}
	s.slots[place].posted = false
	s.free = append(s.free, place)
	return s.slots[place].cookie, true
}

// take ends the receive that id names.
func (s *Shared) take(id device.WRID) (dat.Cookie, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.vacate(id)
}

// takeBack reports whether the queue is open, and so answers for the receives that an
// endpoint leaves in d.
func (s *Shared) takeBack(d spi.Dispatcher) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.Closed() {
		return false
	}
	if len(s.holders) > s.maxHolders {
		maps.DeleteFunc(s.holders, func(holder spi.Dispatcher, _ struct{}) bool { return holder.Member().Closed() })
		s.maxHolders = 2 * len(s.holders)
	}
	s.holders[d] = struct{}{}
	return true
}

// Resize changes the depth, or fails and changes nothing.
func (s *Shared) Resize(depth int) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.Closed() {
		return handle.ErrClosed
	}
	adapter := s.Zone().Adapter
	if err := adapter.Require(daterr.Caller, device.CapSRQResize, "way to resize an SRQ"); err != nil {
		return err
	}
	if limit := MaxSRQDepth(adapter.Attr); depth < 1 || depth > limit {
		return daterr.Refuse(daterr.Caller, dat.ErrInvalidParameter, "the size is %d; use 1 to %d", depth, limit)
	}
	if need := max(s.outstanding(), s.lowWatermark); depth < need {
		return daterr.Refuse(daterr.Caller, dat.ErrInvalidState, "the outstanding receives and the low watermark need a size of %d", need)
	}
	if err := s.device.Resize(depth); err != nil {
		return err
	}
	s.depth = depth
	return nil
}

// SetLowWatermark arms the device's limit, or withdraws it for zero.
func (s *Shared) SetLowWatermark(level int) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.Closed():
		return handle.ErrClosed
	case level < 0 || level > s.depth:
		return daterr.Refuse(daterr.Caller, dat.ErrInvalidParameter, "the level is %d; use 0 to MaxRecvs, which is %d", level, s.depth)
	}
	if err := s.device.SetLimit(level); err != nil {
		return err
	}
	s.lowWatermark = level
	return nil
}

// SharedStats is the state of a Shared.
type SharedStats struct {
	Level
	Depth, MaxSegments, LowWatermark int
}

// Stats describes the queue.
func (s *Shared) Stats() SharedStats {
	s.mu.Lock()
	defer s.mu.Unlock()
	stats := SharedStats{Level: s.level, Depth: s.depth, MaxSegments: s.staged.maxSegments, LowWatermark: s.lowWatermark}
	stats.Pending = s.outstanding()
	return stats
}
