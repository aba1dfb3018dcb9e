package ep

import (
	"fmt"
	"slices"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/internal/eventq"
)

// watermarks limit the messages of one connection that wait in the EVD.
type watermarks struct {
	set        bool
	soft, hard int // soft is cleared once it has been reported
	unclaimed  []eventq.Serial
}

// markWater puts the endpoint's watermarks into effect on a live connection. It
// needs the endpoint's lock.
func (q *recvQueue) markWater() {
	soft, hard := q.setup.SoftWatermark, q.setup.HardWatermark
	was, set := q.water.set, soft > 0 || hard > 0
	if !was && !set {
		return
	}
	q.ep.watermarked = q.ep.watermarked || soft > 0
	q.home.Update(func(out *eventq.Queue) {
		q.water = watermarks{set: set, soft: soft, hard: hard, unclaimed: out.Find(q.isMessage)}
		q.checkWater(out)
	})
	// Messages must be counted while the application is not looking.
	switch {
	case set && !was:
		q.home.Demand(1)
	case was && !set:
		q.home.Demand(-1)
	}
}

func (q *recvQueue) checkWater(out *eventq.Queue) {
	w := &q.water
	claimed := 0
	for claimed < len(w.unclaimed) && out.Gone(w.unclaimed[claimed]) {
		claimed++
	}
	w.unclaimed = slices.Delete(w.unclaimed, 0, claimed)
	level := len(w.unclaimed)
	if w.soft > 0 && level > w.soft {
		w.soft = 0
		out.Async = append(out.Async, dat.Event{Number: dat.AsyncHighWatermark, EP: q.ep})
	}
	if w.hard > 0 && level > w.hard {
		q.link.fail(fmt.Errorf("%d messages are waiting in the EVD, above the hard watermark of %d", level, w.hard))
	}
}
