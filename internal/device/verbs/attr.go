//go:build linux && cgo

package verbs

// #include "work.h"
import "C"

import (
	"fmt"
	"math"

	"github.com/udapl/udapl/internal/device"
)

// vendor is a device's IEEE vendor number, which unlike its name is fixed.
type vendor uint32

// The kernel's two software devices.
const (
	rxe vendor = 0xffffff
	siw vendor = 0x626d74
)

// driver is v as the data path knows it.
func (v vendor) driver() C.int {
	switch v {
	case rxe:
		return C.RXE_DRIVER
	case siw:
		return C.SIW_DRIVER
	}
	return C.OTHER_DRIVER
}

// The private data that the kernel's CM carries. iWARP's length passes through
// one byte, and includes the four that negotiate read depths.
const (
	maxConnectData = 56
	maxAcceptData  = 196
	maxRejectData  = 148
	maxIWARPData   = math.MaxUint8 - 4
)

// openPort is one port, seen through a verbs context of our own, which gives us
// its asynchronous events.
type openPort struct {
	Port
	context *C.struct_ibv_context
	vendor  vendor
	limits  C.struct_ibv_device_attr
	link    C.struct_ibv_port_attr
}

// openContext opens dev and reads its limits.
func openContext(dev *C.struct_ibv_device) (*openPort, error) {
	p := &openPort{Port: Port{Device: deviceName(dev)}}
	if err := checkPermission(verbsFile(C.GoString(&dev.dev_name[0]))); err != nil {
		return nil, err
	}
	context, errno := C.ibv_open_device(dev)
	if context == nil {
		return nil, fmt.Errorf("open RDMA device %s: %w", p.Device, notCreated("ibv_open_device", errno))
	}
	var limits C.struct_ibv_device_attr
	if err := check("ibv_query_device", C.ibv_query_device(context, &limits)); err != nil {
		C.ibv_close_device(context)
		return nil, fmt.Errorf("open RDMA device %s: %w", p.Device, err)
	}
	p.context, p.limits, p.vendor = context, limits, vendor(limits.vendor_id)
	return p, nil
}

// choose reads the state of a port, and says why it is unusable if it is.
func (p *openPort) choose(number int) error {
	p.Number = number
	var link C.struct_ibv_port_attr
	if err := check("ibv_query_port", C.ibv_query_port(p.context, C.uint8_t(number), &link)); err != nil {
		return fmt.Errorf("port %d of %s: %w", number, p.Device, err)
	}
	p.link = link
	switch {
	case p.context.device.transport_type == C.IBV_TRANSPORT_IWARP:
		p.Transport = device.IWARP
	case link.link_layer == C.IBV_LINK_LAYER_ETHERNET:
		p.Transport = device.RoCE
	default:
		p.Transport = device.InfiniBand
	}
	if link.state != C.IBV_PORT_ACTIVE {
		return errPortDown(p.Port)
	}
	return nil
}

func (p *openPort) closeContext() error {
	return checkFreed("ibv_close_device", C.ibv_close_device(p.context))
}

func (p *openPort) describe() device.Attr {
	l := &p.limits
	// Both queues of a queue pair must fit in one real CQ.
	depth := (int(l.max_cqe) - spareCompletions) / 2
	attr := device.Attr{
		Name:      p.Device,
		Vendor:    fmt.Sprintf("0x%06x", uint32(p.vendor)),
		Hardware:  uint32(l.hw_ver),
		Firmware:  C.GoString(&l.fw_ver[0]),
		Transport: p.Transport,
		Addr:      p.Addr,
		Caps:      p.caps(),

		MaxQP:       int(l.max_qp),
		MaxQPDepth:  min(int(l.max_qp_wr), depth),
		MaxSGE:      int(l.max_sge),
		MaxReadSGE:  int(min(l.max_sge, max(l.max_sge_rd, 1))),
		MaxReadsIn:  min(int(l.max_qp_rd_atom), math.MaxUint8),
		MaxReadsOut: min(int(l.max_qp_init_rd_atom), math.MaxUint8),
		MaxCQ:       int(l.max_cq),
		MaxPD:       int(l.max_pd),
		MaxMR:       int(l.max_mr),
		MaxSRQ:      int(l.max_srq),
		MaxSRQDepth: min(int(l.max_srq_wr), depth),
		MaxSRQSGE:   int(l.max_srq_sge),
		MaxMRSize:   uint64(l.max_mr_size),
		MaxMessage:  uint32(p.link.max_msg_sz),

		MaxConnectData: maxConnectData,
		MaxAcceptData:  maxAcceptData,
		MaxRejectData:  maxRejectData,
	}
	if attr.Caps&(device.CapWindowType1|device.CapWindowType2) != 0 {
		attr.MaxWindow = int(l.max_mw)
	}
	if p.Transport == device.IWARP {
		attr.MaxConnectData, attr.MaxAcceptData, attr.MaxRejectData = maxIWARPData, maxIWARPData, maxIWARPData
	}
	return attr
}

func (p *openPort) caps() device.Caps {
	var caps device.Caps
	add := func(c device.Caps, present bool) {
		if present {
			caps |= c
		}
	}
	flags := p.limits.device_cap_flags
	iwarp := p.Transport == device.IWARP
	add(device.CapImmediate|device.CapTimewait|device.CapSilentFaults|device.CapLateAnswer, !iwarp)
	add(device.CapReadNeedsRemoteWrite, iwarp && p.vendor != siw)
	add(device.CapOverlooksFirstFrames, p.vendor == siw)
	add(device.CapAtomics, p.limits.atomic_cap != C.IBV_ATOMIC_NONE)
	add(device.CapSRQResize, flags&C.IBV_DEVICE_SRQ_RESIZE != 0)
	add(device.CapWindowType1, flags&C.IBV_DEVICE_MEM_WINDOW != 0 && p.makesWindows(device.WindowType1))
	// Type 2A would not let a queue pair be destroyed before its windows.
	add(device.CapWindowType2, flags&C.IBV_DEVICE_MEM_WINDOW_TYPE_2B != 0 && p.makesWindows(device.WindowType2))
	return caps
}

// makesWindows tries, because the flags come from the kernel's driver and the
// one in user space may lack the feature.
func (p *openPort) makesWindows(kind device.WindowType) bool {
	pd := C.ibv_alloc_pd(p.context)
	if pd == nil {
		return false
	}
	defer C.ibv_dealloc_pd(pd)
	mw := C.ibv_alloc_mw(pd, C.int(kind))
	return mw != nil && C.ibv_dealloc_mw(mw) == 0
}
