//go:build linux && cgo

package verbs

import "syscall"

// erdma drives Alibaba's elastic RDMA, on iWARP and RoCE. It takes the length of a read
// from the first SGE even if there is none, and reports no read depths in ESTABLISHED.
var erdma = driver{
	name: "erdma",
	// See erdma_post_send in providers/erdma/erdma_verbs.c.
	endedErrno: syscall.EIO,
	// A request reports the device's limits in their place (hw/erdma/erdma_cm.c).
	requestLacksDepths: true,
}
