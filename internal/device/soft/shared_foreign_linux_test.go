//go:build !udapl_portable

package soft

import (
	"bytes"
	"errors"
	"io"
	"net/netip"
	"os"
	"os/exec"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/udapl/udapl/internal/device"
)

// foreignPeerVariable holds the address to dial, in a child of the test below.
const foreignPeerVariable = "UDAPL_TEST_FOREIGN_PEER"

const foreignSize = 100_000

// Either process may send long before the other has posted its receive.
var patientSharing = Config{SharedMemory: true, Settings: Settings{ReceiveWait: time.Minute}}

// The child dials, and then listens, since the listener is the one that makes the memory.
func TestSharingWithAnotherUserOrContainer(t *testing.T) {
	if address := os.Getenv(foreignPeerVariable); address != "" {
		actAsForeignPeer(t, netip.MustParseAddrPort(address))
		return
	}
	const nobody = 65534
	owner := func(own int) []syscall.SysProcIDMap {
		if own == 0 {
			own = nobody
		}
		return []syscall.SysProcIDMap{{HostID: own, Size: 1}}
	}
	for name, attributes := range map[string]*syscall.SysProcAttr{
		"user": {Credential: &syscall.Credential{Uid: nobody, Gid: nobody}},
		"container": {
			Cloneflags:  unix.CLONE_NEWUSER | unix.CLONE_NEWPID | unix.CLONE_NEWNS | unix.CLONE_NEWIPC | unix.CLONE_NEWUTS,
			UidMappings: owner(os.Geteuid()), GidMappings: owner(os.Getegid()),
			Credential: &syscall.Credential{NoSetGroups: true},
		},
	} {
		t.Run(name, func(t *testing.T) { shareWithChild(t, attributes) })
		assert.Empty(t, segments(t))
	}
}

func shareWithChild(t *testing.T, attributes *syscall.SysProcAttr) {
	h := newHost(t, patientSharing)
	// Another user cannot reach this program by its own path.
	child := exec.CommandContext(t.Context(), "/proc/self/exe", "-test.run=^TestSharingWithAnotherUserOrContainer$")
	child.Env = []string{foreignPeerVariable + "=" + h.Listen().String()}
	child.Dir, child.SysProcAttr = "/", attributes
	var output bytes.Buffer
	child.Stdout, child.Stderr = &output, &output
	_, err := child.StdinPipe()
	require.NoError(t, err)
	err = child.Start()
	for _, refusal := range []error{unix.EPERM, unix.EACCES, unix.EINVAL, unix.ENOSPC} {
		if errors.Is(err, refusal) {
			t.Skipf("this process may not start such a child: %v", err)
		}
	}
	require.NoError(t, err)
	defer func() {
		_ = child.Process.Kill()
		_ = child.Wait()
		t.Log(&output)
	}()

	accepted := h.NewEnd(device.QPConfig{}).Accept(terms)
	h.Expect(device.Established)
	greeting := h.Register(64, allAccess)
	accepted.Recv(1, greeting.All())
	childAddress := netip.MustParseAddrPort(string(greeting.Bytes[:accepted.Succeed().Length]))
	dialled := h.NewEnd(device.QPConfig{}).Connect(childAddress, terms)
	h.Expect(device.Established)
	for _, e := range []*end{accepted, dialled} {
		assert.True(t, usesSharedMemory(e))
		sent, echo := h.Random(foreignSize), h.Register(foreignSize, allAccess)
		e.Recv(1, echo.All())
		e.Send(sent.All())
		e.Succeed()
		assert.True(t, bytes.Equal(sent.Bytes, echo.Bytes))
	}

	require.NoError(t, child.Process.Kill())
	h.Expect(device.Disconnected)
	h.Expect(device.Disconnected)
}

func actAsForeignPeer(t *testing.T, parent netip.AddrPort) {
	h := newHost(t, patientSharing)
	dialled := h.NewEnd(device.QPConfig{}).Connect(parent, terms)
	h.Expect(device.Established)
	dialled.Send(h.RegisterBytes([]byte(h.Listen().String()), 0).All())
	accepted := h.NewEnd(device.QPConfig{}).Accept(terms)
	h.Expect(device.Established)
	message := h.Register(foreignSize, allAccess)
	for _, e := range []*end{dialled, accepted} {
		e.Recv(1, message.All())
		e.Succeed()
		e.Do(device.SendWR{Opcode: device.OpSend}, message.All())
	}
	_, _ = io.ReadAll(os.Stdin) // The parent kills it here.
}
