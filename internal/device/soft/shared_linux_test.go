//go:build !udapl_portable

package soft

import (
	"fmt"
	"io"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/udapl/udapl/internal/device"
	"github.com/udapl/udapl/internal/device/devicetest"
	"github.com/udapl/udapl/internal/device/soft/shm"
	"github.com/udapl/udapl/internal/device/soft/wire"
)

var sharing = Config{SharedMemory: true}

func usesSharedMemory(e *end) bool { return e.QP.(device.SharingQP).SharedMemory() }

func TestOnlyTwoSharingDevicesShare(t *testing.T) {
	for _, near := range []bool{false, true} {
		for _, far := range []bool{false, true} {
			a, b := devicetest.Pair(newHost(t, Config{SharedMemory: near}), newHost(t, Config{SharedMemory: far}))
			assert.Equal(t, near && far, usesSharedMemory(a))
			assert.Equal(t, near && far, usesSharedMemory(b))
			devicetest.CheckTransfers(a, b, 100)
		}
	}
}

// As a dialler does from another machine or network namespace.
func TestDiallerThatCannotReachTheOfferGoesOnOverTCP(t *testing.T) {
	h := newHost(t, sharing)
	p := dialRaw(t, h.Listen())
	p.write((&wire.Handshake{Revision: 1, Share: true}).Append(nil, wire.Request))
	_, err := io.ReadFull(p, make([]byte, 48))
	require.NoError(t, err)
	p.write([]byte{0})
	e := h.NewEnd(device.QPConfig{}).Accept(terms)
	p.crc = p.handshake(wire.Reply).CRC
	assert.True(t, p.crc)
	e.Expect(device.Established)
	assert.False(t, usesSharedMemory(e))
	e.Recv(1)
	p.write(p.frame(firstSend, nil))
	e.Succeed()
	_ = p.Close()
}

// rawSharer is a connection whose other end is a bare link, which the test closes.
func rawSharer(t *testing.T, settings Settings) (*shm.Link, *end) {
	h := newHost(t, Config{SharedMemory: true, Settings: settings})
	p := dialRaw(t, h.Listen())
	request := peerToPeer(wire.RTRWrite)
	request.Share = true
	p.write(request.Append(nil, wire.Request))
	link, _, err := shm.Take(p)
	require.NoError(t, err)
	e := h.NewEnd(device.QPConfig{}).Accept(terms)
	p.handshake(wire.Reply)
	link.Writer.Write([][]byte{wire.AppendFrame(nil, wire.Header{Opcode: wire.OpWrite, Last: true}, nil, false)})
	e.Expect(device.Established)
	return link, e
}

func TestSharingPeerThatDies(t *testing.T) {
	t.Run("between frames", func(t *testing.T) {
		link, e := rawSharer(t, Settings{})
		e.Recv(1)
		link.Writer.Write([][]byte{wire.AppendFrame(nil, firstSend, nil, false)})
		link.Close()
		e.Succeed()
		e.Expect(device.Disconnected)
	})
	t.Run("in a frame", func(t *testing.T) {
		link, e := rawSharer(t, Settings{})
		link.Writer.Write([][]byte{{0}})
		link.Close()
		require.ErrorContains(t, e.ExpectBroken(), "middle of a frame")
	})
	t.Run("with input unread", func(t *testing.T) {
		link, e := rawSharer(t, Settings{})
		e.Send(e.Register(2*shm.RingSize, 0).All())
		link.Close()
		require.ErrorIs(t, e.ExpectBroken(), syscall.ECONNRESET)
	})
	t.Run("while a program spins", func(t *testing.T) {
		link, e := rawSharer(t, Settings{})
		spinUntil := func(done func() bool) {
			for deadline := time.Now().Add(patience); !done(); e.CQ.Progress() {
				require.True(t, time.Now().Before(deadline))
			}
		}
		c := connOf(e)
		spinUntil(func() bool {
			link.Writer.Write([][]byte{wire.AppendFrame(nil, wire.Header{Opcode: wire.OpWrite, Last: true}, nil, false)})
			c.mu.Lock()
			defer c.mu.Unlock()
			return c.transport.(*sharedTransport).watch.Polled()
		})
		link.Close()
		spinUntil(func() bool { return len(e.Events) > 0 })
	})
}

func TestSharingPeerThatPassesADescriptorIsCutOff(t *testing.T) {
	link, e := rawSharer(t, Settings{})
	defer link.Close()
	require.NoError(t, unix.Sendmsg(link.Socket, []byte{0}, unix.UnixRights(int(os.Stdin.Fd())), nil, 0))
	require.ErrorIs(t, e.ExpectBroken(), shm.ErrDescriptor)
}

// The seals let a peer take the pages away, but then they read as zeros.
func TestPeerThatRemovesThePagesCausesNoFault(t *testing.T) {
	link, e := rawSharer(t, Settings{})
	_, _, errno := unix.Syscall(unix.SYS_MADVISE, segments(t)[0], shm.SegmentSize, unix.MADV_REMOVE)
	require.Zero(t, errno)
	e.Do(device.SendWR{Opcode: device.OpSend}, e.Register(100_000, 0).All())
	link.Close()
	require.ErrorIs(t, e.ExpectBroken(), syscall.ECONNRESET)
}

func TestSharingPeerThatStopsIsGivenUp(t *testing.T) {
	link, e := rawSharer(t, Settings{PeerTimeout: brief})
	defer link.Close()
	e.Send(e.Register(2*shm.RingSize, 0).All())
	require.ErrorIs(t, e.ExpectBroken(), syscall.ETIMEDOUT)
}

// segments returns the shared segments that this process has mapped.
func segments(t *testing.T) (starts []uintptr) {
	maps, err := os.ReadFile("/proc/self/maps")
	require.NoError(t, err)
	for line := range strings.Lines(string(maps)) {
		if strings.Contains(line, "memfd:udapl") {
			var start uintptr
			_, err := fmt.Sscanf(line, "%x-", &start)
			require.NoError(t, err)
			starts = append(starts, start)
		}
	}
	return starts
}

// residentBytes counts the pages of segments that exist, once for each side.
func residentBytes(t *testing.T) (total int) {
	pages := make([]byte, shm.SegmentSize/os.Getpagesize())
	for _, start := range segments(t) {
		_, _, errno := unix.Syscall(unix.SYS_MINCORE, start, shm.SegmentSize, uintptr(unsafe.Pointer(&pages[0])))
		require.Zero(t, errno)
		for _, page := range pages {
			total += int(page&1) * os.Getpagesize()
		}
	}
	return total
}

func TestIdleSharingConnectionIsSmallAndQuietAndLeavesNothing(t *testing.T) {
	rawListen(t) // the netpoller's own descriptors come with the first socket
	descriptors := usage()[1]
	t.Run("after traffic", func(t *testing.T) {
		a, b := newPair(t, sharing)
		devicetest.CheckTransfers(a, b, 2*shm.RingSize)
		for _, e := range []*end{a, b} {
			until(e, func(c *conn) bool {
				t := c.transport.(*sharedTransport)
				return !t.trimTimer.IsSet() && !t.watch.Polled()
			})
		}
		assert.LessOrEqual(t, residentBytes(t)/2, 3*os.Getpagesize())
		devicetest.CheckTransfers(a, b, 1, 2*shm.RingSize)
	})
	t.Run("unanswered and rejected", func(t *testing.T) {
		near, far := newHost(t, sharing), newHost(t, sharing)
		for range 2 {
			near.NewEnd(device.QPConfig{}).Connect(far.Listen(), terms)
		}
		require.NoError(t, far.Expect(device.ConnectRequest).ID.Reject(nil))
		near.Expect(device.Rejected)
	})
	assert.Empty(t, segments(t))
	assert.Equal(t, descriptors, usage()[1], "descriptors")
}

// The peer overwrites every page, with transfers under way in both directions.
func TestScribblingPeerCostsOneConnection(t *testing.T) {
	link, e := rawSharer(t, Settings{})
	defer link.Close()
	mine := segments(t)[0]
	bystander, _ := devicetest.Pair(newHost(t, sharing), newHost(t, sharing))
	e.Send(e.Register(2*shm.RingSize, 0).All())
	link.Writer.Write([][]byte{{0}})
	until(e, func(c *conn) bool { return c.reader.midFrame() })
	noise := e.Random(shm.SegmentSize).Bytes
	remote := []unix.RemoteIovec{{Base: mine, Len: len(noise)}}
	_, err := unix.ProcessVMWritev(os.Getpid(), []unix.Iovec{iovec(noise)}, remote, 0)
	require.NoError(t, err)
	_ = unix.Sendto(link.Socket, []byte{0}, unix.MSG_NOSIGNAL, nil) // The device may have ended it already.
	require.Error(t, e.ExpectBroken())
	bystander.Sync()
}
