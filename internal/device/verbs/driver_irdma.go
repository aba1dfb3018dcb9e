//go:build linux && cgo

package verbs

// irdma drives Intel's X722 and E800 series, on iWARP and RoCE.
//
// Its type 2 windows are used only where it claims type 2B. Without that, nothing says
// that a window dies with its queue pair, or that invalidating it twice does no harm.
var irdma = driver{
	name:    "irdma",
	aliases: []string{"i40iw"},
	// It waits up to 12 s for the peer's first frame (irdma_accept in hw/irdma/cm.c).
	acceptBlocks: true,
	// It waits until its TCP connection has let go (irdma_destroy_qp in hw/irdma/verbs.c).
	destroyBlocks: true,
	// It passes up its own inbound depth, and no other (irdma_send_cm_event).
	requestLacksDepths: true,
}
