package workq

import (
	"fmt"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/internal/eventq"
)

// watermarks limit an endpoint's messages that wait in the EVD.
type watermarks struct {
	set        bool
	soft, hard int // soft is cleared once it has been reported
}

// SetWatermarks puts watermarks into effect, until the link closes. Zero is none.
func (q *Receives) SetWatermarks(soft, hard int) {
	was, set := q.watermarks.set, soft > 0 || hard > 0
	if !was && !set {
		return
	}
	q.EVD.Update(func(out *eventq.Queue) {
		q.watermarks = watermarks{set, soft, hard}
		q.checkWatermarks(out)
	})
	// Messages must be counted while the application is not looking.
	switch {
	case set && !was:
		q.EVD.Demand(1)
	case was && !set:
		q.EVD.Demand(-1)
	}
}

func (q *Receives) checkWatermarks(out *eventq.Queue) {
	w := &q.watermarks
	level := q.owner.Messages()
	if w.soft > 0 && level > w.soft {
		w.soft = 0
		out.Async = append(out.Async, dat.Event{Number: dat.AsyncHighWatermark, EP: q.pair.endpoint})
	}
	if w.hard > 0 && level > w.hard {
		q.link.noteFault(fmt.Errorf("%d messages are waiting in the EVD, above the hard watermark of %d", level, w.hard))
	}
}
