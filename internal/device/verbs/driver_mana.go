//go:build linux && cgo

package verbs

import (
	"syscall"

	"github.com/udapl/udapl/internal/device"
)

// mana drives the Microsoft Azure Network Adapter, on RoCE. It leaves max_msg_sz at 0
// (hw/mana/main.c), which every driver may do.
var mana = driver{
	name: "mana",
	// Its first libraries, and some of its devices, have raw packet queue pairs only.
	mayLackRC: true,
	// See mana_arm_cq in providers/mana/cq.c.
	noSolicitedArming: true,
	// providers/mana/wr.c never looks at IBV_SEND_INLINE, cannot post a bind although
	// windows can be made, and refuses posts in the error state.
	noInline:   true,
	lacks:      device.CapWindowType1 | device.CapWindowType2,
	endedErrno: syscall.EINVAL,
}
