package datnet

import (
	"bytes"
	"fmt"
	"io"
	"net"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/ia"
	"github.com/udapl/udapl/internal/testenv"
)

func init() {
	roles["echo"] = func() {
		listener := listenAsChild()
		serveEcho(listener)
	}
	// count answers one byte, and then says how many more came, and how they ended.
	roles["count"] = func() {
		conn := must(listenAsChild().Accept())
		must(io.CopyN(conn, conn, 1))
		fmt.Println(io.Copy(io.Discard, conn))
	}
}

func listenAsChild() net.Listener {
	listener := must(Listen(must(ia.Open(os.Args[1], ia.Config{})), 0, Config{}))
	fmt.Println(listener.Addr())
	return listener
}

// eachPausable runs test on the adapters whose peer is answered for by its kernel.
func eachPausable(t *testing.T, test func(*testing.T, testenv.Adapter)) {
	for _, a := range testenv.Adapters() {
		if a.Label != testenv.EmbeddedRoCE.Label {
			t.Run(a.Label, func(t *testing.T) { test(t, a) })
		}
	}
}

func pause(t *testing.T, child *testenv.Process) {
	child.Signal(syscall.SIGSTOP)
	require.NoError(t, unix.Waitid(unix.P_PID, child.PID(), new(unix.Siginfo), unix.WSTOPPED|unix.WNOWAIT, nil))
}

// All that Write has taken is delivered, though the peer's process does nothing.
func TestCloseNeedsOnlyThePeersMachine(t *testing.T) {
	if testenv.Portable {
		t.Skip("the portable path cannot see TCP's acknowledgements, so Close waits for the peer's process")
	}
	eachPausable(t, func(t *testing.T, a testenv.Adapter) {
		for _, size := range []int{50, 1 << 20} {
			child := testenv.StartSelf(t, "count", a.Name)
			adapter := openUnchecked(t, a)
			conn := connect(t, adapter, child.Await(`(\S+)\n`)[1], Config{})
			require.NoError(t, echo(conn, []byte{1}))
			pause(t, child)

			require.NoError(t, conn.SetWriteDeadline(time.Now().Add(200*time.Millisecond)))
			var written int
			var err error
			for b := make([]byte, size); err == nil; {
				var n int
				n, err = conn.Write(b)
				written += n
			}
			requireOpError(t, err, "write", os.ErrDeadlineExceeded)
			assert.Greater(t, written, 2000)
			require.NoError(t, conn.Close())

			child.Signal(syscall.SIGCONT)
			child.Await(fmt.Sprintf(`\n%d <nil>\n`, written))
		}
	})
}

func TestPausedPeerIsNotDead(t *testing.T) {
	eachPausable(t, func(t *testing.T, a testenv.Adapter) {
		const limit = 300 * time.Millisecond
		child := testenv.StartSelf(t, "echo", a.Name)
		adapter := owned[*ia.IA](t)(ia.Open(a.Name, ia.Config{Soft: ia.SoftConfig{PeerTimeout: limit}}))
		config := Config{Transport: dat.TransportOptions{Keepalive: limit}}
		if a.Kernel() {
			config = patient(config) // an emulated kernel may itself be slower than that
		}
		conn := owned[net.Conn](t)(Dial(bounded(t), adapter, child.Await(`(\S+)\n`)[1], config))
		want := noise(2 << 20)
		require.NoError(t, echo(conn, want))
		pause(t, child)

		// These bytes are more than the peer's TCP will take.
		require.NoError(t, conn.SetWriteDeadline(time.Now().Add(5*limit)))
		n, err := conn.Write(want)
		requireOpError(t, err, "write", os.ErrDeadlineExceeded)
		child.Signal(syscall.SIGCONT)
		got := make([]byte, n)
		_, err = io.ReadFull(conn, got)
		require.NoError(t, err)
		assert.True(t, bytes.Equal(want[:n], got), "the bytes differ")
	})
}
