package dat

import "errors"

// Return is a DAT return code. Every error from a call matches one with
// [errors.Is], and [errors.As] extracts it.
type Return uint32

const (
	// ErrAbort ends a wait on a handle that was closed meanwhile.
	ErrAbort Return = 0x00010000
	// ErrQualifierInUse means that something else listens on the qualifier.
	ErrQualifierInUse Return = 0x00020000
	// ErrInsufficientResources means that a limit was reached. A post to a full
	// queue returns it bare, at no cost: take some completions and try again.
	ErrInsufficientResources Return = 0x00030000
	// ErrInternal means that the device failed.
	ErrInternal Return = 0x00040000
	// ErrInvalidHandle means that a handle is closed or was made by no constructor, or
	// that one given as an argument is nil or another adapter's.
	ErrInvalidHandle Return = 0x00050000
	// ErrInvalidParameter means that an argument or setting is out of range.
	ErrInvalidParameter Return = 0x00060000
	// ErrInvalidState means that the object cannot do that now.
	ErrInvalidState Return = 0x00070000
	// ErrLength means that a transfer exceeds its remote buffer or the size limit.
	ErrLength Return = 0x00080000
	// ErrModelNotSupported means that the device cannot do that at all.
	ErrModelNotSupported Return = 0x00090000
	// ErrProviderNotFound means that no adapter has the name.
	ErrProviderNotFound Return = 0x000A0000
	// ErrPrivilegesViolation means that a region lacks a privilege.
	ErrPrivilegesViolation Return = 0x000B0000
	// ErrProtectionViolation means that a region is in another protection zone.
	ErrProtectionViolation Return = 0x000C0000
	// ErrQueueEmpty is returned bare by a dequeue that finds no event.
	ErrQueueEmpty Return = 0x000D0000
	// ErrQueueFull is returned bare when a software event finds no room.
	ErrQueueFull Return = 0x000E0000
	// ErrTimeoutExpired ends a wait whose context's deadline passed.
	ErrTimeoutExpired Return = 0x000F0000
	// ErrInvalidAddress means that an address is malformed, or that an adapter is
	// known but has no usable address and device.
	ErrInvalidAddress Return = 0x00120000
	// ErrInterruptedCall ends a wait whose context was cancelled.
	ErrInterruptedCall Return = 0x00130000
	// ErrQualifierUnavailable means that no qualifier is free, or that this user
	// may not take the one asked for.
	ErrQualifierUnavailable Return = 0x00140000
)

// ErrDisconnected is found, beside [ErrInvalidState], in the error of a post to a
// connection that is ending or has ended. Any post can race with the peer's
// disconnect, so expect it, and let the connection's final event say why.
var ErrDisconnected = errors.New("the connection is ending or has ended")

// Error returns DAT's name for r.
func (r Return) Error() string { return r.String() }

// Error is the failure of a call. [errors.Is] finds its code and its cause alike,
// such as a [syscall.Errno] or a context's error.
type Error struct {
	Op   string // the call, such as "ep.Connect"
	Code Return
	Err  error // the cause
}

// Error returns the call, DAT's name for the code, and the cause.
func (e *Error) Error() string {
	text := e.Op + ": " + e.Code.String()
	if e.Err != nil {
		text += ": " + e.Err.Error()
	}
	return text
}

// Unwrap returns the code and the cause.
func (e *Error) Unwrap() []error {
	if e.Err == nil {
		return []error{e.Code}
	}
	return []error{e.Code, e.Err}
}
