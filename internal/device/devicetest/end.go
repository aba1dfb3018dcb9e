package devicetest

import (
	"errors"
	"net/netip"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/udapl/udapl/internal/device"
)

// The size of each work queue of an [End].
const (
	Depth  = 256
	MaxSGE = 4
)

// Terms returns connection parameters that every device takes.
func Terms() device.ConnParam {
	const aboutOneMillisecond = 12
	return device.ConnParam{
		ReadsIn: 4, ReadsOut: 4, Retries: device.MaxRetries, RNRRetries: device.MaxRetries, RNRTimer: aboutOneMillisecond,
	}
}

// End is one side of a connection.
type End struct {
	*Host
	ID device.ID
	QP device.QP
	CQ device.CQ // of its receives, and by default of its sends

	destroyQP func() error
}

// NewEnd makes a queue pair, and any completion queue that config lacks.
func (h *Host) NewEnd(config device.QPConfig) *End {
	if config.RecvCQ == nil {
		config.RecvCQ = h.NewCQ()
	}
	if config.SendCQ == nil {
		config.SendCQ = config.RecvCQ
	}
	config.SendDepth, config.RecvDepth, config.SendSGE, config.RecvSGE = Depth, Depth, MaxSGE, MaxSGE
	qp, err := h.PD.CreateQP(config)
	require.NoError(h.T, err)
	destroy := h.Own(func() error { return errors.Join(qp.SetError(), qp.Destroy()) })
	return &End{Host: h, QP: qp, CQ: config.RecvCQ, destroyQP: destroy}
}

// Connect resolves dst, and asks for a connection.
func (e *End) Connect(dst netip.AddrPort, param device.ConnParam) *End {
	e.T.Helper()
	e.ID = e.NewID()
	require.NoError(e.T, e.ID.ResolveAddr(dst, Patience))
	e.Expect(device.AddrResolved)
	require.NoError(e.T, e.ID.ResolveRoute(device.Path{}, 0, Patience))
	e.Expect(device.RouteResolved)
	require.NoError(e.T, e.ID.Connect(e.QP, param))
	return e
}

// Accept waits for a request, and accepts it.
func (e *End) Accept(param device.ConnParam) *End {
	e.T.Helper()
	e.ID = e.Expect(device.ConnectRequest).ID
	require.NoError(e.T, e.ID.Accept(e.QP, param))
	return e
}

// Link connects two ends on different hosts, through addr.
func Link(active, passive *End, addr netip.AddrPort) (_, _ *End) {
	active.T.Helper()
	active.Connect(addr, Terms())
	passive.Accept(Terms()).Expect(device.Established)
	active.Expect(device.Established)
	return active, passive
}

// Pair returns a new connection from near to far.
func Pair(near, far *Host) (active, passive *End) {
	near.T.Helper()
	return Link(near.NewEnd(device.QPConfig{}), far.NewEnd(device.QPConfig{}), far.Listen())
}

// Post posts one request.
func (e *End) Post(wr device.SendWR, sges ...device.SGE) {
	e.T.Helper()
	wr.NumSGE = uint16(len(sges))
	_, err := e.QP.PostSend([]device.SendWR{wr}, sges)
	require.NoError(e.T, err)
}

// Send posts a send that is not signalled.
func (e *End) Send(sges ...device.SGE) {
	e.T.Helper()
	e.Post(device.SendWR{Opcode: device.OpSend}, sges...)
}

// Recv posts one receive.
func (e *End) Recv(id device.WRID, sges ...device.SGE) {
	e.T.Helper()
	_, err := e.QP.PostRecv([]device.RecvWR{{ID: id, NumSGE: uint16(len(sges))}}, sges)
	require.NoError(e.T, err)
}

// Completion waits for a completion, as an event dispatcher does.
func (e *End) Completion() device.Completion {
	e.T.Helper()
	deadline := time.Now().Add(Patience)
	defer time.AfterFunc(Patience, e.CQ.Wake).Stop()
	var got [1]device.Completion
	for armed := false; ; armed = !armed {
		if n, _ := e.CQ.Poll(got[:]); n == 1 {
			return got[0]
		}
		require.True(e.T, time.Now().Before(deadline), "no completion")
		if armed {
			e.CQ.Park()
		} else {
			require.NoError(e.T, e.CQ.Arm(false))
		}
	}
}

// Complete waits for a completion, which must have that status.
func (e *End) Complete(status device.Status) device.Completion {
	e.T.Helper()
	got := e.Completion()
	require.Equal(e.T, status.String(), got.Status.String())
	require.Equal(e.T, e.QP.Num(), got.QP)
	return got
}

// Succeed waits for a successful completion.
func (e *End) Succeed() device.Completion {
	e.T.Helper()
	return e.Complete(device.StatusSuccess)
}

// Do posts a signalled request, and waits for its success.
func (e *End) Do(wr device.SendWR, sges ...device.SGE) {
	e.T.Helper()
	wr.Flags |= device.SendSignaled
	e.Post(wr, sges...)
	e.Succeed()
}

// Sync returns once the peer has acted on everything posted before.
func (e *End) Sync() {
	e.T.Helper()
	e.Do(device.SendWR{Opcode: device.OpRead, RKey: device.EmptyKey, RemoteAddr: device.EmptyAddr})
}

// Drain returns the completions that are there now.
func (e *End) Drain() []device.Completion {
	got := make([]device.Completion, 1024)
	n, err := e.CQ.Poll(got)
	require.NoError(e.T, err)
	return got[:n]
}

// Bind posts a signalled bind of eight bytes of m, and returns a write through the new key.
func (e *End) Bind(w device.Window, m Memory, offset int) device.SendWR {
	e.T.Helper()
	wr := m.At(device.OpWrite, offset)
	var err error
	wr.RKey, err = e.QP.PostBind(device.BindWR{
		Window: w, MR: m.MR, Addr: wr.RemoteAddr, Length: 8, Access: device.AccessRemoteWrite, Flags: device.SendSignaled,
	})
	require.NoError(e.T, err)
	return wr
}

// Abort is DAT's abrupt disconnect.
func (e *End) Abort() {
	e.T.Helper()
	require.NoError(e.T, e.Disconnect(e.ID))
	require.NoError(e.T, e.destroyQP())
	require.NoError(e.T, e.Destroy(e.ID))
}
