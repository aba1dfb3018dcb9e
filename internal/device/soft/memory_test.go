package soft

import (
	"bytes"
	"math"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/udapl/udapl/internal/device"
	"github.com/udapl/udapl/internal/device/devicetest"
	"github.com/udapl/udapl/internal/device/emul"
	"github.com/udapl/udapl/internal/device/soft/wire"
)

// expectRefusal checks that both sides report the target's Terminate.
func expectRefusal(t *testing.T, initiator, target *end, code wire.Code) {
	t.Helper()
	require.ErrorContains(t, target.ExpectBroken(), "this side ended the connection because the peer sent "+code.String())
	require.ErrorContains(t, initiator.ExpectBroken(), "the peer ended the connection, reporting "+code.String())
}

func TestRemoteAccessIsChecked(t *testing.T) {
	var target memory
	violations := map[string]struct {
		code  wire.Code
		spoil func(*end, *device.SendWR)
	}{
		"wrong key":        {wire.InvalidSTag, func(_ *end, wr *device.SendWR) { wr.RKey++ }},
		"before the start": {wire.OutOfBounds, func(_ *end, wr *device.SendWR) { wr.RemoteAddr -= 8 }},
		"past the end":     {wire.OutOfBounds, func(_ *end, wr *device.SendWR) { wr.RemoteAddr += 16 }},
		"wrapping":         {wire.OffsetWraps, func(_ *end, wr *device.SendWR) { wr.RemoteAddr = math.MaxUint64 - 7 }},
		"no right": {wire.AccessDenied, func(b *end, wr *device.SendWR) {
			*wr = b.Register(16, allAccess&^map[device.Opcode]device.Access{
				device.OpWrite: device.AccessRemoteWrite, device.OpRead: device.AccessRemoteRead,
				device.OpFetchAdd: device.AccessRemoteAtomic,
			}[wr.Opcode]).At(wr.Opcode, 0)
		}},
		"other zone": {wire.ForeignSTag, func(b *end, wr *device.SendWR) {
			b.PD, _ = b.Dev.AllocPD()
			*wr = b.Register(16, allAccess).At(wr.Opcode, 0)
		}},
		"deregistered": {wire.InvalidSTag, func(*end, *device.SendWR) { _ = target.Close() }},
	}
	for name, violation := range violations {
		for opName, op := range map[string]device.Opcode{"write": device.OpWrite, "read": device.OpRead, "add": device.OpFetchAdd} {
			t.Run(name+"/"+opName, func(t *testing.T) {
				a, b := newPair(t, Settings{})
				local := a.Random(8)
				target = b.Register(20, allAccess)
				a.Do(target.At(op, 8), local.All()) // fills the key caches
				a.Sync()
				clear(target.Bytes)

				wr := target.At(op, 0)
				violation.spoil(b, &wr)
				wr.ID, wr.CompareAdd = 9, 1
				a.Post(wr, local.All())
				if op == device.OpWrite {
					expectRefusal(t, a, b, violation.code.Tagged())
				} else {
					expectRefusal(t, a, b, violation.code)
					assert.EqualValues(t, 9, a.Complete(device.StatusRemoteAccess).ID)
				}
				assert.Equal(t, make([]byte, 20), target.Bytes)
			})
		}
	}
}

func TestOutstandingWriteGetsTheBlame(t *testing.T) {
	a, b := newPair(t, Settings{})
	a.Post(device.SendWR{ID: 3, Opcode: device.OpWrite, RKey: 1}, a.Register(256<<20, 0).All())
	expectRefusal(t, a, b, wire.TaggedInvalidSTag)
	assert.EqualValues(t, 3, a.Complete(device.StatusRemoteAccess).ID)
}

func TestMisalignedAtomicIsRefused(t *testing.T) {
	a, b := newPair(t, Settings{})
	mr, err := b.PD.Register(make([]byte, 64)[1:], allAccess)
	require.NoError(t, err)
	target, local := memory{MR: mr}, a.Random(8)
	a.Do(target.At(device.OpFetchAdd, 7), local.All())
	a.Post(target.At(device.OpFetchAdd, 0), local.All())
	expectRefusal(t, a, b, wire.Malformed)
	a.Complete(device.StatusRemoteInvalid)
}

func TestSendLongerThanItsReceive(t *testing.T) {
	a, b := newPair(t, Settings{})
	inbox := b.Register(16, allAccess)
	b.Recv(1, inbox.SGE(0, 8))
	a.Send(a.Random(9).All())
	expectRefusal(t, a, b, wire.TooLong)
	b.Complete(device.StatusLocalLength)
	assert.Equal(t, make([]byte, 16), inbox.Bytes)
}

func TestLocalAccessIsChecked(t *testing.T) {
	for name, misuse := range map[string]func(a, b *end){
		"send from a dead region": func(a, _ *end) {
			good, dead := a.Random(4096), a.Random(8)
			_ = dead.Deregister()
			a.Send(good.All(), dead.All())
		},
		"send past the end":     func(a, _ *end) { a.Send(a.Random(8).SGE(1, 8)) },
		"read into read-only":   func(a, b *end) { a.Post(b.Random(8).At(device.OpRead, 0), a.Register(8, 0).All()) },
		"atomic into read-only": func(a, b *end) { a.Post(b.Random(8).At(device.OpFetchAdd, 0), a.Register(8, 0).All()) },
		"receive into read-only": func(a, b *end) {
			a.Recv(1, a.Register(8, 0).All())
			b.Send(b.Random(8).All())
		},
	} {
		t.Run(name, func(t *testing.T) {
			a, b := newPair(t, Settings{})
			misuse(a, b)
			require.ErrorIs(t, a.ExpectBroken(), syscall.EACCES)
			a.Complete(device.StatusLocalProtection)
			require.ErrorContains(t, b.ExpectBroken(), wire.LocalFailure.String())
		})
	}
}

// TestUnmappedAfterDeregister shows that reads stop too.
func TestDeregisterIsAFence(t *testing.T) {
	onEveryTransport(t, func(t *testing.T, config Config) {
		for _, op := range []device.Opcode{device.OpWrite, device.OpRead} {
			a, b := newPair(t, config)
			local, target := a.Random(1<<20), b.Register(1<<20, allAccess)
			for range 50 {
				a.Post(target.At(op, 0), local.All())
			}
			a.Completion()
			require.NoError(t, target.Deregister())
			clear(target.Bytes)
			a.Post(target.At(op, 0), local.All())
			require.ErrorContains(t, b.ExpectBroken(), "revoked")
			assert.True(t, bytes.Equal(make([]byte, 1<<20), target.Bytes))
		}
	})
}

func TestKeysAndAddressesFollowNoPattern(t *testing.T) {
	h, buf := newHost(t, Settings{}), make([]byte, 8)
	var keyBits, addrBits uint64
	var first device.MR
	for range 100 {
		mr, err := h.PD.Register(buf, allAccess)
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
			s.a.Do(s.b.Bind(s.window, s.region, 8), s.a.Random(8).All())
		}},
		"unbound": {device.WindowType1, wire.TaggedInvalidSTag, func(s scene) {
			_, _ = s.b.QP.PostBind(device.BindWR{Window: s.window})
		}},
		"invalidated twice and rebound": {device.WindowType2, wire.TaggedInvalidSTag, func(s scene) {
			s.b.Do(invalidate(s, device.OpLocalInvalidate))
			s.b.Do(invalidate(s, device.OpLocalInvalidate))
			s.b.Bind(s.window, s.region, 8)
			s.b.Succeed()
		}},
		"invalidated by the peer": {device.WindowType2, wire.TaggedInvalidSTag, func(s scene) {
			for range 2 {
				s.b.Recv(1)
				s.a.Do(invalidate(s, device.OpSendInvalidate))
				got := s.b.Succeed()
				assert.Equal(s.a.T, device.RecvInvalidate, got.Kind)
				assert.EqualValues(s.a.T, s.write.RKey, got.Imm)
			}
		}},
		"type 1 invalidated by the peer": {device.WindowType1, wire.CannotInvalidate, func(s scene) {
			s.write.Opcode = device.OpSendInvalidate
			s.b.Recv(1, s.b.Random(8).All())
		}},
	} {
		t.Run(name, func(t *testing.T) {
			a, b := newPair(t, Settings{})
			region, source := b.Register(32, device.AccessLocalWrite|device.AccessBindWindow), a.Random(8)
			window, err := b.PD.AllocWindow(test.kind)
			require.NoError(t, err)
			write := b.Bind(window, region, 8)
			b.Succeed()
			a.Do(write, source.All())
			a.Sync()
			assert.Equal(t, source.Bytes, region.Bytes[8:16])

			test.act(scene{a, b, window, region, &write})
			a.Post(write, source.All())
			expectRefusal(t, a, b, test.code)
		})
	}
}

func TestOnlyAType1WindowServesOtherConnections(t *testing.T) {
	a, b := newPair(t, Settings{})
	otherA, otherB := devicetest.Link(a.NewEnd(device.QPConfig{}), b.NewEnd(device.QPConfig{}), b.Listen())
	region, source := b.Register(8, allAccess), a.Random(8)
	for _, kind := range []device.WindowType{device.WindowType1, device.WindowType2} {
		otherA.Sync()
		window, err := b.PD.AllocWindow(kind)
		require.NoError(t, err)
		otherA.Do(b.Bind(window, region, 0), source.All())
	}
	expectRefusal(t, otherA, otherB, wire.TaggedForeignSTag)
	a.Sync()
}

func TestBadBinds(t *testing.T) {
	_, b := newPair(t, Settings{})
	window, err := b.PD.AllocWindow(device.WindowType2)
	require.NoError(t, err)
	for _, m := range []memory{
		b.Register(7, allAccess), b.Register(8, device.AccessLocalWrite), b.Register(8, device.AccessBindWindow),
	} {
		_, err := b.QP.PostBind(device.BindWR{Window: window, MR: m.MR, Addr: m.Addr(), Length: 8, Access: device.AccessRemoteWrite})
		require.ErrorIs(t, err, syscall.EINVAL)
	}
	region := b.Random(8)
	b.Bind(window, region, 0)
	b.Succeed()
	second := b.Bind(window, region, 0)
	b.Complete(device.StatusWindowBind)
	require.ErrorContains(t, b.ExpectBroken(), "still bound")
	assert.Equal(t, emul.InvalidKey, connOf(b).qp.Invalidate(second.RKey), "its key is still reserved")
}
