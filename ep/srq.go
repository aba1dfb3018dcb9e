package ep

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
	"github.com/udapl/udapl/internal/workq"
	"github.com/udapl/udapl/internal/wrid"
)

const defaultSRQDepth = 256

// SRQConfig holds a shared receive queue's settings. Defaults shrink to fit the
// adapter.
type SRQConfig struct {
	// MaxRecvs is how many receives may be outstanding; 256 by default.
	MaxRecvs int
	// MaxRecvSegments is how many segments one may have; 4 by default.
	MaxRecvSegments int
}

// SRQ is a shared receive queue, and a [dat.Handle] with a consumer context.
// A message to any endpoint
// whose [Config] names it takes one of its receives, and completes on that
// endpoint's receive EVD. The receives outlive every connection.
type SRQ struct {
	node
	member     handle.Member
	zoneHandle dat.PZ
	zone       *memreg.Zone
	device     device.SRQ

	mu           sync.Mutex
	config       SRQConfig
	lowWatermark int
	// Receives complete in any order, so they have a free list and not a ring.
	slots   []sharedSlot
	free    []uint32
	wrs     []device.RecvWR
	sges    []device.SGE
	holders map[spi.Dispatcher]struct{} // EVDs where giveBack left an event
}

type sharedSlot struct {
	cookie dat.Cookie
	posted bool
}

// NewSRQ makes a shared receive queue for endpoints in zone.
func NewSRQ(zone dat.PZ, config SRQConfig) (*SRQ, error) {
	const op = "ep.NewSRQ"
	inner, ok := handle.Inner[*memreg.Zone](zone)
	if !ok {
		return nil, daterr.Refuse(op, dat.ErrInvalidHandle, "the zone is nil")
	}
	adapter := inner.Adapter
	if adapter.Attr.MaxSRQ == 0 {
		return nil, daterr.Refuse(op, dat.ErrModelNotSupported, "device %s has no shared receive queues", adapter.Attr.Name)
	}
	var err error
	if config.MaxRecvs, err = daterr.Count(op, "MaxRecvs", config.MaxRecvs, defaultSRQDepth, workq.MaxSRQDepth(adapter.Attr)); err != nil {
		return nil, err
	}
	if config.MaxRecvSegments, err = daterr.Count(op, "MaxRecvSegments", config.MaxRecvSegments, defaultSegments, adapter.Attr.MaxSRQSGE); err != nil {
		return nil, err
	}
	s := &SRQ{zoneHandle: zone, zone: inner, config: config}
	build := func() (err error) {
		if s.device, err = inner.PD.CreateSRQ(config.MaxRecvs, config.MaxRecvSegments); err == nil {
			adapter.AddSRQ(s.device, s)
		}
		return err
	}
	if err := adapter.Tree.Join(&s.member, handle.SRQ, build, s.destroy, &inner.Member); err != nil {
		return nil, daterr.Wrap(op, err)
	}
	return s, nil
}

// Close frees the queue. The receives that it holds get no completion, and their
// memory is the caller's again. It fails with [dat.ErrInvalidState] while an
// endpoint uses the queue.
func (s *SRQ) Close() error { return daterr.Wrap("ep.SRQ.Close", s.member.Close()) }

func (s *SRQ) destroy() error {
	adapter := s.zone.Adapter
	s.mu.Lock()
	holders := slices.Collect(maps.Keys(s.holders))
	s.mu.Unlock()
	adapter.RemoveSRQ(s.device)
	for _, d := range append(holders, adapter.Async) {
		d.Purge(s)
	}
	return s.device.Destroy()
}

// PostRecv queues memory for one message, as [EP.PostRecv] does.
func (s *SRQ) PostRecv(cookie dat.Cookie, segments ...dat.Segment) error {
	_, err := s.post("ep.SRQ.PostRecv", []dat.Receive{{Cookie: cookie, Segments: segments}})
	return err
}

// PostRecvs is [SRQ.PostRecv] for a batch, and returns as [EP.Post] does.
func (s *SRQ) PostRecvs(receives []dat.Receive) (int, error) {
	return s.post("ep.SRQ.PostRecvs", receives)
}

func (s *SRQ) post(op string, receives []dat.Receive) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.member.Closed() {
		return 0, daterr.Closed(op)
	}
	var err error
	if room := s.config.MaxRecvs - s.outstanding(); room < len(receives) {
		receives, err = receives[:room], dat.ErrInsufficientResources
	}
	s.wrs, s.sges = s.wrs[:0], s.sges[:0]
	for i := range receives {
		sges, _, stageErr := gather(op, s.zone, s.sges, receives[i].Segments, s.config.MaxRecvSegments, dat.LocalWrite)
		if stageErr != nil {
			err = stageErr
			break
		}
		s.wrs, s.sges = append(s.wrs, device.RecvWR{ID: s.occupy(receives[i].Cookie), NumSGE: uint16(len(sges) - len(s.sges))}), sges
	}
	if len(s.wrs) == 0 {
		return 0, err
	}
	n, postErr := s.device.PostRecv(s.wrs, s.sges)
	if postErr != nil {
		for _, wr := range s.wrs[n:] {
			s.vacate(wr.ID)
		}
		err = daterr.Wrap(op, postErr)
	}
	return n, err
}

func (s *SRQ) outstanding() int { return len(s.slots) - len(s.free) }

func (s *SRQ) occupy(cookie dat.Cookie) device.WRID {
	place := uint32(len(s.slots))
	if last := len(s.free) - 1; last >= 0 {
		place, s.free = s.free[last], s.free[:last]
	} else {
		s.slots = append(s.slots, sharedSlot{})
	}
	s.slots[place] = sharedSlot{cookie: cookie, posted: true}
	return wrid.SharedTag.ID(place)
}

func (s *SRQ) vacate(id device.WRID) (dat.Cookie, bool) {
	_, place := wrid.Split(id)
	if int(place) >= len(s.slots) || !s.slots[place].posted {
		return 0, false
	}
	s.slots[place].posted = false
	s.free = append(s.free, place)
	return s.slots[place].cookie, true
}

// take ends the receive that id names.
func (s *SRQ) take(id device.WRID) (slot, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	cookie, ok := s.vacate(id)
	return slot{cookie: cookie, op: dat.OpRecv}, ok
}

// giveBack returns the event, to be left in d, for a buffer whose endpoint was closed.
func (s *SRQ) giveBack(cookie dat.Cookie, d spi.Dispatcher) dat.Event {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.holders == nil {
		s.holders = make(map[spi.Dispatcher]struct{})
	}
	maps.DeleteFunc(s.holders, func(held spi.Dispatcher, _ struct{}) bool { return held.Member().Closed() })
	s.holders[d] = struct{}{}
	return dat.Event{Number: dat.DTOCompletion, Op: dat.OpRecv, Cookie: cookie, Source: s, Status: dat.StatusFlushed, Err: dat.StatusFlushed}
}

// Resize changes MaxRecvs, and keeps what is posted. It fails, and changes nothing,
// with [dat.ErrInvalidState] if the outstanding receives or the low watermark would
// not fit, and with [dat.ErrModelNotSupported] on a device that cannot resize.
func (s *SRQ) Resize(maxRecvs int) error {
	const op = "ep.SRQ.Resize"
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.member.Closed() {
		return daterr.Closed(op)
	}
	adapter := s.zone.Adapter
	if err := adapter.Require(op, device.CapSRQResize, "way to resize an SRQ"); err != nil {
		return err
	}
	if limit := workq.MaxSRQDepth(adapter.Attr); maxRecvs < 1 || maxRecvs > limit {
		return daterr.Refuse(op, dat.ErrInvalidParameter, "the size is %d; use 1 to %d", maxRecvs, limit)
	}
	if need := max(s.outstanding(), s.lowWatermark); maxRecvs < need {
		return daterr.Refuse(op, dat.ErrInvalidState, "the outstanding receives and the low watermark need a size of %d", need)
	}
	if err := s.device.Resize(maxRecvs); err != nil {
		return daterr.Wrap(op, err)
	}
	s.config.MaxRecvs = maxRecvs
	return nil
}

// SetLowWatermark asks for one [dat.AsyncLowWatermark] when a message leaves fewer
// than level receives in the queue. Call it again after refilling. Zero withdraws it.
func (s *SRQ) SetLowWatermark(level int) error {
	const op = "ep.SRQ.SetLowWatermark"
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.member.Closed():
		return daterr.Closed(op)
	case level < 0 || level > s.config.MaxRecvs:
		return daterr.Refuse(op, dat.ErrInvalidParameter, "the level is %d; use 0 to MaxRecvs, which is %d", level, s.config.MaxRecvs)
	}
	if err := s.device.SetLimit(level); err != nil {
		return daterr.Wrap(op, err)
	}
	s.lowWatermark = level
	return nil
}

// SRQParam describes a shared receive queue.
type SRQParam struct {
	// SRQConfig holds the settings in force, with no default left as zero.
	SRQConfig
	Zone dat.PZ
	// LowWatermark is the level last set.
	LowWatermark int
	// PendingRecvs counts the receives that are posted and not known to be complete.
	PendingRecvs int
}

// Query describes the queue.
func (s *SRQ) Query() (SRQParam, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.member.Closed() {
		return SRQParam{}, daterr.Closed("ep.SRQ.Query")
	}
	return SRQParam{SRQConfig: s.config, Zone: s.zoneHandle, LowWatermark: s.lowWatermark, PendingRecvs: s.outstanding()}, nil
}
