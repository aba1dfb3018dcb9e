package devicetest

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/udapl/udapl/internal/device"
)

var protectionClauses = []clause{
	{"WriteNeedsTheKey", badWrite(func(_ *Host, m Memory) device.SendWR {
		wr := m.At(device.OpWrite, 0)
		wr.RKey ^= 0x5555_5555
		return wr
	})},
	{"WriteStaysInBounds", badWrite(func(_ *Host, m Memory) device.SendWR { return m.At(device.OpWrite, len(m.Bytes)-7) })},
	{"WriteNeedsTheRight", badWrite(func(h *Host, m Memory) device.SendWR {
		return h.RegisterBytes(m.Bytes, AllAccess&^device.AccessRemoteWrite).At(device.OpWrite, 0)
	})},
	{"WriteStaysInItsDomain", badWrite(func(h *Host, m Memory) device.SendWR {
		h.PD = h.NewPD()
		return h.RegisterBytes(m.Bytes, AllAccess).At(device.OpWrite, 0)
	})},
	{"WriteEndsWithDeregister", badWrite(func(h *Host, m Memory) device.SendWR {
		wr := m.At(device.OpWrite, 0)
		require.NoError(h.T, m.Close())
		return wr
	})},
	{"SendMustFitItsReceive", sendMustFit},
	{"Type1WindowServesUntilRebound", windowServes(device.WindowType1, device.CapWindowType1)},
	{"Type2WindowServesUntilInvalidated", windowServes(device.WindowType2, device.CapWindowType2)},
}

// expectRefused posts a request that the peer must refuse. On iWARP it may complete first,
// so a read follows, which can get no answer. Some devices then only end the connection.
func expectRefused(e *End, wr device.SendWR, sge device.SGE) {
	wr.Flags = 0
	read := device.SendWR{ID: 1, Opcode: device.OpRead, RKey: device.EmptyKey, RemoteAddr: device.EmptyAddr, Flags: device.SendSignaled}
	wr.NumSGE = 1
	_, err := e.QP.PostSend([]device.SendWR{wr, read}, []device.SGE{sge})
	require.NoError(e.T, err)
	if e.Dev.Attr().Transport != device.IWARP {
		assert.NotEqual(e.T, device.StatusSuccess, e.Completion().Status)
		return
	}
	assert.Contains(e.T, []device.EventKind{device.QPError, device.Disconnected}, e.Next().Kind)
	for _, completion := range e.Drain() {
		assert.NotEqual(e.T, device.StatusSuccess, completion.Status)
	}
}

func badWrite(aim func(far *Host, target Memory) device.SendWR) func(*testing.T, *Host, *Host) {
	return func(t *testing.T, near, far *Host) {
		source, target := near.Random(8), far.Register(32, AllAccess)
		a, _ := Pair(near, far)
		a.Sync()
		expectRefused(a, aim(far, target), source.All())
		assert.Equal(t, make([]byte, 32), target.Bytes)
	}
}

func sendMustFit(t *testing.T, near, far *Host) {
	source, inbox := near.Random(9), far.Register(16, AllAccess)
	a, b := Pair(near, far)
	b.Recv(1, inbox.SGE(0, 8))
	a.Send(source.All())
	assert.NotEqual(t, device.StatusSuccess, b.Completion().Status)
	assert.Equal(t, make([]byte, 8), inbox.Bytes[8:])
}

func windowServes(kind device.WindowType, needs device.Caps) func(*testing.T, *Host, *Host) {
	return func(t *testing.T, near, far *Host) {
		far.Need(needs, "that type of window")
		source, region := near.Random(8), far.Register(32, device.AccessLocalWrite|device.AccessBindWindow)
		window, err := far.PD.AllocWindow(kind)
		require.NoError(t, err)
		far.Own(window.Dealloc)
		a, b := Pair(near, far)
		write := b.Bind(window, region, 8)
		b.Succeed()
		a.Do(write, source.All())
		a.Sync()
		assert.Equal(t, source.Bytes, region.Bytes[8:16])
		clear(region.Bytes)

		if kind == device.WindowType2 {
			b.Recv(1)
			a.Do(device.SendWR{Opcode: device.OpSendInvalidate, RKey: write.RKey})
			got := b.Succeed()
			assert.Equal(t, device.RecvInvalidate, got.Kind)
			assert.EqualValues(t, write.RKey, got.Imm)
		}
		assert.NotEqual(t, write.RKey, b.Bind(window, region, 8).RKey)
		b.Succeed()
		expectRefused(a, write, source.All())
		assert.Equal(t, make([]byte, 32), region.Bytes)
	}
}
