//go:build linux && cgo

package main

// #include "provider.h"
import "C"

import (
	"cmp"
	"fmt"
	"math"
	"net/netip"
	"strconv"
	"sync"
	"unsafe"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/evd"
	"github.com/udapl/udapl/ia"
)

// attributes adds to an adapter's what only C programs ask for.
type attributes struct {
	ia.Attributes
	mtu int
}

// embeddedMTU is reported for a device with no port. Reliable connections carry any size.
const embeddedMTU = 2048

// description is an adapter's attributes, with those that C gets by pointer. As in
// C uDAPL, they stay valid after the adapter is closed.
type description struct {
	ia.Attributes
	address C.uintptr_t
	named   []C.DAT_NAMED_ATTR
}

// descriptions keeps repeated opens from taking more memory.
var descriptions = struct {
	sync.Mutex
	of map[attributes]*description
}{of: make(map[attributes]*description)}

func describe(attr attributes) *description {
	descriptions.Lock()
	defer descriptions.Unlock()
	if known := descriptions.of[attr]; known != nil {
		return known
	}
	// Programs send this address to their peers, so it must be one that can be dialled.
	addr := attr.Addr
	if !addr.IsValid() || addr.IsUnspecified() {
		addr = netip.AddrFrom4([4]byte{127, 0, 0, 1})
	}
	d := &description{Attributes: attr.Attributes, address: C.uintptr_t(uintptr(C.CBytes(socketAddress(netip.AddrPortFrom(addr, 0)))))}
	pairs := namedAttributes(attr)
	d.named = unsafe.Slice((*C.DAT_NAMED_ATTR)(C.malloc(C.size_t(len(pairs))*C.sizeof_DAT_NAMED_ATTR)), len(pairs))
	for i, pair := range pairs {
		d.named[i] = C.DAT_NAMED_ATTR{name: C.CString(pair[0]), value: C.CString(pair[1])}
	}
	descriptions.of[attr] = d
	return d
}

func namedAttributes(attr attributes) [][2]string {
	word := map[bool]string{true: "TRUE", false: "FALSE"}
	return [][2]string{
		{"DAT_IB_PROVIDER_NAME", "udapl"},
		{"DAT_IB_DEVICE_NAME", attr.Device},
		{"DAT_IB_CONNECTIVITY_MODE", "DIRECT"},
		{"DAT_IB_RDMA_READ", word[attr.MaxReadsOut > 0]},
		// Programs size their messages by it, and expect their peers to get the same.
		{"DAT_IB_TRANSPORT_MTU", strconv.Itoa(cmp.Or(attr.mtu, embeddedMTU))},
		{"DAT_EXTENSION_INTERFACE", "TRUE"},
		{"DAT_IB_FETCH_AND_ADD", word[attr.Atomics]},
		{"DAT_IB_CMP_AND_SWAP", word[attr.Atomics]},
		{"DAT_IB_IMMED_DATA", word[attr.Immediate]},
		{"DAT_IB_UD", "FALSE"},
		{"DAT_COUNTERS", "TRUE"},
	}
}

//export udapl_ia_query
func udapl_ia_query(h C.DAT_HANDLE, async *C.DAT_HANDLE, iaMask C.uint64_t, iaAttr *C.DAT_IA_ATTR,
	providerMask C.uint64_t, providerAttr *C.DAT_PROVIDER_ATTR,
) (ret C.DAT_RETURN) {
	defer catchPanic(&ret)
	a := find[adapter](h)
	providerMask &= C.DAT_PROVIDER_FIELD_ALL
	switch {
	case a == nil:
		return invalidHandle(C.DAT_INVALID_HANDLE_IA)
	case iaMask&^C.DAT_IA_FIELD_ALL != 0:
		return invalidParameter(C.DAT_INVALID_ARG3)
	case iaMask != 0 && iaAttr == nil:
		return invalidParameter(C.DAT_INVALID_ARG4)
	case providerMask != 0 && providerAttr == nil:
		return invalidParameter(C.DAT_INVALID_ARG6)
	}
	setIfWanted(async, a.async.handle)
	if iaMask != 0 {
		a.description.fillAdapter(iaAttr)
	}
	if providerMask != 0 {
		a.description.fillProvider(providerAttr, &a.registration.info)
	}
	return C.DAT_SUCCESS
}

func count(n int) C.DAT_COUNT { return C.DAT_COUNT(min(n, math.MaxInt32)) }

func segmentLength(n uint64) C.uint32_t { return C.uint32_t(min(n, math.MaxUint32)) }

func (d *description) fillAdapter(to *C.DAT_IA_ATTR) {
	*to = C.DAT_IA_ATTR{
		hardware_version_major: C.uint32_t(d.HardwareVersion),
		ia_address_ptr:         d.address,

		max_eps:        count(d.MaxEPs),
		max_evds:       count(d.MaxEVDs),
		max_lmrs:       count(d.MaxLMRs),
		max_pzs:        count(d.MaxPZs),
		max_rmrs:       count(d.MaxRMRs),
		max_srqs:       count(d.MaxSRQs),
		max_ep_per_srq: count(d.MaxEPs),

		max_dto_per_ep:                      count(min(d.MaxRecvs, d.MaxRequests)),
		max_evd_qlen:                        evd.MaxLength,
		max_recv_per_srq:                    count(d.MaxSRQRecvs),
		max_iov_segments_per_dto:            count(min(d.MaxRecvSegments, d.MaxRequestSegments)),
		max_iov_segments_per_rdma_read:      count(d.MaxReadSegments),
		max_iov_segments_per_rdma_write:     count(d.MaxRequestSegments),
		max_rdma_read_in:                    count(d.MaxReadsIn),
		max_rdma_read_out:                   count(d.MaxReadsOut),
		max_rdma_read_per_ep_in:             count(d.MaxReadsIn),
		max_rdma_read_per_ep_out:            count(d.MaxReadsOut),
		max_rdma_read_per_ep_in_guaranteed:  C.DAT_TRUE,
		max_rdma_read_per_ep_out_guaranteed: C.DAT_TRUE,

		max_lmr_block_size:      segmentLength(d.MaxLMRSize),
		max_lmr_virtual_address: math.MaxUint64,
		max_rmr_target_address:  math.MaxUint64,
		max_message_size:        segmentLength(d.MaxMessage),
		max_rdma_size:           segmentLength(d.MaxMessage),

		extension_version: C.DAT_IB_EXTENSION_VERSION,
	}
	// Programs take this to mean that they may send immediate data.
	if d.Immediate {
		to.extension_supported = C.DAT_EXTENSION_IB
	}
	setName(&to.adapter_name, d.Device)
	setName(&to.vendor_name, d.Vendor)
	_, _ = fmt.Sscanf(d.Firmware, "%d.%d", &to.firmware_version_major, &to.firmware_version_minor) // other forms stay 0
}

// fillProvider repeats the entry's version and thread safety, by which libdat2 finds
// the entry again when the adapter is closed.
func (d *description) fillProvider(to *C.DAT_PROVIDER_ATTR, entry *C.DAT_PROVIDER_INFO) {
	*to = C.DAT_PROVIDER_ATTR{
		provider_name:          entry.ia_name,
		provider_version_major: 2,
		dapl_version_major:     entry.dapl_version_major,
		dapl_version_minor:     entry.dapl_version_minor,
		is_thread_safe:         entry.is_thread_safe,

		lmr_mem_types_supported:    C.DAT_MEM_TYPE_VIRTUAL | C.DAT_MEM_TYPE_LMR | C.DAT_MEM_TYPE_SHARED_VIRTUAL,
		completion_flags_supported: C.DAT_COMPLETION_FLAGS(postFlags),
		max_private_data_size:      count(min(d.MaxConnectData, d.MaxAcceptData)),
		ep_creator:                 C.DAT_PSP_CREATES_EP_IFASKED,
		optimal_buffer_alignment:   C.DAT_OPTIMAL_ALIGNMENT,

		srq_supported:                boolean(d.MaxSRQs > 0),
		srq_watermarks_supported:     count(min(d.MaxSRQs, 1)),
		srq_info_supported:           count(min(d.MaxSRQs, 1)),
		ep_recv_info_supported:       1,
		rdma_write_for_rdma_read_req: boolean(d.ReadNeedsRemoteWrite),
		rmr_scope_supported:          d.rmrScope(),

		num_provider_specific_attr: count(len(d.named)),
		provider_specific_attr:     C.uintptr_t(uintptr(unsafe.Pointer(&d.named[0]))),
	}
	for i := range to.evd_stream_merging_supported {
		for j := range to.evd_stream_merging_supported[i] {
			to.evd_stream_merging_supported[i][j] = C.DAT_TRUE
		}
	}
}

func (d *description) rmrScope() C.uint32_t {
	switch {
	case d.ScopeEP && d.ScopePZ:
		return C.DAT_RMR_SCOPE_ANY
	case d.ScopePZ:
		return C.uint32_t(dat.ScopePZ)
	}
	return C.uint32_t(dat.ScopeEP)
}
