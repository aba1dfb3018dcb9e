package ep

import (
	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/internal/daterr"
	"github.com/udapl/udapl/internal/handle"
	"github.com/udapl/udapl/internal/memreg"
	"github.com/udapl/udapl/internal/workq"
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
// A message to any endpoint whose [Config] names it takes one of its receives, and
// completes on that endpoint's receive EVD. The receives outlive every connection.
type SRQ struct {
	node
	inner workq.Shared
	zone  dat.PZ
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
	s := &SRQ{zone: zone}
	handle.SetInner(s, &s.inner)
	build := func() error { return s.inner.Create(s, inner, config.MaxRecvs, config.MaxRecvSegments) }
	if err := adapter.Tree.Join(s, &s.inner.Member, handle.SRQ, build, s.inner.Destroy, &inner.Member); err != nil {
		return nil, daterr.Wrap(op, err)
	}
	return s, nil
}

// Close frees the queue. The receives that it holds get no completion, and their
// memory is the caller's again. It fails with [dat.ErrInvalidState] while an
// endpoint uses the queue.
func (s *SRQ) Close() error { return daterr.Wrap("ep.SRQ.Close", s.inner.Close()) }

// PostRecv queues memory for one message, as [EP.PostRecv] does.
func (s *SRQ) PostRecv(cookie dat.Cookie, segments ...dat.Segment) error {
	_, err := s.inner.Post([]dat.Receive{{Cookie: cookie, Segments: segments}})
	return daterr.Wrap("ep.SRQ.PostRecv", err)
}

// PostRecvs is [SRQ.PostRecv] for a batch, and returns as [EP.Post] does.
func (s *SRQ) PostRecvs(receives []dat.Receive) (int, error) {
	n, err := s.inner.Post(receives)
	return n, daterr.Wrap("ep.SRQ.PostRecvs", err)
}

// Resize changes MaxRecvs, and keeps what is posted. It fails, and changes nothing,
// with [dat.ErrInvalidState] if the outstanding receives or the low watermark would
// not fit, and with [dat.ErrModelNotSupported] on a device that cannot resize.
func (s *SRQ) Resize(maxRecvs int) error {
	return daterr.Wrap("ep.SRQ.Resize", s.inner.Resize(maxRecvs))
}

// SetLowWatermark asks for one [dat.AsyncLowWatermark] when a message leaves fewer
// than level receives in the queue. Call it again after refilling. Zero withdraws it.
func (s *SRQ) SetLowWatermark(level int) error {
	return daterr.Wrap("ep.SRQ.SetLowWatermark", s.inner.SetLowWatermark(level))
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
	Counters     QueueCounters
}

// Query describes the queue.
func (s *SRQ) Query() (SRQParam, error) {
	if s.inner.Closed() {
		return SRQParam{}, daterr.Closed("ep.SRQ.Query")
	}
	stats := s.inner.Stats()
	return SRQParam{
		SRQConfig: SRQConfig{MaxRecvs: stats.Depth, MaxRecvSegments: stats.MaxSegments},
		Zone:      s.zone, LowWatermark: stats.LowWatermark, PendingRecvs: stats.Pending,
		Counters: queueCounters(stats.Level),
	}, nil
}
