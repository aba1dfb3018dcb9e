package soft

import (
	"math/rand/v2"
	"net/netip"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/udapl/udapl/internal/device"
)

const (
	// patience bounds every wait for something that must happen.
	patience = 30 * time.Second
	// brief is a time limit that a test means to run into.
	brief = 100 * time.Millisecond

	allAccess = device.AccessLocalWrite | device.AccessRemoteWrite | device.AccessRemoteRead |
		device.AccessRemoteAtomic | device.AccessBindWindow
	signalled = device.SendSignaled
)

var (
	loopback = netip.MustParseAddr("127.0.0.1")
	terms    = device.ConnParam{ReadsIn: 4, ReadsOut: 4}
)

// host is a device, with its events on a channel.
type host struct {
	t      testing.TB
	dev    *adapter
	pd     device.PD
	events chan device.Event
	// answersLate leaves a peer's disconnect for the test to answer.
	answersLate atomic.Bool
}

func newHost(t testing.TB, config Config) *host {
	t.Helper()
	if !config.Addr.IsValid() {
		config.Addr = loopback
	}
	dev, err := Open(config)
	require.NoError(t, err)
	h := &host{t: t, dev: dev.(*adapter), events: make(chan device.Event, 1024)}
	h.pd, err = dev.AllocPD()
	require.NoError(t, err)
	var pump sync.WaitGroup
	pump.Go(func() {
		for event, err := dev.NextEvent(); err == nil; event, err = dev.NextEvent() {
			if event.Kind == device.Disconnected && !h.answersLate.Load() {
				_ = event.ID.Disconnect()
			}
			select {
			case h.events <- event:
			case <-h.dev.ctx.Done():
			}
		}
	})
	t.Cleanup(func() {
		require.NoError(t, dev.Close())
		pump.Wait()
	})
	return h
}

func (h *host) expect(kind device.EventKind) device.Event {
	h.t.Helper()
	select {
	case event := <-h.events:
		require.Equal(h.t, kind.String(), event.Kind.String(), "its error is %v", event.Err)
		return event
	case <-time.After(patience):
		require.FailNow(h.t, "no event", "wanted %v", kind)
		return device.Event{}
	}
}

// expectBroken returns the cause of a failed connection.
func (h *host) expectBroken() error {
	h.t.Helper()
	err := h.expect(device.QPError).Err
	h.expect(device.Disconnected)
	return err
}

func (h *host) newID() device.ID {
	id, err := h.dev.CreateID()
	require.NoError(h.t, err)
	return id
}

func (h *host) listen() netip.AddrPort {
	id := h.newID()
	require.NoError(h.t, id.Listen(0, 1))
	return id.LocalAddr()
}

// memory is a registered buffer.
type memory struct {
	device.MR
	bytes []byte
}

func (h *host) register(size int, access device.Access) memory {
	bytes := make([]byte, size)
	mr, err := h.pd.Register(bytes, access)
	require.NoError(h.t, err)
	return memory{mr, bytes}
}

func (h *host) random(size int) memory {
	m := h.register(size, allAccess)
	_, _ = rand.NewChaCha8([32]byte{byte(size)}).Read(m.bytes)
	return m
}

func (m memory) sge(offset, length int) device.SGE {
	return device.SGE{Addr: m.Addr() + uint64(offset), Length: uint32(length), LKey: m.LKey()}
}

func (m memory) all() device.SGE { return m.sge(0, len(m.bytes)) }

// at aims a request at m.
func (m memory) at(op device.Opcode, offset int) device.SendWR {
	return device.SendWR{Opcode: op, RKey: m.RKey(), RemoteAddr: m.Addr() + uint64(offset), Flags: signalled}
}

// end is one side of a connection.
type end struct {
	*host
	id device.ID
	qp device.QP
	cq device.CQ
}

func (h *host) newEnd(config device.QPConfig) *end {
	if config.RecvCQ == nil {
		config.RecvCQ = newCQ(h.dev, device.CQConfig{})
	}
	if config.SendCQ == nil {
		config.SendCQ = config.RecvCQ
	}
	config.SendDepth, config.RecvDepth, config.SendSGE, config.RecvSGE = 256, 256, 4, 4
	qp, err := h.pd.CreateQP(config)
	require.NoError(h.t, err)
	return &end{host: h, qp: qp, cq: config.RecvCQ}
}

func (e *end) connect(dst netip.AddrPort, param device.ConnParam) *end {
	e.t.Helper()
	e.id = e.newID()
	require.NoError(e.t, e.id.ResolveAddr(dst, patience))
	e.expect(device.AddrResolved)
	require.NoError(e.t, e.id.ResolveRoute(device.Path{}, 0, patience))
	e.expect(device.RouteResolved)
	require.NoError(e.t, e.id.Connect(e.qp, param))
	return e
}

func (e *end) accept(param device.ConnParam) *end {
	e.t.Helper()
	e.id = e.expect(device.ConnectRequest).ID
	require.NoError(e.t, e.id.Accept(e.qp, param))
	return e
}

// link connects two ends on different hosts, through addr.
func link(active, passive *end, addr netip.AddrPort) (_, _ *end) {
	active.t.Helper()
	active.connect(addr, terms)
	passive.accept(terms).expect(device.Established)
	active.expect(device.Established)
	return active, passive
}

func newPair(t testing.TB, config Config) (active, passive *end) {
	t.Helper()
	a, b := newHost(t, config), newHost(t, config)
	return link(a.newEnd(device.QPConfig{}), b.newEnd(device.QPConfig{}), b.listen())
}

// withAndWithoutCRC runs a test both ways, since input takes different paths.
func withAndWithoutCRC(t *testing.T, test func(*testing.T, Config)) {
	t.Run("CRC", func(t *testing.T) { test(t, Config{}) })
	t.Run("no CRC", func(t *testing.T) { test(t, Config{NoCRC: true}) })
}

func (e *end) post(wr device.SendWR, sges ...device.SGE) {
	e.t.Helper()
	wr.NumSGE = uint16(len(sges))
	_, err := e.qp.PostSend([]device.SendWR{wr}, sges)
	require.NoError(e.t, err)
}

func (e *end) send(sges ...device.SGE) {
	e.t.Helper()
	e.post(device.SendWR{Opcode: device.OpSend}, sges...)
}

func (e *end) recv(id device.WRID, sges ...device.SGE) {
	e.t.Helper()
	_, err := e.qp.PostRecv([]device.RecvWR{{ID: id, NumSGE: uint16(len(sges))}}, sges)
	require.NoError(e.t, err)
}

// next waits for a completion as an event dispatcher does.
func (e *end) next() device.Completion {
	e.t.Helper()
	deadline := time.Now().Add(patience)
	defer time.AfterFunc(patience, e.cq.Wake).Stop()
	var got [1]device.Completion
	for armed := false; ; armed = !armed {
		if n, _ := e.cq.Poll(got[:]); n == 1 {
			return got[0]
		}
		require.True(e.t, time.Now().Before(deadline), "no completion")
		if armed {
			e.cq.Park()
		} else {
			require.NoError(e.t, e.cq.Arm(false))
		}
	}
}

func (e *end) complete(status device.Status) device.Completion {
	e.t.Helper()
	got := e.next()
	require.Equal(e.t, status.String(), got.Status.String())
	require.Equal(e.t, e.qp.Num(), got.QP)
	return got
}

func (e *end) succeed() device.Completion {
	e.t.Helper()
	return e.complete(device.StatusSuccess)
}

// do posts a signalled request and waits for its success.
func (e *end) do(wr device.SendWR, sges ...device.SGE) {
	e.t.Helper()
	wr.Flags |= signalled
	e.post(wr, sges...)
	e.succeed()
}

// sync returns once the peer has acted on everything posted before.
func (e *end) sync() {
	e.t.Helper()
	e.do(device.SendWR{Opcode: device.OpRead})
}

// drain returns the completions that are there now.
func (e *end) drain() []device.Completion {
	got := make([]device.Completion, 1024)
	n, err := e.cq.Poll(got)
	require.NoError(e.t, err)
	return got[:n]
}

// abort is DAT's abrupt disconnect.
func (e *end) abort() {
	for _, step := range []func() error{e.id.Disconnect, e.qp.SetError, e.qp.Destroy, e.id.Destroy} {
		require.NoError(e.t, step())
	}
}

// until waits for something inside a connection, of which no event tells.
func (e *end) until(condition func(*conn) bool) {
	e.t.Helper()
	c := e.id.(*cmID).conn
	require.Eventually(e.t, func() bool {
		c.mu.Lock()
		defer c.mu.Unlock()
		return condition(c)
	}, patience, time.Millisecond)
}

// expireDeadline brings a running time limit forward, where a brief one could
// end too early on a busy machine.
func (e *end) expireDeadline() {
	e.t.Helper()
	c := e.id.(*cmID).conn
	c.mu.Lock()
	defer c.mu.Unlock()
	require.NotZero(e.t, c.clock.deadline)
	c.setDeadline(0)
}

func starved(c *conn) bool { return c.rx.starved }
