//go:build linux && cgo

package verbs

// #include "library.h"
import "C"

import (
	"errors"
	"fmt"
	"math"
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
	adapter     *adapter
	raw         *C.struct_ibv_mr
	access      device.Access
	bindRefused bool // the memory is of a kind that takes no window
	addr        uint64
	lkey, rkey  device.Key
	buf         []byte
	pinner      runtime.Pinner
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

// MaxSendDepth implements [device.DepthLimiter].
func (p *pd) MaxSendDepth(sges int) int {
	a := p.adapter
	if a.driver.maxSendDepth == nil {
		return a.attr.MaxQPDepth
	}
	return min(a.attr.MaxQPDepth, a.driver.maxSendDepth(sges))
}

// checkAccess refuses the options that the device lacks. It would ignore relaxed ordering.
func (a *adapter) checkAccess(access device.Access) error {
	switch caps := a.attr.Caps; {
	case access&device.AccessOnDemand != 0 && !caps.Has(device.CapOnDemand):
		return fmt.Errorf("%s has no on-demand paging: %w", a.Device, errors.ErrUnsupported)
	case access&device.AccessRelaxedOrdering != 0 && !caps.Has(device.CapRelaxedOrdering):
		return fmt.Errorf("%s has no relaxed ordering: %w", a.Device, errors.ErrUnsupported)
	}
	return nil
}

func (p *pd) Register(buf []byte, access device.Access) (device.MR, error) {
	if len(buf) == 0 {
		return nil, fmt.Errorf("cannot register no bytes: %w", syscall.EINVAL)
	}
	if err := p.adapter.checkAccess(access); err != nil {
		return nil, err
	}
	m := &mr{adapter: p.adapter, buf: buf, addr: uint64(uintptr(unsafe.Pointer(&buf[0]))), access: p.adapter.allowed(access)}
	m.pinner.Pin(&buf[0])
	// The right to bind makes the kernel take the pages for writing. On demand, it would
	// find them read-only too late.
	mayBeReadOnly := m.access&(device.AccessBindWindow|device.AccessLocalWrite) == device.AccessBindWindow
	if mayBeReadOnly && access&device.AccessOnDemand != 0 {
		m.refuseBinds()
	}
	errno := m.register(p)
	if mayBeReadOnly && errors.Is(errno, syscall.EFAULT) {
		m.refuseBinds()
		errno = m.register(p)
	}
	if m.raw == nil {
		m.pinner.Unpin()
		if errors.Is(errno, syscall.EFAULT) {
			errno = fmt.Errorf("the memory is not mapped, or is read-only and needs write access: %w", errno)
		}
		return nil, notCreated(fmt.Sprintf("ibv_reg_mr of %d bytes", len(buf)), errno)
	}
	m.lkey, m.rkey = device.Key(m.raw.lkey), device.Key(m.raw.rkey)
	return m, nil
}

// BindRefusal implements [device.UnbindableMR].
func (m *mr) BindRefusal() error {
	if m.bindRefused {
		return fmt.Errorf("no window can be bound to a read-only mapping or a dma-buf: %w", syscall.EACCES)
	}
	return nil
}

func (m *mr) refuseBinds() {
	m.access &^= device.AccessBindWindow
	m.bindRefused = true
}

// register sets m.raw, or else may return an errno.
func (m *mr) register(p *pd) (errno error) {
	start, length := unsafe.Pointer(&m.buf[0]), C.size_t(len(m.buf))
	if m.access&device.AccessRelaxedOrdering != 0 {
		m.raw, errno = C.ibv_reg_mr_iova2(p.raw, start, length, C.uint64_t(m.addr), C.unsigned(m.access))
	} else {
		m.raw, errno = C.ibv_reg_mr(p.raw, start, length, C.int(m.access))
	}
	if m.raw != nil {
		return nil
	}
	return errno
}

// RegisterDMABuf implements [device.DMABufPD]. The region's address is its offset, since
// the two must lie alike within a page.
func (p *pd) RegisterDMABuf(fd int, offset uint64, length int, access device.Access) (device.MR, error) {
	a := p.adapter
	switch {
	case fd < 0 || fd > math.MaxInt32:
		return nil, fmt.Errorf("dma-buf descriptor %d: %w", fd, syscall.EBADF)
	case length <= 0:
		return nil, fmt.Errorf("cannot register no bytes: %w", syscall.EINVAL)
	case access&device.AccessOnDemand != 0:
		return nil, fmt.Errorf("a dma-buf cannot be paged on demand: %w", syscall.EINVAL)
	case !bool(C.udapl_has_reg_dmabuf_mr()):
		return nil, fmt.Errorf("rdma-core %s cannot register a dma-buf; install 34 or later: %w", a.attr.Library, errors.ErrUnsupported)
	}
	if err := a.checkAccess(access); err != nil {
		return nil, err
	}
	m := &mr{adapter: a, addr: offset, access: a.allowed(access)}
	m.refuseBinds() // The kernel allows none.
	raw, errno := C.ibv_reg_dmabuf_mr(p.raw, C.uint64_t(offset), C.size_t(length), C.uint64_t(offset), C.int(fd), C.int(m.access))
	if raw == nil {
		if errors.Is(errno, errors.ErrUnsupported) || errors.Is(errno, syscall.EPROTONOSUPPORT) {
			return nil, fmt.Errorf("the driver of %s cannot register a dma-buf: %w", a.Device, errors.ErrUnsupported)
		}
		return nil, notCreated(fmt.Sprintf("ibv_reg_dmabuf_mr of %d bytes", length), errno)
	}
	m.raw, m.lkey, m.rkey = raw, device.Key(raw.lkey), device.Key(raw.rkey)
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
	if hooks := m.adapter.hooks; hooks != nil {
		hooks.deregistered(m)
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
	if hooks := w.adapter.hooks; hooks != nil {
		hooks.deallocating(w)
	}
	return checkFreed("ibv_dealloc_mw", C.ibv_dealloc_mw(w.raw))
}
