package rc

import (
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/udapl/udapl/internal/device"
	"github.com/udapl/udapl/internal/device/emul"
	"github.com/udapl/udapl/internal/device/roce/wire"
)

const (
	testMTU   = 256
	latency   = 50 * time.Microsecond
	depth     = 64
	allAccess = device.AccessLocalWrite | device.AccessRemoteWrite | device.AccessRemoteRead | device.AccessRemoteAtomic |
		device.AccessBindWindow
)

// end is one side of a connection in virtual time. It is its own link and owner.
type end struct {
	*Conn
	t      *testing.T
	peer   *end
	pd     device.PD
	queue  device.QP
	sendCQ device.CQ
	recvCQ device.CQ

	packet []byte // reserved

	mu     sync.Mutex
	sent   []wire.Header
	causes []error
	// delays says when each copy of a packet arrives. With none it is lost.
	delays func(*wire.Header) []time.Duration
	// lastArrival keeps packets of equal delay in order, which timers alone would not.
	lastArrival time.Time
}

func testConfig() Config {
	return Config{
		MTU: testMTU, ReadsIn: 4, ReadsOut: 4, Retries: 6, RNRRetries: device.MaxRetries, RNRTimer: 12, AckTimeout: time.Second,
		SendPSN: 1<<24 - 20, RecvPSN: 1<<24 - 20,
	}
}

// simulate runs test on a connection whose sequence numbers are about to wrap.
func simulate(t *testing.T, config Config, test func(t *testing.T, a, b *end)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		a, b := newEnd(t, config), newEnd(t, config)
		a.peer, b.peer = b, a
		defer run(time.Hour)
		defer a.Abandon()
		defer b.Abandon()
		test(t, a, b)
	})
}

func run(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func newEnd(t *testing.T, config Config) *end {
	// A poller that was never opened has no goroutine, and still runs its timer.
	dev := emul.NewDevice(device.Attr{}, new(emul.Poller))
	e := &end{t: t, pd: must(dev.AllocPD()), sendCQ: must(dev.CreateCQ(device.CQConfig{})), recvCQ: must(dev.CreateCQ(device.CQConfig{}))}
	e.queue = must(e.pd.CreateQP(device.QPConfig{
		SendCQ: e.sendCQ, RecvCQ: e.recvCQ, SendDepth: depth, RecvDepth: depth, SendSGE: 2, RecvSGE: 2,
	}))
	qp := must(dev.Own(e.queue))
	e.Conn = New(qp, e, new(atomic.Uint64))
	require.NoError(t, qp.Attach(e.Conn, func() error { return nil }))
	e.lose(func(*wire.Header) bool { return false })
	e.Start(config, link{e})
	return e
}

func (e *end) Failed(cause error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.causes = append(e.causes, cause)
}

func (*end) Started() {}
func (*end) Stopped() {}

func (e *end) failures() []error {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.causes
}

// lose says which of e's packets are lost.
func (e *end) lose(lost func(*wire.Header) bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.delays = func(h *wire.Header) []time.Duration {
		if lost(h) {
			return nil
		}
		return []time.Duration{latency}
	}
}

// loseFirst loses the first n of e's packets that have an opcode.
func (e *end) loseFirst(n int, op wire.Opcode) {
	e.lose(func(h *wire.Header) bool {
		if h.Opcode == op {
			n--
		}
		return h.Opcode == op && n >= 0
	})
}

// count counts e's packets that have an opcode.
func (e *end) count(op wire.Opcode) (n int) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, h := range e.sent {
		if h.Opcode == op {
			n++
		}
	}
	return n
}

func (e *end) lastSent() wire.Header {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.sent[len(e.sent)-1]
}

type link struct{ *end }

func (l link) Reserve(size int) []byte {
	l.packet = make([]byte, size)
	return l.packet
}

func (l link) Commit() {
	l.mu.Lock()
	defer l.mu.Unlock()
	var h wire.Header
	payload, ok := h.Parse(l.packet)
	if !ok {
		l.t.Errorf("sent a malformed packet: %x", l.packet)
	}
	l.sent = append(l.sent, h)
	for _, delay := range l.delays(&h) {
		if delay == latency {
			delay = max(delay, time.Until(l.lastArrival)+1)
			l.lastArrival = time.Now().Add(delay)
		}
		time.AfterFunc(delay, func() { l.peer.inject(h, payload) })
	}
}

func (link) Flush() {}

func (e *end) inject(h wire.Header, payload []byte) {
	e.BeginInput()
	e.Receive(&h, payload)
	e.EndInput()
}

type memory struct {
	device.MR
	bytes []byte
}

// noise registers size bytes that are random.
func (e *end) noise(size int, seed uint64) memory {
	bytes := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{byte(seed), byte(seed >> 8)}).Read(bytes)
	return memory{must(e.pd.Register(bytes, allAccess)), bytes}
}

// sges names a part of m, in two pieces if it can.
func (m memory) sges(offset, length int) (sges []device.SGE) {
	for _, n := range []int{length / 3, length - length/3} {
		if n > 0 {
			sges = append(sges, device.SGE{Addr: m.Addr() + uint64(offset), Length: uint32(n), LKey: m.LKey()})
		}
		offset += n
	}
	return sges
}

func (m memory) all() []device.SGE { return m.sges(0, len(m.bytes)) }

func (m memory) word(offset int) []device.SGE {
	return []device.SGE{{Addr: m.Addr() + uint64(offset), Length: 8, LKey: m.LKey()}}
}

func (m memory) at(op device.Opcode, offset int) device.SendWR {
	return device.SendWR{Opcode: op, RKey: m.RKey(), RemoteAddr: m.Addr() + uint64(offset)}
}

// post posts a signalled request.
func (e *end) post(wr device.SendWR, sges []device.SGE) {
	wr.Flags |= device.SendSignaled
	e.postUnsignalled(wr, sges)
}

func (e *end) postUnsignalled(wr device.SendWR, sges []device.SGE) {
	wr.NumSGE = uint16(len(sges))
	must(e.queue.PostSend([]device.SendWR{wr}, sges))
}

func (e *end) recv(id device.WRID, sges []device.SGE) {
	must(e.queue.PostRecv([]device.RecvWR{{ID: id, NumSGE: uint16(len(sges))}}, sges))
}

func drain(cq device.CQ) []device.Completion {
	got := make([]device.Completion, 2*depth)
	return got[:must(cq.Poll(got))]
}

// completes checks the statuses of the requests that have completed.
func (e *end) completes(want ...device.Status) {
	e.t.Helper()
	var got []device.Status
	for _, completion := range drain(e.sendCQ) {
		got = append(got, completion.Status)
	}
	require.Equal(e.t, want, got, "with the failures %v", e.failures())
}
