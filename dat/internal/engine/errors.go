package engine

import (
	"bytes"
	"errors"
	"fmt"
	"syscall"

	"github.com/udapl/udapl/dat"
)

// Error pairs a cause with the error number that TCP would give for it.
type Error struct {
	Errno syscall.Errno
	Cause error
}

func (e *Error) Error() string   { return e.Errno.Error() + ": " + e.Cause.Error() }
func (e *Error) Unwrap() []error { return []error{e.Errno, e.Cause} }

// Timeout is as in net.Error.
func (e *Error) Timeout() bool { return e.Errno == syscall.ETIMEDOUT }

// Temporary is as in net.Error.
func (e *Error) Temporary() bool { return e.Errno == syscall.ENOBUFS }

// ErrPeerClosed refuses a write to a peer that reads no more.
var ErrPeerClosed = &Error{syscall.EPIPE, errors.New("the peer has closed the connection")}

var errPeerVanished = &Error{syscall.ECONNRESET, errors.New("the peer disconnected without closing the stream")}

// ProtocolError reports a peer that broke the rules of the wire.
func ProtocolError(format string, args ...any) error {
	return &Error{syscall.EPROTO, fmt.Errorf(format, args...)}
}

// WithErrno adds the error number to a DAT error that has an equal among sockets'.
func WithErrno(err error) error {
	switch {
	case err == nil || errors.As(err, new(*Error)):
		return err
	case errors.Is(err, dat.ErrInsufficientResources):
		return &Error{syscall.ENOBUFS, err}
	case errors.Is(err, dat.ErrQualifierInUse):
		return &Error{syscall.EADDRINUSE, err}
	}
	return err
}

// Rejection is a listener's refusal, with its reason.
type Rejection struct {
	Reason string
	cause  error
}

func (r *Rejection) Error() string { return fmt.Sprintf("%v: the peer said %q", r.cause, r.Reason) }
func (r *Rejection) Unwrap() error { return r.cause }

// finalError returns what a connection's final event means to a socket's user.
func finalError(event *dat.Event) error {
	switch event.Number {
	case dat.PeerRejected:
		reason := bytes.TrimRight(event.PrivateData, "\x00")
		return &Error{syscall.ECONNREFUSED, &Rejection{string(reason), event.Err}}
	case dat.NonPeerRejected:
		return &Error{syscall.ECONNREFUSED, event.Err}
	case dat.TimedOut:
		return &Error{syscall.ETIMEDOUT, event.Err}
	case dat.Unreachable:
		return &Error{syscall.EHOSTUNREACH, event.Err}
	default:
		if event.Err == nil {
			return errPeerVanished
		}
		return &Error{syscall.ECONNRESET, event.Err}
	}
}
