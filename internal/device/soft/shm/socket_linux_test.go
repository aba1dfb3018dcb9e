package shm

import (
	"errors"
	"io"
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// passLingering sends, on socket, the last reference to a TCP socket whose release blocks
// until the test ends. Other descriptors may go before it.
func passLingering(t *testing.T, socket, flags int, before ...int) {
	listener, err := net.ListenTCP("tcp4", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	require.NoError(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	tcp, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	require.NoError(t, err)
	defer unix.Close(tcp)
	address := listener.Addr().(*net.TCPAddr).AddrPort()
	require.NoError(t, unix.SetNonblock(tcp, true))
	require.ErrorIs(t, unix.Connect(tcp, &unix.SockaddrInet4{Addr: address.Addr().Unmap().As4(), Port: int(address.Port())}), unix.EINPROGRESS)
	unread, err := listener.Accept()
	require.NoError(t, err)
	t.Cleanup(func() { _ = unread.Close() })
	for filler := make([]byte, 1<<20); err == nil; {
		_, err = unix.Write(tcp, filler)
	}
	err = unix.Sendmsg(socket, []byte{0}, unix.UnixRights(append(before, tcp)...), nil, flags)
	if flags == unix.MSG_OOB && errors.Is(err, unix.EOPNOTSUPP) {
		t.Skip("this kernel's unix sockets carry nothing out of band")
	}
	require.NoError(t, err)
	require.NoError(t, unix.SetsockoptLinger(tcp, unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{Onoff: 1, Linger: 3600}))
}

func requireReturns(t *testing.T, f func()) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		f()
	}()
	select {
	case <-done:
	case <-time.After(time.Minute):
		require.Fail(t, "it waits for the descriptor's release")
	}
}

// offered is startOffer, up to where the dialler connects.
func offered(t *testing.T) (net.Conn, *offer, <-chan *Link) {
	tcp, result := startOffer(t)
	var o offer
	_, err := io.ReadFull(tcp, o[:])
	require.NoError(t, err)
	return tcp, &o, result
}

func TestPassedDescriptorsHoldNothingUp(t *testing.T) {
	for name, flags := range map[string]int{"by the peer": 0, "out of band": unix.MSG_OOB} {
		t.Run(name, func(t *testing.T) {
			tcp, result := startOffer(t)
			mine, _, err := Take(tcp)
			require.NoError(t, err)
			defer mine.Close()
			theirs := <-result
			mine.notify()
			passLingering(t, mine.Socket, flags)
			mine.notify()
			requireReturns(t, func() {
				for range 2 {
					err = theirs.Drain()
				}
				theirs.Close()
			})
			require.ErrorIs(t, err, ErrDescriptor)
		})
	}
	for name, accepted := range map[string]bool{"by a stranger": true, "by one who is never accepted": false} {
		t.Run(name, func(t *testing.T) {
			tcp, o, result := offered(t)
			stranger, _ := newSocket()
			defer unix.Close(stranger)
			require.NoError(t, unix.Connect(stranger, o.address()))
			passLingering(t, stranger, 0)
			require.NoError(t, say(tcp, accepted))
			requireReturns(t, func() {
				_, _ = hear(tcp)
				<-result
			})
		})
	}
}

func socketPair(t *testing.T) (ours, theirs int) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|socketFlags, 0)
	require.NoError(t, err)
	t.Cleanup(func() { _ = unix.Close(pair[1]) })
	return pair[0], pair[1]
}

func TestSurplusDescriptorsHoldNoDiallerUp(t *testing.T) {
	dialler, listener := socketPair(t)
	memory, err := newMemory()
	require.NoError(t, err)
	defer unix.Close(memory)
	passLingering(t, listener, 0, memory, memory)
	requireReturns(t, func() {
		_, err = receive(dialler)
		hangUp(dialler)
	})
	require.ErrorIs(t, err, errUnsafeMemory)
}

func TestClosesThatBlockAreBounded(t *testing.T) {
	mayShare := func() bool {
		socket, ok := newSocket()
		if ok {
			_ = unix.Close(socket)
		}
		return ok
	}
	closingAside.Lock() // as a close that blocks does
	for range maxSetAside {
		socket, _ := socketPair(t)
		closeAside(socket)
	}
	sharedMeanwhile := mayShare()
	closingAside.Unlock()
	require.False(t, sharedMeanwhile)
	require.Eventually(t, func() bool { return setAside.Load() == 0 }, time.Minute, time.Millisecond)
	require.True(t, mayShare())
}
