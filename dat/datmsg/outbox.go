package datmsg

import (
	"context"
	"slices"
	"time"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/dat/internal/chore"
	"github.com/udapl/udapl/dat/internal/engine"
	"github.com/udapl/udapl/dat/internal/pages"
	"github.com/udapl/udapl/ia"
)

const (
	// maxOffers is how many long messages may wait to be fetched. A second is added only
	// if they then have no more than maxOfferedBytes together.
	maxOffers, maxOfferedBytes = 4, 4 << 20
	// regionStep rounds a region's size up, so that it serves similar messages too.
	regionStep = 64 << 10
	// idleInterval is how long an unused region is kept: once to twice this.
	idleInterval = 250 * time.Millisecond
)

// outbox holds copies of long messages until the peer has fetched them. Each lies in
// a region of fresh memory that only ever serves this connection, since the peer has
// its key.
type outbox struct {
	offered       [maxOffers]*ia.LMR // by the number of the message
	sent, fetched uint32
	// count and bytes cover the offers, and those that a Send is preparing.
	count, bytes int

	idle     []*ia.LMR
	trimming chore.Chore
	used     bool // since the last trim
}

// offer sends a long message.
func (s *session) offer(ctx context.Context, message []byte) error {
	o := &s.outbox
	size := (len(message) + regionStep - 1) / regionStep * regionStep
	hasRoom := func() bool { return o.count == 0 || o.count < maxOffers && o.bytes+size <= maxOfferedBytes }
	if err := s.awaitSending(ctx, hasRoom); err != nil {
		return err
	}
	region, err := s.fillRegion(ctx, message, size)
	if err != nil {
		return err
	}
	if err := s.sendFrame(ctx, head(region.Remote().Slice(0, len(message))), nil); err != nil {
		s.setAside(region)
		return err
	}
	o.offered[o.sent%maxOffers] = region
	o.sent++
	return nil
}

// fillRegion returns a region that holds message. It lets go of the lock meanwhile.
func (s *session) fillRegion(ctx context.Context, message []byte, size int) (region *ia.LMR, err error) {
	o := &s.outbox
	region = o.takeIdle(size)
	if region != nil {
		size = len(region.Bytes())
	}
	o.count, o.bytes, o.used = o.count+1, o.bytes+size, true
	s.conn.Unlock()
	if region == nil {
		region, err = s.conn.Engine.Map(ctx, s.conn.Engine.Zone, size, dat.RemoteRead)
	}
	if err == nil {
		copy(region.Bytes(), message)
	}
	s.conn.Lock()
	if err != nil {
		s.giveUpRoom(size)
	}
	return region, err
}

// takeIdle returns a region of about this size. If there is none, the traffic has
// changed, and the oldest makes way for a new one.
func (o *outbox) takeIdle(size int) *ia.LMR {
	for i, region := range slices.Backward(o.idle) {
		if length := len(region.Bytes()); length >= size && length/4 <= size {
			o.idle = slices.Delete(o.idle, i, i+1)
			return region
		}
	}
	if len(o.idle) > 0 {
		freeRegion(o.idle[0])
		o.idle = slices.Delete(o.idle, 0, 1)
	}
	return nil
}

func (s *session) giveUpRoom(size int) {
	s.outbox.count--
	s.outbox.bytes -= size
	s.conn.Wake(&s.conn.Writable)
}

// retireFetched takes back the regions that the peer has finished with.
func (s *session) retireFetched() error {
	o := &s.outbox
	if s.PeerFetched()-o.fetched > o.sent-o.fetched {
		return engine.ProtocolError("the peer claims to have fetched %d messages of %d", s.PeerFetched(), o.sent)
	}
	for ; o.fetched != s.PeerFetched(); o.fetched++ {
		slot := &o.offered[o.fetched%maxOffers]
		s.setAside(*slot)
		*slot = nil
	}
	return nil
}

// setAside keeps a region for the next long message.
func (s *session) setAside(region *ia.LMR) {
	o := &s.outbox
	s.giveUpRoom(len(region.Bytes()))
	if s.conn.Err != nil {
		freeRegion(region)
		return
	}
	o.idle = append(o.idle, region)
	o.trimming.Schedule()
}

func (o *outbox) trim() {
	if !o.used {
		o.freeIdle()
	}
	o.used = false
	if len(o.idle) > 0 {
		o.trimming.Schedule()
	}
}

func (o *outbox) freeIdle() {
	for _, region := range o.idle {
		freeRegion(region)
	}
	o.idle = nil
}

func (o *outbox) end() {
	for _, region := range o.offered {
		if region != nil {
			freeRegion(region)
		}
	}
	o.offered = [maxOffers]*ia.LMR{}
	o.freeIdle()
	o.trimming.Stop()
}

// freeRegion fails to close a region only if its adapter has closed it already.
func freeRegion(region *ia.LMR) {
	region.Close()
	pages.Unmap(region.Bytes())
}
