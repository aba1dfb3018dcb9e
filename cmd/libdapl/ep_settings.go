//go:build linux && cgo

package main

// #include "provider.h"
import "C"

import (
	"cmp"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/ep"
	"github.com/udapl/udapl/evd"
	"github.com/udapl/udapl/ia"
)

// endpointSettings is what a program asked of an endpoint, in both forms.
type endpointSettings struct {
	given C.DAT_EP_PARAM // its handles and attributes

	zone                *ia.PZ
	config              ep.Config
	recvEVD, requestEVD *dispatcher // either may be nil
}

// defaultEndpointAttributes are for a program that gives none. They are the Go API's.
func (a *adapter) defaultEndpointAttributes() C.DAT_EP_ATTR {
	const depth, segments, reads = 64, 4, 16
	d := a.description
	return C.DAT_EP_ATTR{
		max_message_size:         segmentLength(d.MaxMessage),
		max_rdma_size:            segmentLength(d.MaxMessage),
		recv_completion_flags:    C.DAT_COMPLETION_EVD_THRESHOLD_FLAG,
		request_completion_flags: C.DAT_COMPLETION_EVD_THRESHOLD_FLAG,
		max_recv_dtos:            count(min(depth, d.MaxRecvs)),
		max_request_dtos:         count(min(depth, d.MaxRequests)),
		max_recv_iov:             count(min(segments, d.MaxRecvSegments)),
		max_request_iov:          count(min(segments, d.MaxRequestSegments)),
		max_rdma_read_iov:        count(min(segments, d.MaxReadSegments)),
		max_rdma_write_iov:       count(min(segments, d.MaxRequestSegments)),
		max_rdma_read_in:         count(min(reads, d.MaxReadsIn)),
		max_rdma_read_out:        count(min(reads, d.MaxReadsOut)),
		srq_soft_hw:              C.DAT_WATERMARK_INFINITE,
	}
}

// newSettings looks up the handles of param, any of which may be null. Argument is the
// one to blame for a bad attribute.
func (a *adapter) newSettings(param *C.DAT_EP_PARAM, argument C.DAT_RETURN_SUBTYPE) (*endpointSettings, C.DAT_RETURN) {
	z, srq := a.findZone(param.pz_handle), find[sharedQueue](param.srq_handle)
	connectionEVD := a.findDispatcher(param.connect_evd_handle, dat.StreamConnection)
	s := &endpointSettings{
		given:      *param,
		recvEVD:    a.findDispatcher(param.recv_evd_handle, dat.StreamDTO),
		requestEVD: a.findDispatcher(param.request_evd_handle, dat.StreamDTO),
	}
	attr := &param.ep_attr
	switch {
	case z == nil && param.pz_handle != 0:
		return nil, invalidHandle(C.DAT_INVALID_HANDLE_PZ)
	case connectionEVD == nil && param.connect_evd_handle != 0:
		return nil, invalidHandle(C.DAT_INVALID_HANDLE_EVD_CONN)
	case s.recvEVD == nil && param.recv_evd_handle != 0:
		return nil, invalidHandle(C.DAT_INVALID_HANDLE_EVD_RECV)
	case s.requestEVD == nil && param.request_evd_handle != 0:
		return nil, invalidHandle(C.DAT_INVALID_HANDLE_EVD_REQUEST)
	case srq == nil && param.srq_handle != 0:
		return nil, invalidHandle(C.DAT_INVALID_HANDLE_SRQ)
	case attr.service_type != C.DAT_SERVICE_TYPE_RC:
		return nil, refuse(dat.ErrModelNotSupported, C.DAT_NO_SUBTYPE, "only reliable connections are supported; use DAT_SERVICE_TYPE_RC")
	case uint64(max(attr.max_message_size, attr.max_rdma_size)) > max(a.description.MaxMessage, infiniBandMaxMessage):
		return nil, refuse(dat.ErrInvalidParameter, argument, "max_message_size or max_rdma_size is above the adapter's")
	}
	s.config = ep.Config{
		RecvEVD: s.recvEVD.goEVD(), RequestEVD: s.requestEVD.goEVD(), ConnectionEVD: connectionEVD.goEVD(),
		MaxRecvs: int(attr.max_recv_dtos), MaxRecvSegments: int(attr.max_recv_iov),
		MaxRequests: int(attr.max_request_dtos), MaxRequestSegments: int(attr.max_request_iov),
		MaxReadsIn: readDepth(attr.max_rdma_read_in), MaxReadsOut: readDepth(attr.max_rdma_read_out),
	}
	if srq != nil {
		s.config.SRQ, s.config.SoftWatermark = srq.SRQ, watermark(attr.srq_soft_hw)
	}
	if z != nil {
		s.zone = z.PZ
		return s, C.DAT_SUCCESS
	}
	var err error
	s.zone, err = a.placeholderZone()
	return s, result(err, C.DAT_INVALID_HANDLE_IA)
}

// infiniBandMaxMessage is a size that programs ask for without a query.
const infiniBandMaxMessage = 1 << 31

func (d *dispatcher) goEVD() *evd.EVD {
	if d == nil {
		return nil
	}
	return d.EVD
}

// readDepth keeps C's zero, which in Go means the default.
func readDepth(depth C.DAT_COUNT) int { return cmp.Or(int(depth), dat.None) }

const modifiableFields = C.DAT_EP_FIELD_PZ_HANDLE | C.DAT_EP_FIELD_RECV_EVD_HANDLE | C.DAT_EP_FIELD_REQUEST_EVD_HANDLE |
	C.DAT_EP_FIELD_CONNECT_EVD_HANDLE | C.DAT_EP_FIELD_SRQ_HANDLE | C.DAT_EP_FIELD_EP_ATTR_ALL

// applyChanges copies the fields that mask names.
func applyChanges(to, from *C.DAT_EP_PARAM, mask C.uint64_t) {
	copyIf(mask&C.DAT_EP_FIELD_PZ_HANDLE, &to.pz_handle, from.pz_handle)
	copyIf(mask&C.DAT_EP_FIELD_RECV_EVD_HANDLE, &to.recv_evd_handle, from.recv_evd_handle)
	copyIf(mask&C.DAT_EP_FIELD_REQUEST_EVD_HANDLE, &to.request_evd_handle, from.request_evd_handle)
	copyIf(mask&C.DAT_EP_FIELD_CONNECT_EVD_HANDLE, &to.connect_evd_handle, from.connect_evd_handle)
	copyIf(mask&C.DAT_EP_FIELD_SRQ_HANDLE, &to.srq_handle, from.srq_handle)

	attr, wanted := &to.ep_attr, &from.ep_attr
	copyIf(mask&C.DAT_EP_FIELD_EP_ATTR_SERVICE_TYPE, &attr.service_type, wanted.service_type)
	copyIf(mask&C.DAT_EP_FIELD_EP_ATTR_MAX_MESSAGE_SIZE, &attr.max_message_size, wanted.max_message_size)
	copyIf(mask&C.DAT_EP_FIELD_EP_ATTR_MAX_RDMA_SIZE, &attr.max_rdma_size, wanted.max_rdma_size)
	copyIf(mask&C.DAT_EP_FIELD_EP_ATTR_QOS, &attr.qos, wanted.qos)
	copyIf(mask&C.DAT_EP_FIELD_EP_ATTR_RECV_COMPLETION_FLAGS, &attr.recv_completion_flags, wanted.recv_completion_flags)
	copyIf(mask&C.DAT_EP_FIELD_EP_ATTR_REQUEST_COMPLETION_FLAGS, &attr.request_completion_flags, wanted.request_completion_flags)
	copyIf(mask&C.DAT_EP_FIELD_EP_ATTR_MAX_RECV_DTOS, &attr.max_recv_dtos, wanted.max_recv_dtos)
	copyIf(mask&C.DAT_EP_FIELD_EP_ATTR_MAX_REQUEST_DTOS, &attr.max_request_dtos, wanted.max_request_dtos)
	copyIf(mask&C.DAT_EP_FIELD_EP_ATTR_MAX_RECV_IOV, &attr.max_recv_iov, wanted.max_recv_iov)
	copyIf(mask&C.DAT_EP_FIELD_EP_ATTR_MAX_REQUEST_IOV, &attr.max_request_iov, wanted.max_request_iov)
	copyIf(mask&C.DAT_EP_FIELD_EP_ATTR_MAX_RDMA_READ_IN, &attr.max_rdma_read_in, wanted.max_rdma_read_in)
	copyIf(mask&C.DAT_EP_FIELD_EP_ATTR_MAX_RDMA_READ_OUT, &attr.max_rdma_read_out, wanted.max_rdma_read_out)
	copyIf(mask&C.DAT_EP_FIELD_EP_ATTR_SRQ_SOFT_HW, &attr.srq_soft_hw, wanted.srq_soft_hw)
}

func copyIf[T any](selected C.uint64_t, to *T, from T) {
	if selected != 0 {
		*to = from
	}
}
