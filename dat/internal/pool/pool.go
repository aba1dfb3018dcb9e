// Package pool lends buffers of a few sizes, from slabs that it maps and registers
// as they are needed and releases once they have lain unused for a moment.
package pool

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/dat/internal/chore"
	"github.com/udapl/udapl/dat/internal/pages"
	"github.com/udapl/udapl/ia"
)

// Class is a size of buffer.
type Class uint8

// The classes, by the payload that they hold.
const (
	Size256 Class = iota
	Size1K
	Size8K
	Size64K
	Size512K
	classCount
)

// Headroom is what each buffer has beyond its payload, for a header.
const Headroom = 32

// trimInterval is how long an empty slab is kept: once to twice this.
const trimInterval = 250 * time.Millisecond

var classes = [classCount]struct{ payload, perSlab int }{
	{256, 56}, {1 << 10, 31}, {8 << 10, 8}, {64 << 10, 4}, {512 << 10, 1},
}

// Payload returns how many bytes a buffer of the class holds beside its headroom.
func (c Class) Payload() int { return classes[c].payload }

// ClassFor returns the smallest class that holds size bytes, or else the largest.
func ClassFor(size int) Class {
	class := Size256
	for class < Size512K && class.Payload() < size {
		class++
	}
	return class
}

// Buffer is memory on loan. It holds whatever its last user left.
type Buffer struct {
	// Bytes has room for the headroom and the payload.
	Bytes []byte
	Class Class

	slab   *slab
	offset int
}

// Segment names the buffer's first length bytes, for a post.
func (b *Buffer) Segment(length int) dat.Segment { return b.slab.region.Segment(b.offset, length) }

// Free ends the loan. The device must have finished with the buffer.
func (b *Buffer) Free() { b.slab.pool.takeBack(b) }

type slab struct {
	pool   *Pool
	memory []byte
	region *ia.LMR // nil in a pool with no zone
	free   []*Buffer
	stale  bool // it was empty at the last trim, and has been ever since
}

func (s *slab) empty() bool { return len(s.free) == cap(s.free) }

// Pool is a source of buffers.
type Pool struct {
	zone       *ia.PZ
	privileges dat.Privileges

	mu        sync.Mutex
	slabs     map[*slab]Class
	available [classCount][]*slab // those with a free buffer; the last is used first
	trimming  chore.Chore
	closed    bool
	shortage  shortage
}

// New returns a pool whose memory is registered in zone, unless that is nil.
func New(zone *ia.PZ, privileges dat.Privileges) *Pool {
	p := &Pool{zone: zone, privileges: privileges}
	p.trimming = chore.New(&p.mu, trimInterval, p.trim)
	return p
}

// Get returns a buffer, or the reason that there is no memory for one.
func (p *Pool) Get(class Class) (*Buffer, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.get(class)
}

func (p *Pool) get(class Class) (*Buffer, error) {
	if len(p.available[class]) == 0 {
		if err := p.grow(class); err != nil {
			return nil, err
		}
	}
	slabs := p.available[class]
	s := slabs[len(slabs)-1]
	b := s.free[len(s.free)-1]
	s.free, s.stale = s.free[:len(s.free)-1], false
	if len(s.free) == 0 {
		p.available[class] = slices.Delete(slabs, len(slabs)-1, len(slabs))
	}
	return b, nil
}

func (p *Pool) grow(class Class) error {
	size, count := Headroom+class.Payload(), classes[class].perSlab
	memory, err := mapSlab(class, size*count)
	if err != nil {
		return err
	}
	s := &slab{pool: p, memory: memory, free: make([]*Buffer, count)}
	if p.zone != nil {
		s.region, err = p.zone.Register(memory, p.privileges)
		if err != nil {
			unmapSlab(class, memory)
			return err
		}
	}
	buffers := make([]Buffer, count)
	for i := range buffers {
		offset := i * size
		buffers[i] = Buffer{Bytes: memory[offset : offset+size : offset+size], Class: class, slab: s, offset: offset}
		s.free[count-1-i] = &buffers[i]
	}
	if p.slabs == nil {
		p.slabs = map[*slab]Class{}
	}
	p.slabs[s] = class
	p.available[class] = append(p.available[class], s)
	return nil
}

// recycled keeps the memory of one slab of each small class, unregistered. A program
// with one brief connection at a time makes a pool for each, and mapping would be much
// of its cost.
var recycled [Size1K + 1]atomic.Pointer[[]byte]

func mapSlab(class Class, size int) ([]byte, error) {
	if class <= Size1K {
		if memory := recycled[class].Swap(nil); memory != nil {
			return *memory, nil
		}
	}
	return pages.Map(size)
}

func unmapSlab(class Class, memory []byte) {
	if class > Size1K || !recycled[class].CompareAndSwap(nil, &memory) {
		pages.Unmap(memory)
	}
}

func (p *Pool) takeBack(b *Buffer) {
	p.mu.Lock()
	defer p.mu.Unlock()
	s := b.slab
	if len(s.free) == 0 {
		p.available[b.Class] = append(p.available[b.Class], s)
	}
	s.free = append(s.free, b)
	switch {
	case !s.empty():
	case p.closed || p.shortage.waiting():
		p.releaseEmpty()
		p.shortage.announceRelease()
	default:
		p.trimming.Schedule()
	}
}

// trim releases the slabs that have been empty since it last ran.
func (p *Pool) trim() {
	p.release(func(s *slab) bool {
		expired := s.stale
		s.stale = s.empty()
		if s.stale && !expired {
			p.trimming.Schedule()
		}
		return expired
	})
}

func (p *Pool) releaseEmpty() { p.release((*slab).empty) }

func (p *Pool) release(unwanted func(*slab) bool) {
	for class := range p.available {
		p.available[class] = slices.DeleteFunc(p.available[class], func(s *slab) bool {
			if !unwanted(s) {
				return false
			}
			s.deregister()
			unmapSlab(Class(class), s.memory)
			delete(p.slabs, s)
			return true
		})
	}
}

// deregister fails only if the region is closed already, as by its adapter.
func (s *slab) deregister() {
	if s.region != nil {
		_ = s.region.Close()
	}
}

// Close deregisters all of the pool. A buffer that is still on loan remains ordinary
// memory until it is freed.
func (p *Pool) Close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.closed = true
	p.trimming.Stop()
	p.releaseEmpty()
	for s := range p.slabs {
		s.deregister()
	}
}

// Size returns how many bytes the pool has mapped.
func (p *Pool) Size() (bytes int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for s := range p.slabs {
		bytes += len(s.memory)
	}
	return bytes
}
