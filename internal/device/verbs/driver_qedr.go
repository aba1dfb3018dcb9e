//go:build linux && cgo

package verbs

// qedr drives Marvell FastLinQ, on iWARP and RoCE.
var qedr = driver{
	name: "qedr",
	// hw/qedr/main.c has no such event.
	noLastWQE: true,
	// On iWARP it waits for the disconnect (qedr_destroy_qp in hw/qedr/verbs.c).
	destroyBlocks: true,
}
