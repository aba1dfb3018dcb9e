package conformance

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/ep"
	"github.com/udapl/udapl/evd"
	"github.com/udapl/udapl/ia"
	"github.com/udapl/udapl/internal/testenv"
	"github.com/udapl/udapl/test/internal/rig"
)

// tellsWhy reports whether the device says what a peer refused. The kernel's soft
// iWARP only closes the connection.
func tellsWhy(h *rig.Host) bool { return h.Adapter != testenv.IWARP }

// offend posts a request that the peer must refuse, and checks how the connection ends.
func offend(t *testing.T, offender, victim *rig.End, request dat.Request, status dat.Status) {
	t.Helper()
	h := offender.Host
	offender.Start(request)
	completions, final := offender.UntilFinal()
	require.Len(t, completions, 1)
	_, victimsFinal := victim.UntilFinal()
	assert.Contains(t, []dat.EventNumber{dat.Broken, dat.Disconnected}, victimsFinal.Number)
	// On RoCE only the sender knows when it has stopped waiting for a receive.
	senderGaveUp := status == dat.StatusReceiverNotReady && h.Attr.Transport == ia.RoCE
	if !h.Kernel() && !senderGaveUp {
		assert.Equal(t, dat.Broken, victimsFinal.Number)
	}
	if tellsWhy(h) {
		assert.Equal(t, dat.Broken, final.Number)
	}

	got := completions[0].Status
	switch oneWay := request.Op == dat.OpSend || request.Op == dat.OpWrite; {
	case oneWay && h.Attr.Transport == ia.IWARP && got == dat.StatusSuccess: // it had reached TCP
	case tellsWhy(h):
		assert.Equal(t, status, got)
	default:
		assert.NotEqual(t, dat.StatusSuccess, got)
	}
}

func TestViolationEndsThatConnectionAlone(t *testing.T) {
	const size = 256
	// Each returns the peer's memory, and a way to it that must not work.
	violations := map[string]func(*testing.T, *rig.Host) ([]byte, dat.Remote){
		"wrong key": func(_ *testing.T, h *rig.Host) ([]byte, dat.Remote) {
			region := h.Zeros(size)
			remote := region.Remote()
			remote.Key ^= 0x400001
			return region.Bytes(), remote
		},
		"past the end": func(t *testing.T, h *rig.Host) ([]byte, dat.Remote) {
			memory := make([]byte, 2*size)
			region, err := h.Zone.Register(memory[:size], dat.AllPrivileges)
			require.NoError(t, err)
			remote := region.Remote()
			remote.Addr++
			return memory[size:], remote
		},
		"before the start": func(t *testing.T, h *rig.Host) ([]byte, dat.Remote) {
			memory := make([]byte, 2*size)
			region, err := h.Zone.Register(memory[size:], dat.AllPrivileges)
			require.NoError(t, err)
			remote := region.Remote()
			remote.Addr--
			return memory[:size], remote
		},
		"no privilege": func(_ *testing.T, h *rig.Host) ([]byte, dat.Remote) {
			region := h.Register(size, dat.LocalAccess)
			return region.Bytes(), region.Remote()
		},
		"another zone": func(t *testing.T, h *rig.Host) ([]byte, dat.Remote) {
			region, err := rig.Get(t, h.IA.NewPZ).Register(make([]byte, size), dat.AllPrivileges)
			require.NoError(t, err)
			return region.Bytes(), region.Remote()
		},
		"closed region": func(t *testing.T, h *rig.Host) ([]byte, dat.Remote) {
			region := h.Zeros(size)
			require.NoError(t, region.Close())
			return region.Bytes(), region.Remote()
		},
	}
	for name, violation := range violations {
		t.Run(name, func(t *testing.T) {
			rig.Each(t, func(t *testing.T, h *rig.Host) {
				bystander, itsPeer := h.Pair()
				for _, op := range []dat.Op{dat.OpWrite, dat.OpRead} {
					offender, victim := h.Pair()
					local := h.Data(size)
					memory, remote := violation(t, h.Peer())
					offend(t, offender, victim, rig.Transfer(op, 1, remote, local.All()), dat.StatusRemoteAccess)
					untouched(t, memory, "the victim's memory")
					same(t, rig.Noise(size), local.Bytes(), "the offender's memory")
				}
				bystander.Tell(itsPeer)
			})
		})
	}
}

func TestEachRemotePrivilegeGrantsOnlyItself(t *testing.T) {
	rig.Each(t, func(t *testing.T, h *rig.Host) {
		needs := map[dat.Op]dat.Privileges{dat.OpWrite: dat.RemoteWrite, dat.OpRead: dat.RemoteRead}
		all := dat.RemoteWrite | dat.RemoteRead
		if h.Attr.Atomics {
			needs[dat.OpFetchAdd], all = dat.RemoteAtomic, all|dat.RemoteAtomic
		}
		for op, need := range needs {
			client, server := h.Pair()
			local := h.Zeros(8).All()
			client.Do(rig.Transfer(op, 1, h.Peer().Register(8, need).Remote(), local))
			client.Tell(server)
			offend(t, client, server, rig.Transfer(op, 2, h.Peer().Register(8, all&^need).Remote(), local), dat.StatusRemoteAccess)
		}
	})
}

func TestMessageLongerThanItsReceive(t *testing.T) {
	rig.Each(t, func(t *testing.T, h *rig.Host) {
		recvs := h.NewQueue(evd.Config{})
		victim, offender := h.PairWith(ep.Config{RecvEVD: recvs.EVD}, ep.Config{})
		inbox := h.Zeros(200)
		victim.Recv(1, inbox.Segment(0, 100))
		victim.Recv(2, inbox.Segment(100, 100))
		offend(t, offender, victim, dat.Request{Op: dat.OpSend, Segments: []dat.Segment{h.Peer().Data(101).All()}}, dat.StatusRemoteResponder)

		status := dat.StatusLocalLength
		if h.Adapter == testenv.RoCE {
			status = dat.StatusLocalEP // the driver's own choice
		}
		assert.Zero(t, recvs.Completed(dat.OpRecv, 1, status).Length)
		recvs.Completed(dat.OpRecv, 2, dat.StatusFlushed)
		untouched(t, inbox.Bytes()[100:], "what follows the receive")
	})
}

func TestMessageWaitsForAReceive(t *testing.T) {
	rig.EachWith(t, ia.Config{Soft: ia.SoftConfig{ReceiveWait: testenv.Patience}}, func(t *testing.T, h *rig.Host) {
		if h.Kernel() && h.Attr.Transport == ia.IWARP {
			t.Skip("the Transport is iWARP, which ends the connection instead")
		}
		client, server := h.Pair()
		message, inbox := h.Data(100), h.Peer().Zeros(100)
		client.Send(1, message.All())
		refused(t, dat.ErrTimeoutExpired, rig.Err(server.EVD.Wait(briefly(t))))
		server.Recv(2, inbox.All())
		server.Done(dat.OpRecv, 2)
		client.Done(dat.OpSend, 1)
		same(t, message.Bytes(), inbox.Bytes(), "the message")
	})
}

func TestMessageThatFindsNoReceiveInTime(t *testing.T) {
	rig.EachWith(t, ia.Config{Soft: ia.SoftConfig{ReceiveWait: moment}}, func(t *testing.T, h *rig.Host) {
		l := h.Peer().Listen(ia.ListenOptions{})
		client, server := h.NewEnd(ep.Config{}), h.Peer().NewEnd(ep.Config{})
		impatient := dat.TransportOptions{RNRRetries: dat.None}
		client.Dial(l, ep.ConnectOptions{Transport: impatient})
		require.NoError(t, server.Accept(l.Request(), ep.AcceptOptions{Transport: impatient}))
		server.Expect(dat.Established)
		client.Expect(dat.Established)
		offend(t, client, server, dat.Request{Op: dat.OpSend}, dat.StatusReceiverNotReady)
	})
}

func TestClosedRegionIsNotFilledByItsReceive(t *testing.T) {
	rig.Each(t, func(t *testing.T, h *rig.Host) {
		client, server := h.Pair()
		inbox := h.Peer().Zeros(100)
		server.Recv(1, inbox.All())
		require.NoError(t, inbox.Close())
		client.Send(2, h.Data(100).All())
		completions, final := server.UntilFinal()
		require.Len(t, completions, 1)
		require.Error(t, completions[0].Err)
		assert.Equal(t, dat.Broken, final.Number)
		untouched(t, inbox.Bytes(), "the former region")
	})
}

func TestDeviceFaultIsAlsoAnAsynchronousEvent(t *testing.T) {
	h := rig.Open(t, testenv.Soft, ia.Config{}) // the kernel's devices raise none for this
	client, server := h.Pair()
	offend(t, client, server, rig.Transfer(dat.OpWrite, 1, dat.Remote{Length: 8, Key: 1}, h.Zeros(8).All()), dat.StatusRemoteAccess)
	event := h.Peer().Async.Expect(dat.AsyncEPBroken)
	assert.Same(t, server.EP, event.EP)
	require.Error(t, event.Err)
}
