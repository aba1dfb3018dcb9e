//go:build linux && cgo

package verbs

// #include "library.h"
import "C"

import (
	"errors"
	"fmt"
	"runtime"
	"sync"
	"syscall"
	"unsafe"

	"github.com/udapl/udapl/internal/device"
)

// pd implements [device.PD].
type pd struct {
	refs
	adapter *adapter
	raw     *C.struct_ibv_pd
}

func (a *adapter) AllocPD() (device.PD, error) {
	raw, errno := C.ibv_alloc_pd(a.context)
	if raw == nil {
		return nil, notCreated("ibv_alloc_pd", errno)
	}
	a.hold()
	return &pd{adapter: a, raw: raw}, nil
}

func (p *pd) Dealloc() error { return p.release() }

func (p *pd) release() error {
	if !p.drop() {
		return nil
	}
	return errors.Join(checkFreed("ibv_dealloc_pd", C.ibv_dealloc_pd(p.raw)), p.adapter.release())
}

// mr implements [device.MR].
type mr struct {
	raw        *C.struct_ibv_mr
	addr       uint64
	lkey, rkey device.Key
	buf        []byte
	pinner     runtime.Pinner
}

// stranded keeps the regions that could not be deregistered, which the device
// may still write to.
var stranded struct {
	sync.Mutex
	regions []*mr
}

// allowed takes from access the rights that the device would refuse because
// nothing could use them.
func (a *adapter) allowed(access device.Access) device.Access {
	if !a.attr.Caps.Has(device.CapAtomics) {
		access &^= device.AccessRemoteAtomic
	}
	if a.attr.MaxWindow == 0 {
		access &^= device.AccessBindWindow
	}
	return access
}

func (p *pd) Register(buf []byte, access device.Access) (device.MR, error) {
	if len(buf) == 0 {
		return nil, fmt.Errorf("cannot register no bytes: %w", syscall.EINVAL)
	}
	m := &mr{buf: buf}
	m.pinner.Pin(&buf[0])
	start := unsafe.Pointer(&buf[0])
	raw, errno := C.ibv_reg_mr(p.raw, start, C.size_t(len(buf)), C.int(p.adapter.allowed(access)))
	if raw == nil {
		m.pinner.Unpin()
		if errors.Is(errno, syscall.EFAULT) {
			errno = fmt.Errorf("the memory is not mapped, or is read-only and needs write access: %w", errno)
		}
		return nil, notCreated(fmt.Sprintf("ibv_reg_mr of %d bytes", len(buf)), errno)
	}
	m.raw, m.addr, m.lkey, m.rkey = raw, uint64(uintptr(start)), device.Key(raw.lkey), device.Key(raw.rkey)
	return m, nil
}

func (m *mr) Addr() uint64     { return m.addr }
func (m *mr) LKey() device.Key { return m.lkey }
func (m *mr) RKey() device.Key { return m.rkey }

func (m *mr) Deregister() error {
	if err := checkFreed("ibv_dereg_mr", C.ibv_dereg_mr(m.raw)); err != nil {
		stranded.Lock()
		defer stranded.Unlock()
		stranded.regions = append(stranded.regions, m)
		return err
	}
	m.pinner.Unpin()
	m.buf = nil
	return nil
}

// window implements [device.Window].
type window struct {
	adapter *adapter
	raw     *C.struct_ibv_mw
}

func (p *pd) AllocWindow(kind device.WindowType) (device.Window, error) {
	raw, err := allocRawWindow(p.raw, kind)
	if err != nil {
		return nil, err
	}
	return &window{p.adapter, raw}, nil
}

func allocRawWindow(domain *C.struct_ibv_pd, kind device.WindowType) (*C.struct_ibv_mw, error) {
	raw, errno := C.ibv_alloc_mw(domain, C.int(kind))
	if raw == nil {
		return nil, notCreated(fmt.Sprintf("ibv_alloc_mw of type %d", kind), errno)
	}
	return raw, nil
}

func (w *window) Dealloc() error {
	w.adapter.bindings.revoke(func(b *binding) bool { return b.window == w })
	return checkFreed("ibv_dealloc_mw", C.ibv_dealloc_mw(w.raw))
}
