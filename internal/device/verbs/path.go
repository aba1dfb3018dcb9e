//go:build linux && cgo

package verbs

// #include "library.h"
import "C"

import (
	"encoding/binary"
	"fmt"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/udapl/udapl/internal/device"
)

func overridesRoute(via device.Path) bool {
	via.QP, via.QKey = 0, 0
	return via != device.Path{}
}

// pathSearch finds the path that a redirect changes. An ID that has resolved its
// route takes no other, so a second ID, the scout, asks the subnet for the path
// to the redirect's GID, and the first is given the amended answer.
type pathSearch struct {
	scout   *id
	via     device.Path
	tos     uint8
	timeout time.Duration
}

// searchPath starts a search. The caller holds i.mu.
func (i *id) searchPath(via device.Path, tos uint8, timeout time.Duration) error {
	i.endSearch()
	raw, err := createRawID(i.adapter.channel)
	if err != nil {
		return err
	}
	scout := &id{adapter: i.adapter, raw: raw, scoutFor: i}
	i.adapter.hold()
	track(i.adapter, i.adapter.ids, raw, scout)
	i.search = &pathSearch{scout, via, tos, timeout}

	resolved := &i.raw.route.addr.addr.ibaddr
	src := C.struct_sockaddr_ib{sib_family: unix.AF_IB, sib_pkey: resolved.pkey, sib_addr: resolved.sgid}
	if via.PKey != 0 {
		src.sib_pkey = bigEndian16(via.PKey)
	}
	dst := src
	dst.sib_addr, dst.sib_sid, dst.sib_sid_mask = resolved.dgid, i.serviceID(), ^C.uint64_t(0)
	if via.GID != [16]byte{} {
		dst.sib_addr = via.GID
	}
	err = check("rdma_resolve_addr", C.rdma_resolve_addr(raw,
		(*C.struct_sockaddr)(unsafe.Pointer(&src)), (*C.struct_sockaddr)(unsafe.Pointer(&dst)), milliseconds(timeout)))
	if err != nil {
		i.endSearch()
	}
	return err
}

func (i *id) endSearch() {
	if i.search != nil {
		i.adapter.report(i.search.scout.Destroy())
		i.search = nil
	}
}

func (i *id) handleScout(scout *id, event device.Event) {
	i.mu.Lock()
	defer i.mu.Unlock()
	search := i.search
	if search == nil || search.scout != scout {
		return
	}
	err := event.Err
	switch event.Kind {
	case device.AddrResolved:
		scout.mu.Lock()
		err = scout.resolveRoute(search.tos, search.timeout)
		scout.mu.Unlock()
		if err == nil {
			return
		}
	case device.RouteResolved:
		err = i.setPath(scout.raw.route.path_rec, search.via)
	}
	i.endSearch()
	if err != nil {
		i.adapter.raise(device.Event{Kind: device.RouteError, ID: i, Err: err})
	}
}

// setPath gives the ID its route, which raises RouteResolved.
func (i *id) setPath(found *C.struct_ibv_sa_path_rec, via device.Path) error {
	if found == nil {
		return fmt.Errorf("the subnet has no path to the redirect's port: %w", syscall.EHOSTUNREACH)
	}
	const exactly = 2 << 6 // the selector of an MTU, a rate or a lifetime
	flowLabel, sl := uint32(bigEndian32(uint32(found.flow_label))), uint16(found.sl)
	if via.FlowLabel != 0 {
		flowLabel = via.FlowLabel
	}
	if via.SL != 0 {
		sl = uint16(via.SL)
	}
	data := C.struct_ibv_path_data{
		flags: C.IBV_PATH_FLAG_GMP | C.IBV_PATH_FLAG_PRIMARY | C.IBV_PATH_FLAG_BIDIRECTIONAL,
		path: C.struct_ibv_path_record{
			service_id:         i.serviceID(),
			dgid:               found.dgid,
			sgid:               found.sgid,
			dlid:               found.dlid,
			slid:               found.slid,
			flowlabel_hoplimit: bigEndian32(flowLabel&0xfffff<<8 | uint32(found.hop_limit)),
			tclass:             found.traffic_class,
			reversible_numpath: C.IBV_PATH_RECORD_REVERSIBLE | 1,
			pkey:               found.pkey,
			qosclass_sl:        bigEndian16(sl & 0xf),
			mtu:                exactly | found.mtu,
			rate:               exactly | found.rate,
			packetlifetime:     exactly | found.packet_life_time,
		},
	}
	if via.LID != 0 {
		data.path.dlid = bigEndian16(via.LID)
	}
	if via.PKey != 0 {
		data.path.pkey = bigEndian16(via.PKey)
	}
	if via.TrafficClass != 0 {
		data.path.tclass = C.uint8_t(via.TrafficClass)
	}
	return check("set RDMA_OPTION_IB_PATH",
		C.rdma_set_option(i.raw, C.RDMA_OPTION_IB, C.RDMA_OPTION_IB_PATH, unsafe.Pointer(&data), C.sizeof_struct_ibv_path_data)) //nolint:gocritic // It sees cgo's rewriting.
}

// serviceID is InfiniBand's name for the peer's port, big-endian.
func (i *id) serviceID() C.uint64_t {
	service := C.RDMA_PS_TCP<<16 | uint64(i.remote.Port())
	return C.uint64_t(binary.NativeEndian.Uint64(binary.BigEndian.AppendUint64(nil, service)))
}

// bigEndian16 and bigEndian32 convert to or from network order.
func bigEndian16(v uint16) C.uint16_t {
	return C.uint16_t(binary.NativeEndian.Uint16(binary.BigEndian.AppendUint16(nil, v)))
}

func bigEndian32(v uint32) C.uint32_t {
	return C.uint32_t(binary.NativeEndian.Uint32(binary.BigEndian.AppendUint32(nil, v)))
}
