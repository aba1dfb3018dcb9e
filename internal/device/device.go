// Package device is verbs and the RDMA connection manager (CM) as one
// interface, in verbs' own terms. It knows nothing of DAT.
//
// Every implementation keeps these rules, so that its quirks stay its own:
//
//   - Only [Device.NextEvent] and [CQ.Park] wait for a peer or for the
//     network. Where a kernel call can, the device makes it in the background.
//   - A device never calls upward, so a caller may hold any lock.
//   - The caller destroys each object once, before the objects that it was made
//     from, and neither uses it afterwards nor meanwhile. Otherwise methods are
//     safe for concurrent use, unless they say that the caller serialises them.
//   - A failure wraps its [syscall.Errno], if it has one. What the device cannot
//     do wraps [errors.ErrUnsupported]. The text names the cause and the fix.
//   - Posting, polling, arming and parking do not allocate once warm, and keep
//     no slice that they were given.
package device

import "errors"

// ErrClosed is what [Device.NextEvent] returns once the device is closed.
var ErrClosed = errors.New("device is closed")

// Device is one port of an RDMA device, with its connection manager.
type Device interface {
	// Attr describes the device. The result never changes.
	Attr() *Attr
	AllocPD() (PD, error)
	CreateCQ(CQConfig) (CQ, error)
	CreateID() (ID, error)

	// NextEvent waits for a CM or asynchronous event, already acknowledged. One
	// goroutine calls it, and parks in the netpoller once events pause. Its only error is
	// ErrClosed. An event may name an object that has since been destroyed.
	NextEvent() (Event, error)

	// Close ends NextEvent and destroys the IDs of requests that NextEvent has
	// not returned. The caller may still destroy the one that it just did
	// return. What a blocked kernel call holds is freed when that call ends.
	Close() error
}

// PD is a protection domain.
type PD interface {
	// Register keeps buf, which is not empty, alive and in place until Deregister.
	Register(buf []byte, access Access) (MR, error)
	AllocWindow(WindowType) (Window, error)
	// CreateQP makes a queue pair that takes receives at once and serves one
	// connection attempt.
	CreateQP(QPConfig) (QP, error)
	CreateSRQ(depth, maxSGE int) (SRQ, error)
	Dealloc() error
}

// DMABufPD is a [PD] that can register a dma-buf.
type DMABufPD interface {
	// RegisterDMABuf registers length bytes from offset. The caller keeps fd. Requests
	// on the region never have [SendInline].
	RegisterDMABuf(fd int, offset uint64, length int, access Access) (MR, error)
}

// DepthLimiter is a [PD] on which requests with more SGEs take more of a send queue, so
// that [Attr.MaxQPDepth] and [Attr.MaxSGE] cannot both be had at once.
type DepthLimiter interface {
	// MaxSendDepth is the deepest send queue whose requests have this many SGEs.
	MaxSendDepth(sges int) int
}

// MR is a registered memory region.
type MR interface {
	// Addr is the address of the first byte, in an SGE and for a peer.
	Addr() uint64
	LKey() Key
	RKey() Key
	// Deregister is a fence: once it succeeds, the device no longer touches the
	// memory, and work that still names it fails. If it fails, the device keeps
	// the memory alive for good.
	Deregister() error
}

// UnbindableMR is an [MR] that may be of a kind that takes no window.
type UnbindableMR interface {
	// BindRefusal is the error that any bind to the region would get, or nil.
	BindRefusal() error
}

// Window is a memory window, bound by [QP.PostBind].
type Window interface {
	// Dealloc revokes the window's key at once, bound or not.
	Dealloc() error
}

// WindowType is a kind of memory window, as verbs numbers them.
type WindowType uint8

const (
	// WindowType1 serves every queue pair of its domain. A bind replaces the
	// previous one, and a bind of no bytes unbinds.
	WindowType1 WindowType = 1
	// WindowType2 serves only the queue pair that bound it. It is invalidated,
	// locally or by the peer, before it is bound again; invalidating it twice
	// does no harm.
	WindowType2 WindowType = 2
)

// CQConfig describes a new CQ.
type CQConfig struct {
	// KeepThread lets Park begin by sleeping on the caller's thread.
	KeepThread bool
	// Vector is the completion vector, below [Attr.Vectors].
	Vector int
}

// CQ is a completion queue that cannot overflow: the device makes room for
// each work queue that joins it, by resizing or by adding queues behind it.
//
// The caller serialises Poll, Progress and Arm. One goroutine at a time parks,
// while others may poll.
type CQ interface {
	// Poll takes completions that have already arrived. If it does not fill the
	// slice, none is left.
	Poll([]Completion) (int, error)
	// Progress lends the calling goroutine to a device that runs in software, for
	// one pass that does not block, and reports whether Poll may now find more.
	// A consumer that spins calls it after each empty Poll.
	Progress() bool
	// Arm asks that the next completion end Park. With solicitedOnly, only a
	// solicited receive or a failure does. It takes turns with Park.
	Arm(solicitedOnly bool) error
	// Park waits for the armed notification or for Wake, in the netpoller unless
	// [CQConfig] says otherwise. It may return early. Arm and a Poll must come between one Park and the next.
	Park()
	// Wake ends the current Park, or else the next one.
	Wake()
	Destroy() error
}

// QPConfig sizes a queue pair. Depths and SGE counts are at least 1.
type QPConfig struct {
	SendCQ, RecvCQ       CQ
	SRQ                  SRQ // if set, RecvDepth and RecvSGE are ignored
	SendDepth, RecvDepth int
	SendSGE, RecvSGE     int
	Inline               int // a wish: the device grants what it can
}

// QP is a reliable connected queue pair.
//
// The caller serialises PostSend with PostBind, and PostRecv with itself. It
// keeps within the depths, and sends only after [Established]. A request holds
// its place until it or a later one completes.
type QP interface {
	// Num is the number that completions carry.
	Num() QPNum
	// Inline is the largest payload that may be posted with [SendInline].
	Inline() int

	// PostSend posts requests in order and returns how many were taken. Each
	// uses the next NumSGE entries of sges, which may be none; no entry is empty.
	// Once the connection has ended, posts may succeed and never complete. The
	// caller serialises the posts to each queue.
	PostSend(wrs []SendWR, sges []SGE) (int, error)
	// PostRecv is PostSend for receives.
	PostRecv(wrs []RecvWR, sges []SGE) (int, error)
	// PostBind posts a bind on the send queue, and returns the window's new key.
	PostBind(BindWR) (Key, error)

	// SetError stops the queue pair, in any state. Outstanding work may or may
	// not complete as flushed, but a receive taken from an SRQ is in the CQ when
	// SetError returns.
	SetError() error
	// Destroy follows SetError. Once it returns, the queue pair touches no
	// memory; its unpolled completions may vanish. Its ID may outlive it.
	Destroy() error
}

// MeteredQP is a [QP] that can tell that its peer is taking data while nothing
// completes, as during one long transfer or a run of unsignalled requests.
type MeteredQP interface {
	// Delivered returns a count, in any unit, that changes whenever more of this
	// side's requests has left for good or more of a read's answer has come. Retries
	// and the peer's own requests do not change it.
	Delivered() uint64
}

// SRQ is a shared receive queue. The caller serialises its methods.
type SRQ interface {
	// PostRecv is as [QP.PostRecv].
	PostRecv(wrs []RecvWR, sges []SGE) (int, error)
	// Resize needs [CapSRQResize], and keeps what is posted.
	Resize(depth int) error
	// SetLimit asks for one [SRQLimit] event when a message leaves fewer than n
	// receives. Zero withdraws it.
	SetLimit(n int) error
	Destroy() error
}
