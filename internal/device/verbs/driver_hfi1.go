//go:build linux && cgo

package verbs

// hfi1 drives Omni-Path, whose verbs run in the kernel. It grants no inline data.
var hfi1 = driver{
	name:    "hfi1",
	aliases: []string{"hfi1verbs"},
	// See hfi1_post_send in providers/hfi1verbs/verbs.c.
	doorbellIsCommand: true,
}
