package datnet

import (
	"bytes"
	"errors"
	"fmt"
	"syscall"

	"github.com/udapl/udapl/dat"
)

// network is the Net of every net.OpError.
const network = "dat"

// socketError pairs a cause with the error number that TCP would give for it.
type socketError struct {
	errno syscall.Errno
	cause error
}

func (e *socketError) Error() string   { return e.errno.Error() + ": " + e.cause.Error() }
func (e *socketError) Unwrap() []error { return []error{e.errno, e.cause} }
func (e *socketError) Timeout() bool   { return e.errno == syscall.ETIMEDOUT }

// Temporary has net/http's server go on after an Accept that lacked memory.
func (e *socketError) Temporary() bool { return e.errno == syscall.ENOBUFS }

var (
	errPeerVanished = &socketError{syscall.ECONNRESET, errors.New("the peer disconnected without closing the stream")}
	errPeerClosed   = &socketError{syscall.EPIPE, errors.New("the peer has closed the connection")}
	errWriteClosed  = &socketError{syscall.EPIPE, errors.New("CloseWrite has been called")}
)

func protocolError(format string, args ...any) error {
	return &socketError{syscall.EPROTO, fmt.Errorf(format, args...)}
}

// finalError returns what a connection's final event means to a socket's user.
func finalError(event *dat.Event) error {
	switch event.Number {
	case dat.PeerRejected:
		reason := bytes.TrimRight(event.PrivateData, "\x00")
		return &socketError{syscall.ECONNREFUSED, fmt.Errorf("%w: the peer said %q", event.Err, reason)}
	case dat.NonPeerRejected:
		return &socketError{syscall.ECONNREFUSED, event.Err}
	case dat.TimedOut:
		return &socketError{syscall.ETIMEDOUT, event.Err}
	case dat.Unreachable:
		return &socketError{syscall.EHOSTUNREACH, event.Err}
	default:
		if event.Err == nil {
			return errPeerVanished
		}
		return &socketError{syscall.ECONNRESET, event.Err}
	}
}
