package soft

import (
	"bytes"
	"math"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/udapl/udapl/internal/device"
	"github.com/udapl/udapl/internal/device/soft/wire"
)

// expectRefusal checks that both sides report the target's Terminate.
func expectRefusal(t *testing.T, initiator, target *end, code wire.Code) {
	t.Helper()
	require.ErrorContains(t, target.expectBroken(), "this side ended the connection because the peer sent "+code.String())
	require.ErrorContains(t, initiator.expectBroken(), "the peer ended the connection, reporting "+code.String())
}

func TestRemoteAccessIsChecked(t *testing.T) {
	violations := map[string]struct {
		code  wire.Code
		spoil func(*end, *device.SendWR)
	}{
		"wrong key":        {wire.InvalidSTag, func(_ *end, wr *device.SendWR) { wr.RKey++ }},
		"before the start": {wire.OutOfBounds, func(_ *end, wr *device.SendWR) { wr.RemoteAddr -= 8 }},
		"past the end":     {wire.OutOfBounds, func(_ *end, wr *device.SendWR) { wr.RemoteAddr += 16 }},
		"wrapping":         {wire.OffsetWraps, func(_ *end, wr *device.SendWR) { wr.RemoteAddr = math.MaxUint64 - 7 }},
		"no right": {wire.AccessDenied, func(b *end, wr *device.SendWR) {
			*wr = b.register(16, allAccess&^map[device.Opcode]device.Access{
				device.OpWrite: device.AccessRemoteWrite, device.OpRead: device.AccessRemoteRead,
				device.OpFetchAdd: device.AccessRemoteAtomic,
			}[wr.Opcode]).at(wr.Opcode, 0)
		}},
		"other zone": {wire.ForeignSTag, func(b *end, wr *device.SendWR) {
			b.pd, _ = b.dev.AllocPD()
			*wr = b.register(16, allAccess).at(wr.Opcode, 0)
		}},
		"deregistered": {wire.InvalidSTag, func(b *end, wr *device.SendWR) {
			_ = b.dev.keys.find(wr.RKey).region.Deregister()
		}},
	}
	for name, violation := range violations {
		for opName, op := range map[string]device.Opcode{"write": device.OpWrite, "read": device.OpRead, "add": device.OpFetchAdd} {
			t.Run(name+"/"+opName, func(t *testing.T) {
				a, b := newPair(t, Config{})
				target, local := b.register(20, allAccess), a.random(8)
				a.do(target.at(op, 8), local.all()) // fills the key caches
				a.sync()
				clear(target.bytes)

				wr := target.at(op, 0)
				violation.spoil(b, &wr)
				wr.ID, wr.CompareAdd = 9, 1
				a.post(wr, local.all())
				if op == device.OpWrite {
					expectRefusal(t, a, b, violation.code.Tagged())
				} else {
					expectRefusal(t, a, b, violation.code)
					assert.EqualValues(t, 9, a.complete(device.StatusRemoteAccess).ID)
				}
				assert.Equal(t, make([]byte, 20), target.bytes)
			})
		}
	}
}

func TestOutstandingWriteGetsTheBlame(t *testing.T) {
	a, b := newPair(t, Config{})
	a.post(device.SendWR{ID: 3, Opcode: device.OpWrite, RKey: 1}, a.register(256<<20, 0).all())
	expectRefusal(t, a, b, wire.TaggedInvalidSTag)
	assert.EqualValues(t, 3, a.complete(device.StatusRemoteAccess).ID)
}

func TestMisalignedAtomicIsRefused(t *testing.T) {
	a, b := newPair(t, Config{})
	mr, err := b.pd.Register(make([]byte, 64)[1:], allAccess)
	require.NoError(t, err)
	target, local := memory{MR: mr}, a.random(8)
	a.do(target.at(device.OpFetchAdd, 7), local.all())
	a.post(target.at(device.OpFetchAdd, 0), local.all())
	expectRefusal(t, a, b, wire.Malformed)
	a.complete(device.StatusRemoteInvalid)
}

func TestSendLongerThanItsReceive(t *testing.T) {
	a, b := newPair(t, Config{})
	inbox := b.register(16, allAccess)
	b.recv(1, inbox.sge(0, 8))
	a.send(a.random(9).all())
	expectRefusal(t, a, b, wire.TooLong)
	b.complete(device.StatusLocalLength)
	assert.Equal(t, make([]byte, 16), inbox.bytes)
}

func TestLocalAccessIsChecked(t *testing.T) {
	for name, misuse := range map[string]func(a, b *end){
		"send from a dead region": func(a, _ *end) {
			good, dead := a.random(4096), a.random(8)
			_ = dead.Deregister()
			a.send(good.all(), dead.all())
		},
		"send past the end":     func(a, _ *end) { a.send(a.random(8).sge(1, 8)) },
		"read into read-only":   func(a, b *end) { a.post(b.random(8).at(device.OpRead, 0), a.register(8, 0).all()) },
		"atomic into read-only": func(a, b *end) { a.post(b.random(8).at(device.OpFetchAdd, 0), a.register(8, 0).all()) },
		"receive into read-only": func(a, b *end) {
			a.recv(1, a.register(8, 0).all())
			b.send(b.random(8).all())
		},
	} {
		t.Run(name, func(t *testing.T) {
			a, b := newPair(t, Config{})
			misuse(a, b)
			require.ErrorIs(t, a.expectBroken(), syscall.EACCES)
			a.complete(device.StatusLocalProtection)
			require.ErrorContains(t, b.expectBroken(), wire.LocalFailure.String())
		})
	}
}

// The race detector sees it if the device touches the memory afterwards.
func TestDeregisterIsAFence(t *testing.T) {
	withAndWithoutCRC(t, func(t *testing.T, config Config) {
		for _, op := range []device.Opcode{device.OpWrite, device.OpRead} {
			a, b := newPair(t, config)
			local, target := a.random(1<<20), b.register(1<<20, allAccess)
			for range 50 {
				a.post(target.at(op, 0), local.all())
			}
			a.next()
			require.NoError(t, target.Deregister())
			clear(target.bytes)
			a.post(target.at(op, 0), local.all())
			require.ErrorContains(t, b.expectBroken(), "revoked")
			assert.True(t, bytes.Equal(make([]byte, 1<<20), target.bytes))
		}
	})
}

func TestKeysAndAddressesFollowNoPattern(t *testing.T) {
	h, buf := newHost(t, Config{}), make([]byte, 8)
	var keyBits, addrBits uint64
	var first device.MR
	for range 100 {
		mr, err := h.pd.Register(buf, allAccess)
		require.NoError(t, err)
		require.NoError(t, mr.Deregister())
		if first == nil {
			first = mr
		}
		keyBits, addrBits = keyBits|uint64(mr.RKey()^first.RKey()), addrBits|(mr.Addr()^first.Addr())
	}
	assert.EqualValues(t, uint32(math.MaxUint32), keyBits)
	assert.Equal(t, uint64(1<<47-1<<12), addrBits&(1<<47-1))
}

// bind opens eight bytes of m, and returns a write through the window's new key.
func (e *end) bind(w device.Window, m memory, offset int) device.SendWR {
	e.t.Helper()
	wr := m.at(device.OpWrite, offset)
	var err error
	wr.RKey, err = e.qp.PostBind(device.BindWR{
		Window: w, MR: m.MR, Addr: wr.RemoteAddr, Length: 8, Access: device.AccessRemoteWrite, Flags: signalled,
	})
	require.NoError(e.t, err)
	return wr
}

func TestWindows(t *testing.T) {
	type scene struct {
		a, b   *end
		window device.Window
		region memory
		write  *device.SendWR
	}
	invalidate := func(s scene, op device.Opcode) device.SendWR { return device.SendWR{Opcode: op, RKey: s.write.RKey} }
	for name, test := range map[string]struct {
		kind device.WindowType
		code wire.Code
		act  func(scene)
	}{
		"past its end": {device.WindowType1, wire.TaggedOutOfBounds, func(s scene) { s.write.RemoteAddr++ }},
		"no right":     {device.WindowType1, wire.AccessDenied, func(s scene) { s.write.Opcode = device.OpRead }},
		"freed":        {device.WindowType2, wire.TaggedInvalidSTag, func(s scene) { _ = s.window.Dealloc() }},
		"region gone":  {device.WindowType1, wire.TaggedInvalidSTag, func(s scene) { _ = s.region.Deregister() }},
		"rebound": {device.WindowType1, wire.TaggedInvalidSTag, func(s scene) {
			s.a.do(s.b.bind(s.window, s.region, 8), s.a.random(8).all())
		}},
		"unbound": {device.WindowType1, wire.TaggedInvalidSTag, func(s scene) {
			_, _ = s.b.qp.PostBind(device.BindWR{Window: s.window})
		}},
		"invalidated twice and rebound": {device.WindowType2, wire.TaggedInvalidSTag, func(s scene) {
			s.b.do(invalidate(s, device.OpLocalInvalidate))
			s.b.do(invalidate(s, device.OpLocalInvalidate))
			s.b.bind(s.window, s.region, 8)
			s.b.succeed()
		}},
		"invalidated by the peer": {device.WindowType2, wire.TaggedInvalidSTag, func(s scene) {
			for range 2 {
				s.b.recv(1)
				s.a.do(invalidate(s, device.OpSendInvalidate))
				got := s.b.succeed()
				assert.Equal(s.a.t, device.RecvInvalidate, got.Kind)
				assert.EqualValues(s.a.t, s.write.RKey, got.Imm)
			}
		}},
		"type 1 invalidated by the peer": {device.WindowType1, wire.CannotInvalidate, func(s scene) {
			s.write.Opcode = device.OpSendInvalidate
			s.b.recv(1, s.b.random(8).all())
		}},
	} {
		t.Run(name, func(t *testing.T) {
			a, b := newPair(t, Config{})
			region, source := b.register(32, device.AccessLocalWrite|device.AccessBindWindow), a.random(8)
			window, err := b.pd.AllocWindow(test.kind)
			require.NoError(t, err)
			write := b.bind(window, region, 8)
			b.succeed()
			a.do(write, source.all())
			a.sync()
			assert.Equal(t, source.bytes, region.bytes[8:16])

			test.act(scene{a, b, window, region, &write})
			a.post(write, source.all())
			expectRefusal(t, a, b, test.code)
		})
	}
}

func TestOnlyAType1WindowServesOtherConnections(t *testing.T) {
	a, b := newPair(t, Config{})
	otherA, otherB := link(a.newEnd(device.QPConfig{}), b.newEnd(device.QPConfig{}), b.listen())
	region, source := b.register(8, allAccess), a.random(8)
	for _, kind := range []device.WindowType{device.WindowType1, device.WindowType2} {
		otherA.sync()
		window, err := b.pd.AllocWindow(kind)
		require.NoError(t, err)
		otherA.do(b.bind(window, region, 0), source.all())
	}
	expectRefusal(t, otherA, otherB, wire.TaggedForeignSTag)
	a.sync()
}

func TestBadBinds(t *testing.T) {
	_, b := newPair(t, Config{})
	window, err := b.pd.AllocWindow(device.WindowType2)
	require.NoError(t, err)
	for _, m := range []memory{
		b.register(7, allAccess), b.register(8, device.AccessLocalWrite), b.register(8, device.AccessBindWindow),
	} {
		_, err := b.qp.PostBind(device.BindWR{Window: window, MR: m.MR, Addr: m.Addr(), Length: 8, Access: device.AccessRemoteWrite})
		require.ErrorIs(t, err, syscall.EINVAL)
	}
	region := b.random(8)
	b.bind(window, region, 0)
	b.succeed()
	second := b.bind(window, region, 0)
	b.complete(device.StatusWindowBind)
	require.ErrorContains(t, b.expectBroken(), "still bound")
	assert.Nil(t, b.dev.keys.find(second.RKey))
}
