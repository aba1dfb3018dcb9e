package dtest

import (
	"cmp"
	"slices"
)

const (
	defaultBurst = 1000
	// goDefaultSize keeps a run short, and within the usual locked-memory limit.
	goDefaultSize = 64 << 10

	cDefaultSize = 4 << 20
	cReads       = 4
	cPings       = 100
)

// plan is what one end does in a run.
type plan struct {
	terms
	goPeer bool
	// writes and peerWrites are each side's share of the write test. A C peer does
	// not tell its own, which is taken to be the same.
	writes, peerWrites int
	reads, pings       int
}

func goPlan(own, peer terms) (plan, error) {
	both, err := agree(own, peer)
	both.size, both.burst = both.sizeOr(goDefaultSize), cmp.Or(both.burst, defaultBurst)
	return plan{
		terms: both, goPeer: true,
		writes: cmp.Or(own.burst, both.burst), peerWrites: cmp.Or(peer.burst, both.burst),
		reads: max(both.burst, cReads), pings: max(both.burst, cPings),
	}, err
}

// cPlan trusts that the peer was given the same flags. C uses immediate data
// everywhere but on iWARP, whatever the adapter can do.
func cPlan(own terms, iWARP bool) plan {
	own.size, own.burst = own.sizeOr(cDefaultSize), cmp.Or(own.burst, defaultBurst)
	if iWARP {
		own.flags &^= flagImmediate
	}
	return plan{terms: own, writes: own.burst, peerWrites: own.burst, reads: cReads, pings: cPings}
}

func (t terms) sizeOr(byDefault int) int {
	if t.has(flagPingPong) && !t.has(flagCheckEach|flagAllSizes) {
		byDefault = 1
	}
	return cmp.Or(t.size, byDefault)
}

// sizes lists the sizes of a write ping-pong, in C's order. Its powers of two go
// on to the first that is not below -b.
func (p plan) sizes() []int {
	if !p.has(flagAllSizes) {
		return []int{p.size}
	}
	var sizes []int
	around := func(size int) {
		if size > 4 {
			sizes = append(sizes, size-1)
		}
		sizes = append(sizes, size)
		if size > 1 && size < p.size {
			sizes = append(sizes, size+1)
		}
	}
	if p.step > 0 {
		for i := 1; i <= p.size/p.step; i++ {
			around(i * p.step)
		}
		return sizes
	}
	for size := 1; ; size *= 2 {
		around(size)
		if size >= p.size {
			return sizes
		}
	}
}

// capacity is the most that one transfer moves.
func (p plan) capacity() int { return slices.Max(append(p.sizes(), p.size)) }
