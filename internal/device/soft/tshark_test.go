package soft

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/udapl/udapl/internal/device"
	"github.com/udapl/udapl/internal/device/devicetest"
	"github.com/udapl/udapl/internal/device/soft/wire"
	"github.com/udapl/udapl/internal/testenv"
)

// recording is what passed through a proxy, as a pcap file of one TCP connection.
// Capturing on an interface would need root.
type recording struct {
	mu   sync.Mutex
	pcap []byte
	seq  [2]uint32
}

// add appends one segment from side 0, the initiator, or side 1.
func (r *recording) add(side int, payload []byte) {
	const rawIP, headers, pushAck = 101, 40, 0x18
	r.mu.Lock()
	defer r.mu.Unlock()
	words := func(values ...uint32) {
		for _, value := range values {
			r.pcap = binary.BigEndian.AppendUint32(r.pcap, value)
		}
	}
	if r.pcap == nil {
		words(0xa1b2c3d4, 2<<16|4, 0, 0, 1<<16, rawIP)
	}
	size, ports := uint32(headers+len(payload)), [2]uint32{40001, 40002}
	words(0, 0, size, size)
	words(0x4500<<16|size, 0, 64<<24|6<<16, 0x7f000001, 0x7f000001)
	words(ports[side]<<16|ports[1-side], r.seq[side], r.seq[1-side], 5<<28|pushAck<<16|0xffff, 0)
	r.pcap = append(r.pcap, payload...)
	r.seq[side] += uint32(len(payload))
}

// proxy relays one connection to dst. The result is whole once wait returns.
func (r *recording) proxy(t *testing.T, dst netip.AddrPort) (addr netip.AddrPort, wait func()) {
	l, far := rawListen(t), dialRaw(t, dst)
	var relays sync.WaitGroup
	relay := func(side int, from, to *net.TCPConn) {
		// Each frame starts a segment, so that the recording is the same every time.
		var frame bytes.Buffer
		input := io.TeeReader(from, &frame)
		_, err := wire.ReadHandshake(input, [...]wire.Kind{wire.Request, wire.Reply}[side])
		for err == nil {
			for segment := range slices.Chunk(frame.Bytes(), 60_000) {
				r.add(side, segment)
			}
			_, _ = frame.WriteTo(to)
			if _, err = io.CopyN(io.Discard, input, wire.LengthSize); err == nil {
				_, err = io.CopyN(io.Discard, input, int64(wire.FrameSize(frame.Bytes())-wire.LengthSize))
			}
		}
		_ = to.CloseWrite()
	}
	relays.Go(func() {
		if near, err := l.AcceptTCP(); err == nil {
			t.Cleanup(func() { _ = near.Close() })
			relays.Go(func() { relay(1, far.TCPConn, near) })
			relay(0, near, far.TCPConn)
		}
	})
	return addrPort(l.Addr()), relays.Wait
}

func TestTsharkDecodesEveryMessage(t *testing.T) {
	tshark := testenv.Tool(t, "tshark")
	near, far := newHost(t, Settings{}), newHost(t, Settings{})
	var r recording
	addr, wait := r.proxy(t, far.Listen())
	a, b := devicetest.Link(near.NewEnd(device.QPConfig{}), far.NewEnd(device.QPConfig{}), addr)

	const large = 2*maxPayload + 1001
	local, remote := a.Random(large), b.Random(large)
	window, err := b.PD.AllocWindow(device.WindowType2)
	require.NoError(t, err)
	key := b.Bind(window, remote, 0).RKey
	b.Succeed()
	for _, size := range []int{61, large} {
		for _, flags := range []device.SendFlags{0, device.SendSolicited} {
			for _, wr := range []device.SendWR{
				{Opcode: device.OpSend}, {Opcode: device.OpSendInvalidate, RKey: key}, remote.At(device.OpWriteImm, 0),
			} {
				b.Recv(1, remote.All())
				wr.Flags = flags
				a.Do(wr, local.SGE(0, size))
				b.Succeed()
			}
		}
		a.Do(remote.At(device.OpRead, 0), local.SGE(0, size))
	}
	add := remote.At(device.OpFetchAdd, 0)
	add.CompareAdd = 1234
	a.Do(add, local.SGE(0, 8))
	swap := remote.At(device.OpCompareSwap, 0)
	swap.CompareAdd, swap.Swap = 55, 66
	a.Do(swap, local.SGE(0, 8))
	a.Post(remote.At(device.OpRead, 1), local.All())
	expectRefusal(t, a, b, wire.OutOfBounds)
	wait()

	file := filepath.Join(t.TempDir(), "run.pcap")
	require.NoError(t, os.WriteFile(file, r.pcap, 0o600))
	// The payloads are noise, in which other dissectors must not look for their protocols.
	decoded := testenv.Run(t, tshark, "-n", "-r", file, "-O", "iwarp_mpa,iwarp_ddp_rdmap",
		"--disable-protocol", "rpcordma", "--disable-protocol", "smb_direct")
	assert.NotContains(t, decoded, "Malformed")
	assert.NotContains(t, decoded, "Bad CRC32")
	const frames = 1 + 2*(4+10) + 2 + 4 + 4 + 2 // RTR, messages, reads, atomics, the refusal
	assert.Equal(t, frames, strings.Count(decoded, "Good CRC32"))
	lines := strings.Split(decoded, "\n")
	for op := range wire.OpAtomicResponse + 1 {
		assert.True(t, slices.ContainsFunc(lines, func(line string) bool {
			return strings.Contains(line, "= OpCode: ") && strings.HasSuffix(line, fmt.Sprintf("(%#x)", uint8(op)))
		}), "opcode %d", op)
	}
	for _, want := range []string{
		"Request frame header", "Reply frame header", "Add Data: 1234", "Swap Data: 66", "Compare Data: 55",
		"Remote Protection Error", "Base or bounds violation",
	} {
		assert.Contains(t, decoded, want)
	}
}
