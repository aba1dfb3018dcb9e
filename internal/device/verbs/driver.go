//go:build linux && cgo

package verbs

// #include "work.h"
import "C"

import (
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/udapl/udapl/internal/device"
)

// driver is all that this package knows of one driver: how its library and its kernel
// module depart from what the verbs manuals lead one to expect. The zero value has no
// such habit. docs/drivers.md says how to add one.
type driver struct {
	name string
	// aliases are the other names of its library, between "lib" and the version.
	aliases []string

	// mayLackRC: it may have no reliable connections, which only a trial shows.
	mayLackRC bool
	// holdsUpRemoval: a device cannot be removed while any process has it open.
	holdsUpRemoval bool
	// caps and lacks correct what follows from the transport and the device's flags.
	caps, lacks device.Caps
	// maxInline is the most that it inlines, where asking for more is not cleanly refused.
	maxInline int
	// noInline: it grants inline data, and then does not copy it.
	noInline bool
	// maxSendDepth is set where a request with more SGEs takes more of the send queue.
	maxSendDepth func(sges int) int
	// maxRetries is set where the greatest retry count means for ever.
	maxRetries uint8

	// noSolicitedArming: a CQ cannot be armed for solicited messages alone.
	noSolicitedArming bool
	// noLastWQE: no event says that a stopped queue pair has let go of its SRQ.
	noLastWQE bool
	// endedErrno is how it refuses a post once the connection has ended.
	endedErrno syscall.Errno
	// emptyNeedsSGE: a request of no bytes must have one SGE.
	emptyNeedsSGE bool
	// doorbellIsCommand: a post writes a command to the kernel.
	doorbellIsCommand bool
	// doorbellHidesRefusal: a batch that was refused part way reports success.
	doorbellHidesRefusal bool
	// kernelInvalidateFlag: a completion has the kernel's flag for an invalidation.
	kernelInvalidateFlag bool
	// markReceives has a poll tell the driver's hooks which completions are receives.
	markReceives bool

	// acceptBlocks: rdma_accept waits for the peer.
	acceptBlocks bool
	// destroyBlocks: ibv_destroy_qp waits for the peer.
	destroyBlocks bool
	// closingRefusesError: a queue pair that is closing refuses the error state.
	closingRefusesError bool
	// reportsResets: DISCONNECTED has the status ECONNRESET if TCP was reset.
	reportsResets bool
	// requestLacksDepths: an iWARP request does not pass up the peer's read depths.
	requestLacksDepths bool
	// crossesDepths: it exchanges the read depths of an iWARP ESTABLISHED, which undoes
	// the exchange that the kernel's CM then makes.
	crossesDepths bool
	// reportsZeroDepths: read depths of 0 in ESTABLISHED were agreed, not left out.
	reportsZeroDepths bool

	// spareSends is the places in each send queue that its hooks use.
	spareSends int
	// newHooks is for the habits that data cannot describe, which hooked names.
	newHooks func(*adapter) (adapterHooks, error)
	hooked   []string
}

var drivers = []*driver{&bnxtRE, &cxgb4, &efa, &erdma, &hfi1, &hns, &ionic, &irdma, &mana, &mlx4, &mlx5, &qedr, &rxe, &siw}

// driverOf goes by the library that serves a context. A vendor's number would not
// do: some have two drivers, and some report none.
func driverOf(context *C.struct_ibv_context) *driver {
	return driverInFile(C.GoString(C.udapl_driver_file(context)))
}

// driverInFile finds the driver of a library such as "libmlx5-rdmav34.so".
func driverInFile(path string) *driver {
	name := strings.TrimPrefix(filepath.Base(path), "lib")
	name, _, _ = strings.Cut(name, ".")
	name, _, _ = strings.Cut(name, "-")
	for _, d := range drivers {
		if d.name == name || slices.Contains(d.aliases, name) {
			return d
		}
	}
	return &driver{name: name, mayLackRC: true}
}

// habits names what the device does to suit the driver, for a bug report.
func (d *driver) habits() []string {
	var names []string
	add := func(name string, applies bool) {
		if applies {
			names = append(names, name)
		}
	}
	add("try-reliable-connection", d.mayLackRC)
	add("close-cm-context", d.holdsUpRemoval)
	add("avoid-empty-reads", d.caps.Has(device.CapFragileEmptyReads))
	add("withhold-capabilities", d.lacks != 0)
	add("limit-inline", d.maxInline != 0 || d.noInline)
	add("limit-send-depth", d.maxSendDepth != nil)
	add("limit-retries", d.maxRetries != 0)
	add("arm-for-all", d.noSolicitedArming)
	add("skip-last-wqe", d.noLastWQE)
	add("flush-late-posts", d.endedErrno != 0)
	add("pad-empty-requests", d.emptyNeedsSGE)
	add("find-hidden-refusals", d.doorbellHidesRefusal)
	add("read-kernel-invalidate-flag", d.kernelInvalidateFlag)
	add("accept-in-background", d.acceptBlocks)
	add("destroy-in-background", d.destroyBlocks)
	add("let-closing-finish", d.closingRefusesError)
	add("report-resets", d.reportsResets)
	add("assume-request-depths", d.requestLacksDepths)
	add("keep-established-depths", d.crossesDepths)
	return append(names, d.hooked...)
}

// dataPath is the habits that work.c allows for.
func (d *driver) dataPath() C.int {
	var habits C.int
	add := func(habit C.int, applies bool) {
		if applies {
			habits |= habit
		}
	}
	add(C.EMPTY_NEEDS_SGE, d.emptyNeedsSGE)
	add(C.DOORBELL_HIDES_REFUSAL, d.doorbellHidesRefusal)
	add(C.DOORBELL_IS_COMMAND, d.doorbellIsCommand)
	add(C.KERNEL_INVALIDATE_FLAG, d.kernelInvalidateFlag)
	add(C.MARK_RECEIVES, d.markReceives)
	return habits
}

// markedReceive is the kind of a plain receive under markReceives.
const markedReceive device.RecvKind = C.RECV_MARKED

// adapterHooks is a driver's code, with its state for one adapter.
type adapterHooks interface {
	// hookCQ and hookQP are called for each new object.
	hookCQ(*cq) cqHooks
	hookQP(*qp) qpHooks
	deregistered(*mr)
	deallocating(*window)
	close()
}

// cqHooks stands between a CQ and its caller.
type cqHooks interface {
	// poll stands in for [cq.poll].
	poll([]device.Completion) (int, error)
	close()
}

// qpHooks stands between a queue pair and its caller.
type qpHooks interface {
	// post, bind and raise stand in for the queue pair's methods of those names.
	post([]device.SendWR, []device.SGE) (int, error)
	bind(*C.struct_ibv_mw, device.BindWR) (device.Key, error)
	raise(device.Event)
	// notified follows [device.ID.Notify], and stopped follows [device.QP.SetError].
	notified()
	stopped()
}

// noHooks is for embedding: the hooks that have nothing to do.
type noHooks struct{}

func (noHooks) deregistered(*mr)     {}
func (noHooks) deallocating(*window) {}
func (noHooks) notified()            {}
func (noHooks) close()               {}
