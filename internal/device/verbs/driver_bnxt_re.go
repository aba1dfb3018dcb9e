//go:build linux && cgo

package verbs

import "github.com/udapl/udapl/internal/device"

// bnxtRE drives Broadcom NetXtreme, on RoCE. Its library spins for up to 2 s to resize a
// CQ, and frees the live one if that fails; no driver's is resized for a queue pair. The
// kernel claims windows that the library lacks, which the trial at open finds.
var bnxtRE = driver{
	name: "bnxt_re",
	caps: device.CapRelaxedOrdering,
	// Past this, creation fails without EINVAL (providers/bnxt_re/verbs.c).
	maxInline: 96,
}
