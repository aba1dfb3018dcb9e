// Package daterr turns causes into the errors of DAT calls, and checks the
// arguments that several calls share.
package daterr

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"syscall"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/internal/device"
	"github.com/udapl/udapl/internal/handle"
)

// Refuse returns the error of op with a code and a formatted cause.
func Refuse(op string, code dat.Return, format string, args ...any) error {
	return &dat.Error{Op: op, Code: code, Err: fmt.Errorf(format, args...)}
}

// Caller stands for op where the call's name is not at hand. [Wrap] fills it in.
const Caller = ""

// Closed returns the error of op on a closed handle.
func Closed(op string) error { return Wrap(op, handle.ErrClosed) }

// ErrAnswered is the cause for a connection request that is no longer pending.
var ErrAnswered = errors.New("the request has been answered, or its service point closed")

var codes = []struct {
	cause error
	code  dat.Return
}{
	{handle.ErrClosed, dat.ErrInvalidHandle},
	{ErrAnswered, dat.ErrInvalidHandle},
	{device.ErrClosed, dat.ErrInvalidHandle},
	{handle.ErrInUse, dat.ErrInvalidState},
	{context.DeadlineExceeded, dat.ErrTimeoutExpired},
	{context.Canceled, dat.ErrInterruptedCall},
	{errors.ErrUnsupported, dat.ErrModelNotSupported},
	{syscall.ENOMEM, dat.ErrInsufficientResources},
	{syscall.ENOSPC, dat.ErrInsufficientResources},
	{syscall.ENOBUFS, dat.ErrInsufficientResources},
	{syscall.EMFILE, dat.ErrInsufficientResources},
	{syscall.ENFILE, dat.ErrInsufficientResources},
	{syscall.EAGAIN, dat.ErrInsufficientResources},
	{syscall.EINVAL, dat.ErrInvalidParameter},
	{syscall.EFAULT, dat.ErrInvalidParameter},
	{syscall.EBUSY, dat.ErrInvalidState},
	{dat.ErrDisconnected, dat.ErrInvalidState},
	{syscall.EADDRINUSE, dat.ErrQualifierInUse},
}

// Wrap returns err as the error of op, with the DAT code that fits it. It leaves
// nil, a bare code and a [dat.Error] that names its call as they are.
func Wrap(op string, err error) error {
	if err == nil {
		return nil
	}
	return wrap(op, err)
}

func wrap(op string, err error) error {
	if _, bare := err.(dat.Return); bare { //nolint:errorlint // A wrapped code is not bare.
		return err
	}
	if described, ok := errors.AsType[*dat.Error](err); ok {
		if described.Op == Caller {
			described.Op = op
		}
		return err
	}
	// A device may refuse posts as soon as it knows, which is before the event.
	if errors.Is(err, syscall.ENOTCONN) || errors.Is(err, syscall.ECONNRESET) {
		err = fmt.Errorf("%w: %w", dat.ErrDisconnected, err)
	}
	for _, row := range codes {
		if errors.Is(err, row.cause) {
			return &dat.Error{Op: op, Code: row.code, Err: err}
		}
	}
	return &dat.Error{Op: op, Code: dat.ErrInternal, Err: err}
}

// Count resolves a setting that is zero for its default, which shrinks to fit the
// limit. It refuses any other value outside 1 to limit.
func Count(op, name string, value, byDefault, limit int) (int, error) {
	switch {
	case value == 0:
		return min(byDefault, limit), nil
	case value < 0 || value > limit:
		return 0, Refuse(op, dat.ErrInvalidParameter, "%s is %d; use 1 to %d, or 0 for the default", name, value, limit)
	}
	return value, nil
}

// CountOrNone is Count for a setting that may also be [dat.None], for zero.
func CountOrNone(op, name string, value, byDefault, limit int) (int, error) {
	if value == dat.None {
		return 0, nil
	}
	return Count(op, name, value, byDefault, limit)
}

// CheckPrivateData refuses more private data than limit.
func CheckPrivateData(op string, data []byte, limit int) error {
	if len(data) > limit {
		return Refuse(op, dat.ErrInvalidParameter, "%d bytes of private data, but this adapter carries at most %d here", len(data), limit)
	}
	return nil
}

// CheckDestination refuses an address that cannot be one host's.
func CheckDestination(op string, addr netip.Addr) error {
	if !addr.IsValid() || addr.IsUnspecified() || addr.IsMulticast() {
		return Refuse(op, dat.ErrInvalidAddress, "%v is not the address of a host", addr)
	}
	return nil
}
