package datnet

import (
	"errors"
	"io"
	"net"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/ia"
	"github.com/udapl/udapl/internal/testenv"
)

// impatience is the time limit of an end that is behind a relay.
const impatience = 200 * time.Millisecond

// throughRelay returns a connection to an echo server on soft, and the relay's socket that
// faces it. The relay passes bytes on, each way, by carry.
func throughRelay(t *testing.T, carry func(to io.Writer, from io.Reader) (int64, error)) (net.Conn, *net.TCPConn) {
	far := owned[net.Conn](t)(net.Dial("tcp", startEcho(t, openAdapter(t, testenv.Soft), Config{})))
	relay := owned[net.Listener](t)(net.Listen("tcp", "127.0.0.1:0"))
	adapter := owned[*ia.IA](t)(ia.Open(testenv.Soft.Name, ia.Config{Soft: ia.SoftConfig{PeerTimeout: impatience}}))

	accepted := make(chan net.Conn, 1)
	var relaying sync.WaitGroup
	pass := func(to, from net.Conn) {
		defer to.Close()
		_, _ = carry(to, from) // the ends see any failure
	}
	relaying.Go(func() {
		if near, err := relay.Accept(); err == nil {
			accepted <- near
			relaying.Go(func() { pass(far, near) })
			pass(near, far)
		}
	})
	t.Cleanup(func() {
		relay.Close()
		far.Close()
		relaying.Wait()
	})
	config := Config{Transport: dat.TransportOptions{Keepalive: impatience}}
	conn := owned[net.Conn](t)(Dial(bounded(t), adapter, relay.Addr().String(), config))
	require.NoError(t, conn.SetDeadline(time.Now().Add(testenv.Patience)))
	return conn, (<-accepted).(*net.TCPConn)
}

// Each way, the bytes stop in mid-frame for longer than the time limit.
func TestSlowLinkIsNotDead(t *testing.T) {
	const step = 1000
	conn, _ := throughRelay(t, func(to io.Writer, from io.Reader) (_ int64, err error) {
		for err == nil {
			_, err = io.CopyN(to, from, step)
			time.Sleep(2 * impatience)
		}
		return 0, err
	})
	require.NoError(t, echo(conn, noise(step)))
}

func TestCutCableIsFound(t *testing.T) {
	if testenv.Portable {
		t.Skip("the portable path cannot see that TCP's retransmissions go unanswered")
	}
	conn, near := throughRelay(t, io.Copy)
	require.NoError(t, echo(conn, []byte("ping")))

	// With this filter the relay's TCP hears nothing more, and so acknowledges nothing.
	dropAll := unix.SockFprog{Len: 1, Filter: &unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K}}
	var err error
	require.NoError(t, must(near.SyscallConn()).Control(func(fd uintptr) {
		err = unix.SetsockoptSockFprog(int(fd), unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, &dropAll)
	}))
	if errors.Is(err, syscall.EPERM) {
		t.Skip("this kernel lets only an administrator filter a TCP socket")
	}
	require.NoError(t, err)

	err = echo(conn, []byte("ping"))
	requireOpError(t, err, "read", syscall.ECONNRESET)
	require.ErrorIs(t, err, syscall.ETIMEDOUT)
}
