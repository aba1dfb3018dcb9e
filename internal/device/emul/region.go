package emul

import (
	"unsafe"

	"github.com/udapl/udapl/internal/device"
)

// domain is a protection domain.
type domain struct{ dev *Device }

func (*domain) Dealloc() error { return nil }

// region is registered memory.
type region struct {
	grant
	buf    []byte // guarded by the useCount
	polled bool   // a program may spin on it
}

func (pd *domain) Register(buf []byte, access device.Access) (device.MR, error) {
	if len(buf) == 0 {
		return nil, Invalid("cannot register an empty buffer")
	}
	addr := uint64(uintptr(unsafe.Pointer(&buf[0])))
	if !pd.dev.realAddresses.Load() {
		// Peers see a random address, which keeps only the alignment of the real one.
		const pageSize, addressBits = 1 << 12, 1<<47 - 1
		addr = random()&addressBits&^(pageSize-1) + pageSize + addr%AtomicSize
	}
	r := &region{buf: buf, polled: pd.dev.memoryPolling.Load()}
	r.grant = grant{access: access, addr: addr, length: uint64(len(buf)), pd: pd, region: r}
	r.validate()
	pd.dev.keys.add(&r.grant)
	return r, nil
}

func (r *region) Addr() uint64     { return r.addr }
func (r *region) LKey() device.Key { return r.key }
func (r *region) RKey() device.Key { return r.key }

func (r *region) Deregister() error {
	r.pd.dev.keys.revoke(&r.grant)
	r.buf = nil // A key cache may keep r for long.
	return nil
}
