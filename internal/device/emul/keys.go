package emul

import (
	"crypto/rand"
	"encoding/binary"
	"sync"
	"sync/atomic"

	"github.com/udapl/udapl/internal/device"
)

// useCount counts the users of some memory, so that revoking it can wait for them.
// A user stays for one copy or one system call that does not block, and waits
// for nothing meanwhile.
type useCount struct {
	state  atomic.Int32 // the users, and validBit
	unused chan struct{}
}

const validBit = 1 << 30

func (u *useCount) validate() {
	u.unused = make(chan struct{})
	u.state.Store(validBit)
}

func (u *useCount) valid() bool { return u.state.Load()&validBit != 0 }

func (u *useCount) enter() bool {
	for {
		state := u.state.Load()
		if state&validBit == 0 {
			return false
		}
		if u.state.CompareAndSwap(state, state+1) {
			return true
		}
	}
}

func (u *useCount) leave() {
	if u.state.Add(-1) == 0 {
		close(u.unused)
	}
}

// invalidate returns once there is no user.
func (u *useCount) invalidate() {
	users := u.state.And(^validBit) &^ validBit
	if users != 0 {
		<-u.unused
	}
}

// grant is what a key gives access to: a region, or one binding of a window.
// Only its useCount changes once it is in the key table.
type grant struct {
	useCount
	key          device.Key
	access       device.Access
	addr, length uint64
	pd           *domain
	region       *region
	window       *window // nil for a region's own grant
	only         *QP     // the queue pair that bound a type 2 window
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
	_, _ = rand.Read(b[:]) // It never fails.
	return binary.LittleEndian.Uint64(b[:])
}

// add gives g a key of 32 random bits.
func (t *keyTable) add(g *grant) {
	for {
		g.key = device.Key(random())
		if g.key == 0 {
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
	g.invalidate()
	t.grants.CompareAndDelete(g.key, g)
}

// keyCache remembers the last key used, which is nearly always the next too.
type keyCache struct{ last *grant }

// find returns key's grant, unless it has been revoked.
func (k *keyCache) find(pd *domain, key device.Key) *grant {
	if g := k.last; g != nil && g.key == key && g.valid() {
		return g
	}
	g := pd.dev.keys.find(key)
	if g == nil || !g.valid() {
		return nil
	}
	k.last = g
	return g
}
