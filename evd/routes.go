package evd

import (
	"github.com/udapl/udapl/internal/device"
	"github.com/udapl/udapl/internal/eventq"
	"github.com/udapl/udapl/internal/spi"
	"github.com/udapl/udapl/internal/wrid"
)

// routes finds the work queue that a completion belongs to.
type routes struct {
	table  []route
	free   []wrid.Tag                // the next tag of each vacant entry
	shared map[device.QPNum]wrid.Tag // for receives from an SRQ
}

type route struct {
	tag  wrid.Tag
	sink spi.Sink
	qp   device.QPNum
}

const nextGeneration = wrid.Tag(1) << (wrid.QueueShift + wrid.QueueBits)

func index(tag wrid.Tag) int { return int(tag >> wrid.QueueShift & (1<<wrid.QueueBits - 1)) }

func (r *routes) add(sink spi.Sink, shared device.QP) wrid.Tag {
	tag := wrid.Tag(len(r.table)) << wrid.QueueShift
	if last := len(r.free) - 1; last >= 0 {
		tag, r.free = r.free[last], r.free[:last]
	} else {
		r.table = append(r.table, route{})
	}
	added := route{tag: tag, sink: sink}
	if shared != nil {
		if r.shared == nil {
			r.shared = make(map[device.QPNum]wrid.Tag)
		}
		added.qp = shared.Num()
		r.shared[added.qp] = tag
	}
	r.table[index(tag)] = added
	return tag
}

func (r *routes) remove(tag wrid.Tag) {
	removed := &r.table[index(tag)]
	// The queue pair is destroyed by now, and its number may be another's.
	if holder, ok := r.shared[removed.qp]; ok && holder == tag {
		delete(r.shared, removed.qp)
	}
	*removed = route{sink: discard{}} // a queue pair that is destroyed in the background may still flush
	r.free = append(r.free, (tag+nextGeneration)&^wrid.SharedTag)
}

func (r *routes) find(c *device.Completion) spi.Sink {
	tag, _ := wrid.Split(c.ID)
	if tag == wrid.SharedTag {
		var ok bool
		if tag, ok = r.shared[c.QP]; !ok {
			return discard{}
		}
	}
	if i := index(tag); i < len(r.table) && r.table[i].tag == tag {
		return r.table[i].sink
	}
	return discard{}
}

// discard is the sink of a completion whose queue has gone.
type discard struct{}

func (discard) Attached(*eventq.Queue) {}

func (discard) Retire([]device.Completion, *eventq.Queue) int { return 1 }
