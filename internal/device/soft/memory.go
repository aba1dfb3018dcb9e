package soft

import (
	"crypto/rand"
	"encoding/binary"
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/udapl/udapl/internal/device"
	"github.com/udapl/udapl/internal/device/soft/wire"
)

// gate counts the users of some memory, so that revoking it can wait for them.
// A user stays for one copy or one system call that does not block, and waits
// for nothing meanwhile.
type gate struct {
	state atomic.Int32 // the users, and gateOpen
	empty chan struct{}
}

const gateOpen = 1 << 30

func (g *gate) open() {
	g.empty = make(chan struct{})
	g.state.Store(gateOpen)
}

func (g *gate) isOpen() bool { return g.state.Load()&gateOpen != 0 }

func (g *gate) enter() bool {
	for {
		state := g.state.Load()
		if state&gateOpen == 0 {
			return false
		}
		if g.state.CompareAndSwap(state, state+1) {
			return true
		}
	}
}

func (g *gate) leave() {
	if g.state.Add(-1) == 0 {
		close(g.empty)
	}
}

// shut returns once nobody is inside.
func (g *gate) shut() {
	if g.state.And(^gateOpen)&^gateOpen != 0 {
		<-g.empty
	}
}

// grant is what a key gives access to: a region, or one binding of a window.
// Only its gate changes once it is in the key table.
type grant struct {
	gate
	key          device.Key
	access       device.Access
	addr, length uint64
	pd           *domain
	region       *region
	window       *window      // nil for a region's own grant
	only         device.QPNum // the queue pair that bound a type 2 window
}

// covers reports whether g holds n bytes at addr.
func (g *grant) covers(addr, n uint64) bool {
	return addr >= g.addr && n <= g.length && addr-g.addr <= g.length-n
}

// hold returns n covered bytes, which stay valid until release, or nil if g
// has been revoked.
func (g *grant) hold(addr uint64, n int) []byte {
	if !g.enter() {
		return nil
	}
	if g.window != nil && !g.region.enter() {
		g.leave()
		return nil
	}
	return g.region.buf[addr-g.region.addr:][:n:n]
}

func (g *grant) release() {
	if g.window != nil {
		g.region.leave()
	}
	g.leave()
}

// keyTable finds grants without a lock.
type keyTable struct{ grants sync.Map }

func random() uint64 {
	var b [8]byte
	_, _ = rand.Read(b[:]) // it never fails
	return binary.LittleEndian.Uint64(b[:])
}

// add gives g a key of 32 random bits.
func (t *keyTable) add(g *grant) {
	for {
		if g.key = device.Key(random()); g.key == 0 {
			continue
		}
		if _, taken := t.grants.LoadOrStore(g.key, g); !taken {
			return
		}
	}
}

func (t *keyTable) find(key device.Key) *grant {
	found, _ := t.grants.Load(key)
	g, _ := found.(*grant)
	return g
}

// revoke ends g and frees its key.
func (t *keyTable) revoke(g *grant) {
	g.shut()
	t.grants.CompareAndDelete(g.key, g)
}

// keyCache remembers the last key used, which is nearly always the next too.
type keyCache struct{ last *grant }

// find returns key's grant, unless it has been revoked.
func (k *keyCache) find(pd *domain, key device.Key) *grant {
	if g := k.last; g != nil && g.key == key && g.isOpen() {
		return g
	}
	g := pd.dev.keys.find(key)
	if g == nil || !g.isOpen() {
		return nil
	}
	k.last = g
	return g
}

// remote checks a peer's access to n bytes.
func (k *keyCache) remote(q *queuePair, key device.Key, addr, n uint64, need device.Access) (*grant, wire.Code) {
	g := k.find(q.pd, key)
	switch {
	case g == nil:
		return nil, wire.InvalidSTag
	case g.pd != q.pd || g.only != 0 && g.only != q.num:
		return nil, wire.ForeignSTag
	case g.access&need == 0:
		return nil, wire.AccessDenied
	case addr+n < addr:
		return nil, wire.OffsetWraps
	case !g.covers(addr, n):
		return nil, wire.OutOfBounds
	}
	return g, wire.OK
}

// local holds the bytes at offset in a work request's buffer, up to limit or the
// end of their SGE. It returns nil if the SGE does not give that access.
func (k *keyCache) local(pd *domain, sges []device.SGE, offset, limit int, need device.Access) ([]byte, *grant) {
	for offset >= int(sges[0].Length) {
		offset, sges = offset-int(sges[0].Length), sges[1:]
	}
	sge := sges[0]
	g := k.find(pd, sge.LKey)
	if g == nil || g.window != nil || g.pd != pd || g.access&need != need || !g.covers(sge.Addr, uint64(sge.Length)) {
		return nil, nil
	}
	return g.hold(sge.Addr+uint64(offset), min(limit, int(sge.Length)-offset)), g
}

// domain is a protection domain.
type domain struct{ dev *adapter }

func (*domain) Dealloc() error { return nil }

// region is registered memory.
type region struct {
	grant
	buf []byte // guarded by the gate
}

// atomicSize is the size and the alignment of an atomic operation's target.
const atomicSize = 8

func (pd *domain) Register(buf []byte, access device.Access) (device.MR, error) {
	if len(buf) == 0 {
		return nil, invalid("cannot register an empty buffer")
	}
	// Peers see a random address, which keeps only the alignment of the real one.
	const pageSize, addressBits = 1 << 12, 1<<47 - 1
	misalignment := uint64(uintptr(unsafe.Pointer(&buf[0])) % atomicSize)
	addr := random()&addressBits&^(pageSize-1) + pageSize + misalignment

	r := &region{buf: buf}
	r.grant = grant{access: access, addr: addr, length: uint64(len(buf)), pd: pd, region: r}
	r.open()
	pd.dev.keys.add(&r.grant)
	return r, nil
}

func (r *region) Addr() uint64     { return r.addr }
func (r *region) LKey() device.Key { return r.key }
func (r *region) RKey() device.Key { return r.key }

func (r *region) Deregister() error {
	r.pd.dev.keys.revoke(&r.grant)
	r.buf = nil // a key cache may keep r for long
	return nil
}

// applyAtomic performs request on eight aligned bytes, and returns what they held.
func applyAtomic(target []byte, request wire.AtomicRequest) uint64 {
	word := (*uint64)(unsafe.Pointer(&target[0]))
	for {
		if old := atomic.LoadUint64(word); atomic.CompareAndSwapUint64(word, old, request.Apply(old)) {
			return old
		}
	}
}
