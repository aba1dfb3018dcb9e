//go:build linux && cgo

package verbs

import "syscall"

// cxgb4 drives Chelsio T4 to T6, on iWARP. It reads the first SGE of a request that has
// none. The kernel claims windows that the library lacks, which the trial at open finds.
var cxgb4 = driver{
	name: "cxgb4",
	// See c4iw_post_send and c4iw_post_receive in providers/cxgb4/qp.c.
	endedErrno: syscall.EINVAL,
	// It waits up to 60 s for TCP to close (c4iw_destroy_qp in hw/cxgb4/qp.c). The queue
	// pair has left RDMA mode by then.
	destroyBlocks: true,
	// See c4iw_modify_qp in hw/cxgb4/qp.c.
	closingRefusesError: true,
	// See peer_abort_upcall and established_upcall in hw/cxgb4/cm.c.
	reportsResets: true,
	crossesDepths: true,
}
