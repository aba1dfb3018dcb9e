//go:build guest && linux && cgo

package verbs

import (
	"context"
	"net/netip"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/udapl/udapl/internal/device"
)

const patience = 30 * time.Second

// link is one of the guest's two devices.
type link struct {
	driver, iface string
	addr          netip.Addr
}

var (
	roceLink  = link{"rxe", "roce0", netip.MustParseAddr("192.0.2.1")}
	iwarpLink = link{"siw", "iw0", netip.MustParseAddr("192.0.2.129")}
)

func onBothLinks(t *testing.T, test func(*testing.T, link)) {
	for _, l := range []link{roceLink, iwarpLink} {
		t.Run(l.driver, func(t *testing.T) { test(t, l) })
	}
}

func shell(t *testing.T, script string) string {
	t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	command := exec.CommandContext(ctx, "sh", "-ec", script)
	command.WaitDelay = time.Second
	out, err := command.CombinedOutput()
	require.NoError(t, err, "%s: %s", script, out)
	return string(out)
}

func openFiles() int { return len(must(os.ReadDir("/proc/self/fd"))) }

// rig is an open device with one of everything. What a test makes from it is
// destroyed in reverse order by close.
type rig struct {
	t *testing.T
	device.Device
	events chan device.Event
	pd     device.PD
	buf    []byte
	mr     device.MR
	undo   []func() error
}

func newRig(t *testing.T, addr netip.Addr) *rig {
	dev, err := Open(Config{Addr: addr})
	require.NoError(t, err)
	r := &rig{t: t, Device: dev, events: make(chan device.Event, 1024), pd: must(dev.AllocPD()), buf: make([]byte, 4096)}
	r.mr = must(r.pd.Register(r.buf, device.AccessLocalWrite|device.AccessRemoteWrite|device.AccessRemoteRead|
		device.AccessRemoteAtomic|device.AccessBindWindow))
	r.undo = []func() error{dev.Close, r.pd.Dealloc, r.mr.Deregister}
	go func() {
		defer close(r.events)
		for event, err := dev.NextEvent(); err == nil; event, err = dev.NextEvent() {
			r.events <- event
		}
	}()
	t.Cleanup(r.close)
	return r
}

func (r *rig) close() {
	for len(r.undo) > 0 {
		last := len(r.undo) - 1
		assert.NoError(r.t, r.undo[last]())
		r.undo = r.undo[:last]
	}
	for range r.events { //nolint:revive // Waits for the reader to end.
	}
}

func (r *rig) later(undo func() error) { r.undo = append(r.undo, undo) }

func (r *rig) next() device.Event {
	r.t.Helper()
	select {
	case event := <-r.events:
		return event
	case <-time.After(patience):
		require.FailNow(r.t, "no event")
		return device.Event{}
	}
}

func (r *rig) await(kind device.EventKind) device.Event {
	r.t.Helper()
	event := r.next()
	require.Equal(r.t, kind.String(), event.Kind.String(), "%v", event.Err)
	return event
}

func (r *rig) newCQ() device.CQ {
	c := must(r.CreateCQ(device.CQConfig{}))
	r.later(c.Destroy)
	return c
}

func (r *rig) newID() device.ID {
	i := must(r.CreateID())
	r.later(i.Destroy)
	return i
}

func qpConfig(c device.CQ, depth int) device.QPConfig {
	return device.QPConfig{SendCQ: c, RecvCQ: c, SendDepth: depth, RecvDepth: depth, SendSGE: 2, RecvSGE: 2, Inline: 1024}
}

// end is one end of a connection.
type end struct {
	device.QP
	id          device.ID
	cq          device.CQ
	established device.Event
}

func (r *rig) newEnd(shared device.SRQ) *end {
	e := &end{cq: r.newCQ()}
	config := qpConfig(e.cq, 128)
	config.SRQ = shared
	e.QP = must(r.pd.CreateQP(config))
	r.later(e.Destroy)
	return e
}

func (r *rig) listen() netip.AddrPort {
	listener := r.newID()
	require.NoError(r.t, listener.Listen(0, 8))
	return listener.LocalAddr()
}

func (r *rig) resolve(dst netip.AddrPort) device.ID {
	i := r.newID()
	require.NoError(r.t, i.ResolveAddr(dst, patience))
	r.await(device.AddrResolved)
	require.NoError(r.t, i.ResolveRoute(device.Path{}, 0x20, patience))
	r.await(device.RouteResolved)
	return i
}

func terms(data string, in, out uint8) device.ConnParam {
	return device.ConnParam{PrivateData: []byte(data), ReadsIn: in, ReadsOut: out, Retries: 7, RNRRetries: 7, RNRTimer: 12, AckTimeout: 18}
}

// request starts a connection from active, and returns the listener's event.
func (r *rig) request(active *end, data string) device.Event {
	active.id = r.resolve(r.listen())
	require.NoError(r.t, active.id.Connect(active.QP, terms(data, 2, 4)))
	request := r.await(device.ConnectRequest)
	r.later(request.ID.Destroy)
	return request
}

func (r *rig) connect(active, passive *end) (request device.Event) {
	request = r.request(active, "hello")
	passive.id = request.ID
	require.NoError(r.t, passive.id.Accept(passive.QP, terms("welcome", 4, 2)))
	ends := map[device.ID]*end{active.id: active, passive.id: passive}
	for range ends {
		event := r.await(device.Established)
		ends[event.ID].established = event
	}
	return request
}

func (r *rig) pair() (active, passive *end) {
	active, passive = r.newEnd(nil), r.newEnd(nil)
	r.connect(active, passive)
	return active, passive
}

func (r *rig) sge(offset, length int) []device.SGE {
	return []device.SGE{{Addr: r.mr.Addr() + uint64(offset), Length: uint32(length), LKey: r.mr.LKey()}}
}

// complete parks until the next completion.
func (r *rig) complete(c device.CQ) device.Completion {
	r.t.Helper()
	deadline := time.Now().Add(patience)
	defer time.AfterFunc(patience, c.Wake).Stop()
	var out [1]device.Completion
	for time.Now().Before(deadline) {
		require.NoError(r.t, c.Arm(false))
		if must(c.Poll(out[:])) == 1 {
			return out[0]
		}
		c.Park()
	}
	require.FailNow(r.t, "no completion")
	return out[0]
}

// do posts one request, and returns how it ended.
func (r *rig) do(e *end, wr device.SendWR, sges []device.SGE) device.Status {
	r.t.Helper()
	wr.NumSGE, wr.Flags = uint16(len(sges)), wr.Flags|device.SendSignaled
	_, err := e.PostSend([]device.SendWR{wr}, sges)
	require.NoError(r.t, err)
	return r.complete(e.cq).Status
}

func (r *rig) succeed(e *end, wr device.SendWR, sges []device.SGE) {
	r.t.Helper()
	require.Equal(r.t, device.StatusSuccess, r.do(e, wr, sges))
}
