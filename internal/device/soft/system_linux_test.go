//go:build !udapl_portable

package soft

import (
	"bytes"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/udapl/udapl/internal/device"
	"github.com/udapl/udapl/internal/device/soft/wire"
)

func TestFramesFitTheSegmentSize(t *testing.T) {
	const segment, size = 1000, 300_000
	l := rawListen(t)
	raw, err := l.SyscallConn()
	require.NoError(t, err)
	require.NoError(t, raw.Control(func(fd uintptr) {
		assert.NoError(t, unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_MAXSEG, segment))
	}))
	e := newHost(t, Settings{}).NewEnd(device.QPConfig{}).Connect(addrPort(l.Addr()), terms)
	tcp, err := l.AcceptTCP()
	p := newRawPeer(t, tcp, err)
	p.crc = p.handshake(wire.Request).CRC
	p.write((&wire.Handshake{Revision: 1, CRC: true}).Append(nil, wire.Reply))
	e.Expect(device.Established)

	source := e.Random(size)
	e.Send(source.All())
	request := wire.ReadRequest{SourceSTag: uint32(source.RKey()), SourceOffset: source.Addr(), Length: size}
	p.write(p.frame(wire.Header{Opcode: wire.OpReadRequest, MSN: 1, Last: true}, request.Append(nil)))
	for range 2 {
		var message []byte
		for last := false; !last; {
			h, payload := p.readFrame()
			require.LessOrEqual(t, h.Size()+h.Length+wire.CRCSize, segment)
			require.True(t, h.Last || h.Length > segment*9/10, "a frame of only %d bytes", h.Length)
			message, last = append(message, payload...), h.Last
		}
		assert.True(t, bytes.Equal(source.Bytes, message))
	}
	_ = p.Close()
}

func TestLoopbackKeepsLargeFrames(t *testing.T) {
	p, e := rawPair(t, Settings{})
	e.Send(e.Random(maxPayload).All())
	h, _ := p.readFrame()
	assert.Equal(t, maxPayload, h.Length)
	_ = p.Close()
}

func TestUnacknowledgedFollowsThePeersMachine(t *testing.T) {
	p, e := rawPair(t, Settings{})
	qp := e.QP.(device.AcknowledgedQP)
	e.Send(e.Register(32<<20, 0).All())
	lacking, known := qp.Unacknowledged()
	assert.True(t, known)
	assert.Positive(t, lacking)
	for h := (wire.Header{}); !h.Last; {
		h, _ = p.readFrame()
	}
	require.Eventually(t, func() bool {
		lacking, known := qp.Unacknowledged()
		return known && lacking == 0
	}, patience, time.Millisecond)

	require.NoError(t, p.SetLinger(0))
	require.NoError(t, p.Close())
	require.Error(t, e.ExpectBroken())
	_, known = qp.Unacknowledged()
	assert.False(t, known)
}

// The kernel's own limit would end a closed window too, as it is shorter than this pause.
func TestTolerantConnectionOutlastsAPausedPeer(t *testing.T) {
	l, tolerant := rawListen(t), terms
	tolerant.TolerateStalls = true
	e := newHost(t, Settings{PeerTimeout: brief}).NewEnd(device.QPConfig{}).Connect(addrPort(l.Addr()), tolerant)
	tcp, err := l.AcceptTCP()
	p := newRawPeer(t, tcp, err)
	p.crc = p.handshake(wire.Request).CRC
	p.write((&wire.Handshake{Revision: 1, CRC: true}).Append(nil, wire.Reply))
	e.Expect(device.Established)
	e.Post(device.SendWR{Opcode: device.OpSend, Flags: signalled}, e.Register(32<<20, 0).All())
	p.write([]byte{0xff}) // half a frame's length
	time.Sleep(10 * brief)
	for h := (wire.Header{}); !h.Last; {
		h, _ = p.readFrame()
	}
	e.Succeed()
	assert.Empty(t, e.Events)
	until(e, func(c *conn) bool { return !c.watchdog.stallTimer.IsSet() })
	_ = p.Close()
}

// withSpareDescriptors calls f while the process can open only so many more.
func withSpareDescriptors(t *testing.T, spare int, f func()) {
	var limit unix.Rlimit
	require.NoError(t, unix.Getrlimit(unix.RLIMIT_NOFILE, &limit))
	require.NoError(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: 256, Max: limit.Max}))
	defer func() { require.NoError(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &limit)) }()
	var taken []int
	for fd, err := unix.Dup(2); err == nil; fd, err = unix.Dup(2) {
		taken = append(taken, fd)
	}
	closeAll := func(fds []int) {
		for _, fd := range fds {
			assert.NoError(t, unix.Close(fd))
		}
	}
	closeAll(taken[:spare])
	defer closeAll(taken[spare:])
	f()
}

func TestLackOfDescriptorsIsCalledThat(t *testing.T) {
	h, l := newHost(t, Settings{}), rawListen(t)
	before := usage()[1]
	for spare := range 7 {
		withSpareDescriptors(t, spare, func() {
			_, err := Open(Config{Addr: loopback})
			require.ErrorIs(t, err, syscall.EMFILE)
			require.NotContains(t, err.Error(), "address of this machine")
		})
	}
	withSpareDescriptors(t, 0, func() {
		require.ErrorIs(t, h.NewID().Listen(0, 1), syscall.EMFILE)
		h.NewEnd(device.QPConfig{}).Connect(addrPort(l.Addr()), terms)
		require.ErrorIs(t, h.Expect(device.CallFailed).Err, syscall.EMFILE)
	})
	assert.Equal(t, before, usage()[1], "descriptors")
}
