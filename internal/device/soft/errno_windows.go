package soft

import (
	"errors"
	"fmt"
	"syscall"

	"golang.org/x/sys/windows"
)

var unixErrnos = map[syscall.Errno]syscall.Errno{
	windows.WSAEACCES:                 syscall.EACCES,
	windows.WSAEADDRINUSE:             syscall.EADDRINUSE,
	windows.WSAEADDRNOTAVAIL:          syscall.EADDRNOTAVAIL,
	windows.WSAECONNABORTED:           syscall.ECONNRESET,
	windows.WSAECONNREFUSED:           syscall.ECONNREFUSED,
	windows.WSAECONNRESET:             syscall.ECONNRESET,
	windows.WSAEHOSTUNREACH:           syscall.EHOSTUNREACH,
	windows.WSAEINVAL:                 syscall.EINVAL,
	windows.WSAEMFILE:                 syscall.EMFILE,
	windows.WSAENETUNREACH:            syscall.ENETUNREACH,
	windows.WSAETIMEDOUT:              syscall.ETIMEDOUT,
	windows.ERROR_CONNECTION_REFUSED:  syscall.ECONNREFUSED,
	windows.ERROR_HOST_UNREACHABLE:    syscall.EHOSTUNREACH,
	windows.ERROR_NETNAME_DELETED:     syscall.ECONNRESET,
	windows.ERROR_NETWORK_UNREACHABLE: syscall.ENETUNREACH,
	windows.ERROR_SEM_TIMEOUT:         syscall.ETIMEDOUT,
}

// systemError makes sure that err wraps the errno that Unix would give, and
// that it comes first.
func systemError(err error) error {
	code, _ := errors.AsType[syscall.Errno](err)
	if errno, known := unixErrnos[code]; known {
		return fmt.Errorf("%w: %w", errno, err)
	}
	return err
}
