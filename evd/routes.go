package evd

import (
	"github.com/udapl/udapl/internal/device"
	"github.com/udapl/udapl/internal/spi"
)

// routes finds the work queue that a completion belongs to.
type routes struct {
	table  []route
	free   []spi.Tag                // the next tag of each vacant entry
	shared map[device.QPNum]spi.Tag // for receives from an SRQ
}

type route struct {
	tag  spi.Tag
	sink spi.Sink
	qp   device.QPNum
}

const nextGeneration = spi.Tag(1) << (spi.QueueShift + spi.QueueBits)

func index(tag spi.Tag) int { return int(tag >> spi.QueueShift & (1<<spi.QueueBits - 1)) }

func (r *routes) add(sink spi.Sink, shared device.QP) spi.Tag {
	tag := spi.Tag(len(r.table)) << spi.QueueShift
	if last := len(r.free) - 1; last >= 0 {
		tag, r.free = r.free[last], r.free[:last]
	} else {
		r.table = append(r.table, route{})
	}
	added := route{tag: tag, sink: sink}
	if shared != nil {
		if r.shared == nil {
			r.shared = make(map[device.QPNum]spi.Tag)
		}
		added.qp = shared.Num()
		r.shared[added.qp] = tag
	}
	r.table[index(tag)] = added
	return tag
}

func (r *routes) remove(tag spi.Tag) {
	removed := &r.table[index(tag)]
	// The queue pair is destroyed by now, and its number may be another's.
	if holder, ok := r.shared[removed.qp]; ok && holder == tag {
		delete(r.shared, removed.qp)
	}
	*removed = route{}
	r.free = append(r.free, (tag+nextGeneration)&^spi.SharedTag)
}

// find returns nil for a completion whose queue has gone.
func (r *routes) find(c *device.Completion) spi.Sink {
	tag, _ := spi.Split(c.ID)
	if tag == spi.SharedTag {
		var ok bool
		if tag, ok = r.shared[c.QP]; !ok {
			return nil
		}
	}
	if i := index(tag); i < len(r.table) && r.table[i].tag == tag {
		return r.table[i].sink
	}
	return nil
}
