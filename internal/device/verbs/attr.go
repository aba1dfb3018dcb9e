//go:build linux && cgo

package verbs

// #include "library.h"
import "C"

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"path/filepath"
	"syscall"

	"github.com/udapl/udapl/internal/device"
)

// The private data that the kernel's CM carries. iWARP's length passes through
// one byte, and includes the four that negotiate read depths.
const (
	maxConnectData = 56
	maxAcceptData  = 196
	maxRejectData  = 148
	maxIWARPData   = math.MaxUint8 - 4
)

// maxMessage is the largest that InfiniBand allows.
const maxMessage = 1 << 31

// openPort is one port, seen through a verbs context of our own, which gives us
// its asynchronous events.
type openPort struct {
	Port
	context *C.struct_ibv_context
	driver  *driver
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
	p.context, p.limits, p.driver = context, limits, driverOf(context)
	if p.driver.mayLackRC && p.refusesRC() {
		C.ibv_close_device(context)
		return nil, errNoRC(p.Device)
	}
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
	depth := (int(l.max_cqe) - spareCompletions - p.driver.spareSends) / 2
	attr := device.Attr{
		Name:      p.Device,
		Vendor:    fmt.Sprintf("0x%06x", uint32(l.vendor_id)),
		Hardware:  uint32(l.hw_ver),
		Firmware:  C.GoString(&l.fw_ver[0]),
		Transport: p.Transport,
		Driver:    p.driver.name,
		Library:   libraryVersion(),
		Habits:    p.driver.habits(),
		Vectors:   int(p.context.num_comp_vectors),
		Addr:      p.Addr,
		Caps:      p.caps(),
		MTU:       128 << p.link.active_mtu, // IBV_MTU_256 is 1

		MaxQP:      int(l.max_qp),
		MaxQPDepth: min(int(l.max_qp_wr)-p.driver.spareSends, depth),
		MaxSGE:     int(l.max_sge),
		MaxReadSGE: int(min(l.max_sge, max(l.max_sge_rd, 1))),
		// librdmacm cuts these two to a byte, and refuses more than is left.
		MaxReadsIn:  int(uint8(l.max_qp_rd_atom)),
		MaxReadsOut: int(uint8(l.max_qp_init_rd_atom)),
		MaxCQ:       int(l.max_cq),
		MaxPD:       int(l.max_pd),
		MaxMR:       int(l.max_mr),
		MaxSRQ:      int(l.max_srq),
		MaxSRQDepth: min(int(l.max_srq_wr), depth),
		MaxSRQSGE:   int(l.max_srq_sge),
		MaxMRSize:   uint64(l.max_mr_size),
		// Here and for windows, a limit of 0 means that the driver reports none.
		MaxMessage: cmp.Or(uint32(p.link.max_msg_sz), maxMessage),

		MaxConnectData: maxConnectData,
		MaxAcceptData:  maxAcceptData,
		MaxRejectData:  maxRejectData,
	}
	if attr.Caps&(device.CapWindowType1|device.CapWindowType2) != 0 {
		attr.MaxWindow = cmp.Or(int(l.max_mw), attr.MaxMR) // They share a table of keys.
	}
	if p.driver.maxSendDepth != nil {
		attr.MaxQPDepth = min(attr.MaxQPDepth, p.driver.maxSendDepth(1))
	}
	attr.NUMANode, attr.HasNUMANode = numaNode(filepath.Join(devicesFolder, p.Device))
	if p.Transport == device.IWARP {
		attr.MaxConnectData, attr.MaxAcceptData, attr.MaxRejectData = maxIWARPData, maxIWARPData, maxIWARPData
	}
	return attr
}

func (p *openPort) caps() device.Caps {
	caps := p.driver.caps
	add := func(c device.Caps, present bool) {
		if present {
			caps |= c
		}
	}
	flags := p.limits.device_cap_flags
	iwarp := p.Transport == device.IWARP
	add(device.CapImmediate|device.CapTimewait|device.CapSilentFaults|device.CapLateAnswer, !iwarp)
	add(device.CapReadNeedsRemoteWrite, iwarp)
	add(device.CapOnDemand, bool(C.udapl_pages_on_demand(p.context)))
	add(device.CapAtomics, p.limits.atomic_cap != C.IBV_ATOMIC_NONE)
	add(device.CapSRQResize, flags&C.IBV_DEVICE_SRQ_RESIZE != 0)
	add(device.CapWindowType1, flags&C.IBV_DEVICE_MEM_WINDOW != 0 && p.makesWindows(device.WindowType1))
	// Type 2A would not let a queue pair be destroyed before its windows.
	add(device.CapWindowType2, flags&C.IBV_DEVICE_MEM_WINDOW_TYPE_2B != 0 && p.makesWindows(device.WindowType2))
	if !C.udapl_has_reg_mr_iova2() {
		caps &^= device.CapRelaxedOrdering
	}
	return caps &^ p.driver.lacks
}

// refusesRC tries to make the smallest reliable connected queue pair. A lack of
// resources is no refusal.
func (p *openPort) refusesRC() bool {
	pd := C.ibv_alloc_pd(p.context)
	if pd == nil {
		return false
	}
	defer C.ibv_dealloc_pd(pd)
	cq := C.ibv_create_cq(p.context, minCQSize, nil, nil, 0)
	if cq == nil {
		return false
	}
	defer C.ibv_destroy_cq(cq)
	attr := C.struct_ibv_qp_init_attr{
		send_cq: cq, recv_cq: cq, qp_type: C.IBV_QPT_RC,
		cap: C.struct_ibv_qp_cap{max_send_wr: 1, max_recv_wr: 1, max_send_sge: 1, max_recv_sge: 1},
	}
	qp, errno := C.ibv_create_qp(pd, &attr) //nolint:gocritic // It sees cgo's rewriting.
	if qp == nil {
		return errors.Is(errno, errors.ErrUnsupported) || errors.Is(errno, syscall.EINVAL)
	}
	C.ibv_destroy_qp(qp)
	return false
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
