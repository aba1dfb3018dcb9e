package datmsg

import (
	"bytes"
	"context"
	"fmt"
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

const lentSize = 200_000

func init() {
	// The lender exposes some noise, sends a long message of the same, and waits.
	roles["lender"] = func() {
		ctx, adapter := context.Background(), must(ia.Open(os.Args[1], ia.Config{}))
		region := must(Expose(adapter, noise(lentSize), dat.RemoteRead|dat.RemoteWrite))
		listener := must(Listen(adapter, 0, patient))
		fmt.Println(listener.Addr())
		conn := must(listener.Accept(ctx))
		must(0, conn.Send(ctx, region.Remote().Encode()))
		must(0, conn.Send(ctx, noise(lentSize)))
		fmt.Println("sent")
		must(conn.Recv(ctx, nil))
	}
}

// The embedded device's peer answers nothing while it is stopped, so each call gives up
// with its requests still posted.
func TestCancelledCallsLeaveTheirBuffersAlone(t *testing.T) {
	child := testenv.StartSelf(t, "lender", testenv.Soft.Name)
	ctx := bounded(t)
	conn := owned[*Conn](t)(Dial(ctx, openAdapter(t, testenv.Soft), child.Await(`(\S+)\n`)[1], patient))
	remote := must(dat.ParseRemote(must(conn.Recv(ctx, nil))))
	child.Await("sent")
	child.Signal(syscall.SIGSTOP)
	require.NoError(t, unix.Waitid(unix.P_PID, child.PID(), new(unix.Siginfo), unix.WSTOPPED|unix.WNOWAIT, nil))

	brief := func() context.Context {
		ctx, cancel := context.WithTimeout(ctx, 20*time.Millisecond)
		t.Cleanup(cancel)
		return ctx
	}
	read, received, written := make([]byte, lentSize), make([]byte, lentSize), noise(lentSize)
	requireOpError(t, conn.Read(brief(), read, remote), "read", context.DeadlineExceeded)
	_, err := conn.Recv(brief(), received)
	requireOpError(t, err, "recv", context.DeadlineExceeded)
	requireOpError(t, conn.Write(brief(), written, remote), "write", context.DeadlineExceeded)
	clear(written)
	child.Signal(syscall.SIGCONT)

	got := must(conn.Recv(ctx, nil))
	assert.True(t, bytes.Equal(noise(lentSize), got), "the message was kept for the next call")
	require.NoError(t, conn.Read(ctx, got, remote))
	assert.True(t, bytes.Equal(noise(lentSize), got), "the write used its slice after it had returned")
	assert.True(t, bytes.Equal(written, read) && bytes.Equal(written, received), "a slice was filled after its call had returned")
	require.NoError(t, conn.Send(ctx, nil))
	require.Zero(t, child.Wait())
}
