package ep

import (
	"cmp"
	"math"
	"slices"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/evd"
	"github.com/udapl/udapl/internal/daterr"
	"github.com/udapl/udapl/internal/handle"
	"github.com/udapl/udapl/internal/memreg"
	"github.com/udapl/udapl/internal/spi"
	"github.com/udapl/udapl/internal/workq"
)

const (
	defaultDepth    = 64
	defaultSegments = 4
	defaultReads    = 16
)

// Config holds an endpoint's settings. Defaults shrink to fit the adapter; a
// value that you set is refused if it exceeds the adapter's attributes. On some
// adapters the most requests and the most segments cannot both be had.
type Config struct {
	// EVD gets all of the endpoint's events, except those that the next three send
	// elsewhere. An endpoint needs a connection EVD to connect or accept, and cannot
	// post to a queue that has none.
	EVD                                *evd.EVD
	RecvEVD, RequestEVD, ConnectionEVD *evd.EVD

	// SRQ, if set, supplies the receives, and none is posted to the endpoint.
	SRQ *SRQ

	// MaxRecvs and MaxRequests are how many operations may be outstanding on each
	// queue; 64 by default.
	MaxRecvs, MaxRequests int
	// MaxRecvSegments and MaxRequestSegments are how many segments one operation
	// may have; 4 by default.
	MaxRecvSegments, MaxRequestSegments int
	// MaxReadsIn is how many of the peer's RDMA reads and atomics are served at
	// once, and MaxReadsOut how many of this side's are in flight, while the rest
	// wait in the queue; 16 by default, or [dat.None]. The peer may lower them.
	MaxReadsIn, MaxReadsOut int

	// SoftWatermark, if positive, raises one [dat.AsyncHighWatermark] when more of
	// the endpoint's messages than this are waiting in its EVD. Passing
	// HardWatermark breaks the connection. They keep one peer from draining an SRQ.
	// [EP.SetWatermarks] changes them at any time.
	SoftWatermark, HardWatermark int
}

// setup is a checked Config, with its defaults filled in. Only the watermarks
// ever change, under the endpoint's lock.
type setup struct {
	Config
	zoneHandle dat.PZ
	zone       *memreg.Zone
	uses       []*handle.Member
	// Each is nil if the Config has no EVD for it.
	recvEVD, requestEVD, connectionEVD spi.Dispatcher
}

func newSetup(op string, zone dat.PZ, config Config) (*setup, error) {
	inner, ok := handle.Inner[*memreg.Zone](zone)
	if !ok {
		return nil, daterr.Refuse(op, dat.ErrInvalidHandle, "the zone is nil")
	}
	s := &setup{Config: config, zoneHandle: zone, zone: inner, uses: []*handle.Member{&inner.Member}}
	if err := s.findEVDs(op); err != nil {
		return nil, err
	}
	if s.SRQ != nil {
		if s.SRQ.inner.Zone() != inner {
			return nil, daterr.Refuse(op, dat.ErrInvalidParameter, "the SRQ is in another protection zone")
		}
		if s.recvEVD == nil {
			return nil, daterr.Refuse(op, dat.ErrInvalidHandle, "an endpoint on an SRQ needs EVD or RecvEVD")
		}
		s.uses = append(s.uses, &s.SRQ.inner.Member)
	}
	if err := s.size(op); err != nil {
		return nil, err
	}
	return s, checkWatermarks(op, s.SoftWatermark, s.HardWatermark)
}

func (s *setup) findEVDs(op string) error {
	for _, role := range []struct {
		name   string
		own    *evd.EVD
		stream dat.Streams
		found  *spi.Dispatcher
	}{
		{"receive", s.RecvEVD, dat.StreamDTO, &s.recvEVD},
		{"request", s.RequestEVD, dat.StreamDTO, &s.requestEVD},
		{"connection", s.ConnectionEVD, dat.StreamConnection, &s.connectionEVD},
	} {
		chosen := cmp.Or(role.own, s.EVD)
		if chosen == nil {
			continue
		}
		d, err := s.zone.Adapter.EVD(op, role.name, chosen, role.stream)
		if err != nil {
			return err
		}
		*role.found = d
		s.uses = append(s.uses, d.Member())
	}
	return nil
}

func (s *setup) size(op string) error {
	attr := s.zone.Adapter.Attr
	for _, size := range []struct {
		name             string
		value            *int
		byDefault, limit int
	}{
		{"MaxRecvs", &s.MaxRecvs, defaultDepth, workq.MaxDepth(attr)},
		{"MaxRecvSegments", &s.MaxRecvSegments, defaultSegments, attr.MaxSGE},
		{"MaxRequestSegments", &s.MaxRequestSegments, defaultSegments, attr.MaxSGE},
	} {
		value, err := daterr.Count(op, size.name, *size.value, size.byDefault, size.limit)
		if err != nil {
			return err
		}
		*size.value = value
	}
	var err error
	depth := workq.MaxRequestDepth(s.zone, s.MaxRequestSegments)
	if s.MaxRequests > depth && s.MaxRequests <= workq.MaxDepth(attr) {
		return daterr.Refuse(op, dat.ErrInvalidParameter, "MaxRequests is %d, but device %s holds %d requests of %d segments; lower it, or MaxRequestSegments",
			s.MaxRequests, attr.Name, depth, s.MaxRequestSegments)
	}
	if s.MaxRequests, err = daterr.Count(op, "MaxRequests", s.MaxRequests, defaultDepth, depth); err != nil {
		return err
	}
	if err := sizeReads(op, "MaxReadsIn", &s.MaxReadsIn, attr.MaxReadsIn); err != nil {
		return err
	}
	return sizeReads(op, "MaxReadsOut", &s.MaxReadsOut, attr.MaxReadsOut)
}

// sizeReads leaves zero as dat.None, so that Query's result can go to Modify.
func sizeReads(op, name string, value *int, limit int) error {
	reads, err := daterr.CountOrNone(op, name, *value, defaultReads, min(limit, math.MaxUint8))
	*value = cmp.Or(reads, dat.None)
	return err
}

func checkWatermarks(op string, soft, hard int) error {
	if soft < 0 || hard < 0 {
		return daterr.Refuse(op, dat.ErrInvalidParameter, "a watermark is negative; use 0 for none")
	}
	return nil
}

// dispatchers returns every EVD that can hold an event of the endpoint, once.
func (s *setup) dispatchers() []spi.Dispatcher {
	all := make([]spi.Dispatcher, 0, 4)
	for _, d := range []spi.Dispatcher{s.recvEVD, s.requestEVD, s.connectionEVD, s.zone.Adapter.Async} {
		if d != nil && !slices.Contains(all, d) {
			all = append(all, d)
		}
	}
	return all
}

// queues returns the settings of the two work queues.
func (s *setup) queues() workq.Config {
	config := workq.Config{
		Zone: s.zone,
		Requests: workq.QueueConfig{
			EVD: cmp.Or(s.requestEVD, s.recvEVD, s.connectionEVD), Borrowed: s.requestEVD == nil,
			Depth: s.MaxRequests, MaxSegments: s.MaxRequestSegments,
		},
		Receives: workq.QueueConfig{
			EVD: cmp.Or(s.recvEVD, s.requestEVD, s.connectionEVD), Borrowed: s.recvEVD == nil,
			Depth: s.MaxRecvs, MaxSegments: s.MaxRecvSegments,
		},
	}
	if s.SRQ != nil {
		config.Shared = &s.SRQ.inner
	}
	return config
}
