//go:build guest && linux && cgo

package verbs

import (
	"errors"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/udapl/udapl/internal/device"
	"github.com/udapl/udapl/internal/device/verbs/instant"
)

const stageVariable = "HABIT_STAGE"

// habitCases are, for each driver that testdata/habit.c simulates, the cases that its
// habits touch.
var habitCases = map[*driver][]func(*testing.T, *rig){
	&mlx5:   {deepestQueuesCanBeMade, inlineIsShrunk, regionOptionsAreTaken, windowsBind, cqClosesAfterRemoval},
	&mlx4:   {windowsBind, inlineIsShrunk, routeQueryDoesNotWait},
	&irdma:  {emptyRequestsWork, inlineIsShrunk, acceptDoesNotWait, destroyDoesNotWait},
	&bnxtRE: {inlineIsShrunk, cqTakesManyQueuePairs, noWindowsAreOffered},
	&cxgb4:  {emptyRequestsWork, latePostsAreTaken, destroyDoesNotWait, silentPeerDelaysNoOtherDestroy, closingMayRefuseToStop, noWindowsAreOffered},
	&qedr:   {stoppingDoesNotWaitForSRQ, destroyDoesNotWait, destroysShareNoWorkerWithConnects},
	&erdma:  {emptyRequestsWork, latePostsAreTaken, inlineIsShrunk},
	&mana:   {bytesMove, solicitedWaitsEnd, nothingIsInlined, latePostsAreTaken, noWindowsAreOffered},
	&efa:    nil,
	&hns:    {inlineIsShrunk, cqTakesManyQueuePairs, noWindowsAreOffered},
	&ionic:  {cqTakesManyQueuePairs, windowsBind},
	&hfi1:   {nothingIsInlined, bytesMove},
}

func TestDriverHabits(t *testing.T) {
	var library []byte
	if !inChild() {
		path := filepath.Join(t.TempDir(), "habit.so")
		require.NoError(t, instant.Compile(t.Context(), must(os.ReadFile("testdata/habit.c")), "-O0", "-shared", "-fPIC", "-o", path))
		library = must(os.ReadFile(path))
	}
	for d, cases := range habitCases {
		t.Run(d.name, func(t *testing.T) {
			if !inChild() {
				folder := t.TempDir()
				path := filepath.Join(folder, "lib"+d.name+".so")
				require.NoError(t, os.WriteFile(path, library, 0o600))
				rerunInChild(t, "LD_PRELOAD="+path, stageVariable+"="+folder)
				return
			}
			if d == &efa {
				isListedAsUnfit(t)
				return
			}
			must(Probe(roceLink.addr)) // librdmacm keeps what it opens for the first.
			files := openFiles()
			for _, run := range cases {
				r := newRig(t, roceLink.addr)
				require.Equal(t, d.name, r.Attr().Driver)
				run(t, r)
				r.close()
				awaitFiles(t, files)
			}
		})
	}
}

// The habits of iWARP's handshake cannot be laid over soft RoCE, so soft iWARP is said to have them.
func TestDriverHabitsOfAnIWARPHandshake(t *testing.T) {
	r := newRig(t, iwarpLink.addr)
	habits := siw
	habits.acceptBlocks, habits.requestLacksDepths = true, true
	r.Device.(*adapter).driver = &habits

	a, p := r.newEnd(nil), r.newEnd(nil)
	request := r.connect(a, p)
	assert.EqualValues(t, r.Attr().MaxReadsIn, request.ReadsIn)
	assert.EqualValues(t, r.Attr().MaxReadsOut, request.ReadsOut)
	assert.Equal(t, "welcome", string(a.established.PrivateData))
	for _, e := range []*end{a, p} {
		assert.Equal(t, iwarpLink.addr, e.QP.(*qp).peer, "a slow destroy takes its turn by peer")
	}
	r.succeed(a, device.SendWR{Opcode: device.OpRead, RemoteAddr: r.mr.Addr(), RKey: r.mr.RKey()}, r.sge(100, 8))
}

// stage puts a file where the library looks for it, and returns how to take it away.
func stage(t *testing.T, name string) func() {
	path := filepath.Join(os.Getenv(stageVariable), name)
	require.NoError(t, os.WriteFile(path, nil, 0o600))
	return func() { assert.NoError(t, os.Remove(path)) }
}

func isListedAsUnfit(t *testing.T) {
	_, err := Open(Config{Addr: roceLink.addr})
	require.ErrorIs(t, err, errors.ErrUnsupported)
	ports := must(Ports())
	require.Equal(t, "rxe0", ports[0].Device)
	assert.ErrorContains(t, ports[0].Err, "rxe0 has no reliable connections")
}

func deepestQueuesCanBeMade(t *testing.T, r *rig) {
	limiter := r.pd.(device.DepthLimiter)
	assert.Equal(t, r.Attr().MaxQPDepth, limiter.MaxSendDepth(1))
	for _, sges := range []int{1, 5, r.Attr().MaxSGE} {
		config := qpConfig(r.newCQ(), 1)
		config.SendSGE, config.SendDepth = sges, limiter.MaxSendDepth(sges)
		require.NoError(t, must(r.pd.CreateQP(config)).Destroy())
		config.SendDepth++
		_, err := r.pd.CreateQP(config)
		require.ErrorIs(t, err, syscall.EINVAL, "the limit is no lower than it must be")
	}
}

func inlineIsShrunk(t *testing.T, r *rig) {
	a, _ := r.pair()
	require.GreaterOrEqual(t, a.Inline(), 32)
	write := device.SendWR{Opcode: device.OpWrite, Flags: device.SendInline, RemoteAddr: r.mr.Addr() + 2048, RKey: r.mr.RKey()}
	r.succeed(a, write, r.sge(0, a.Inline()))
}

func nothingIsInlined(t *testing.T, r *rig) { assert.Zero(t, r.newEnd(nil).Inline()) }

func regionOptionsAreTaken(t *testing.T, r *rig) {
	require.True(t, r.Attr().Caps.Has(device.CapOnDemand|device.CapRelaxedOrdering))
	a, _ := r.pair()
	copy(r.buf, "payload")
	for _, option := range []device.Access{device.AccessOnDemand, device.AccessRelaxedOrdering} {
		target := make([]byte, 7)
		region := must(r.pd.Register(target, device.AccessLocalWrite|device.AccessRemoteWrite|option))
		r.succeed(a, device.SendWR{Opcode: device.OpWrite, RemoteAddr: region.Addr(), RKey: region.RKey()}, r.sge(0, 7))
		require.NoError(t, region.Deregister())
		assert.Equal(t, "payload", string(target))
	}
}

func windowsBind(t *testing.T, r *rig) {
	require.Positive(t, r.Attr().MaxWindow)
	w := must(r.pd.AllocWindow(device.WindowType1))
	a, p := r.pair()
	r.later(w.Dealloc)
	key := must(p.PostBind(device.BindWR{
		Window: w, MR: r.mr, Addr: r.mr.Addr(), Length: 64, Access: device.AccessRemoteWrite, Flags: device.SendSignaled,
	}))
	require.Equal(t, device.StatusSuccess, r.complete(p.cq).Status)
	r.succeed(a, device.SendWR{Opcode: device.OpWrite, RemoteAddr: r.mr.Addr(), RKey: key}, r.sge(100, 8))
}

func noWindowsAreOffered(t *testing.T, r *rig) {
	assert.Zero(t, r.Attr().Caps&(device.CapWindowType1|device.CapWindowType2))
	assert.Zero(t, r.Attr().MaxWindow)
}

func cqClosesAfterRemoval(t *testing.T, r *rig) {
	files := openFiles()
	c := must(r.CreateCQ(device.CQConfig{}))
	require.NoError(t, must(r.pd.CreateQP(qpConfig(c, 1))).Destroy())
	defer stage(t, "removed")()
	require.NoError(t, c.Destroy())
	assert.Equal(t, files, openFiles())
}

func emptyRequestsWork(t *testing.T, r *rig) {
	a, _ := r.pair()
	r.succeed(a, device.SendWR{Opcode: device.OpWrite}, nil)
	r.succeed(a, device.SendWR{Opcode: device.OpRead}, nil)
	// The SGE is the second request's.
	write := device.SendWR{ID: 1, Opcode: device.OpWrite, Flags: device.SendSignaled, RemoteAddr: r.mr.Addr(), RKey: r.mr.RKey(), NumSGE: 1}
	must(a.PostSend([]device.SendWR{{Opcode: device.OpRead}, write}, r.sge(100, 8)))
	assert.Equal(t, device.StatusSuccess, r.complete(a.cq).Status)
}

func acceptDoesNotWait(t *testing.T, r *rig) {
	request := r.request(r.newEnd(nil), "")
	resume := stage(t, "stall")
	require.NoError(t, request.ID.Accept(r.newEnd(nil).QP, terms("", 1, 1)))
	resume()
	r.await(device.Established)
	r.await(device.Established)
}

func destroyDoesNotWait(t *testing.T, r *rig) {
	files := openFiles()
	other := newRig(t, roceLink.addr)
	other.pair()
	resume := stage(t, "stall")
	other.close()
	r.listen()
	resume()
	awaitFiles(t, files)
}

func silentPeerDelaysNoOtherDestroy(t *testing.T, r *rig) {
	c := r.newCQ()
	var stuck []*end
	for range maxPeerWorkers {
		a, p := &end{QP: must(r.pd.CreateQP(qpConfig(c, 1)))}, &end{QP: must(r.pd.CreateQP(qpConfig(c, 1)))}
		r.connect(a, p)
		stuck = append(stuck, a, p)
	}
	defer stage(t, "stall")()
	for _, e := range stuck {
		require.NoError(t, e.Destroy())
	}
	awaitOneDestroy(t, r)
}

func destroysShareNoWorkerWithConnects(t *testing.T, r *rig) {
	release := make(chan struct{})
	defer close(release)
	for n := range maxWorkers {
		r.Device.(*adapter).connectors.submit(peerNumber(n), func() { <-release })
	}
	awaitOneDestroy(t, r)
}

// awaitOneDestroy destroys a new queue pair, and waits until that has let go of its CQ's descriptors.
func awaitOneDestroy(t *testing.T, r *rig) {
	files := openFiles()
	own := must(r.CreateCQ(device.CQConfig{}))
	require.NoError(t, must(r.pd.CreateQP(qpConfig(own, 1))).Destroy())
	require.NoError(t, own.Destroy())
	awaitFiles(t, files)
}

func closingMayRefuseToStop(t *testing.T, r *rig) {
	a, _ := r.pair()
	defer stage(t, "closing")()
	assert.NoError(t, a.SetError())
}

func routeQueryDoesNotWait(t *testing.T, r *rig) {
	// This passes for the daemon's file, but librdmacm does not read it.
	const daemon = "/run/ibacm.test"
	require.NoError(t, os.WriteFile(daemon, nil, 0o600))
	defer os.Remove(daemon)
	other := newRig(t, roceLink.addr)
	defer other.close()

	i := other.newID()
	require.NoError(t, i.ResolveAddr(r.listen(), patience))
	other.await(device.AddrResolved)
	resume := stage(t, "stall")
	require.NoError(t, i.ResolveRoute(device.Path{}, 0, patience))
	resume()
	other.await(device.RouteResolved)
}

func cqTakesManyQueuePairs(_ *testing.T, r *rig) {
	c := r.newCQ()
	newEnd := func() *end {
		e := &end{cq: c, QP: must(r.pd.CreateQP(qpConfig(c, 64)))}
		r.later(e.Destroy)
		return e
	}
	first := newEnd()
	for range 10 {
		newEnd()
	}
	last := newEnd()
	r.connect(first, last)
	r.succeed(first, device.SendWR{Opcode: device.OpRead}, nil)
	r.succeed(last, device.SendWR{Opcode: device.OpRead}, nil)
}

func latePostsAreTaken(t *testing.T, r *rig) {
	a, _ := r.pair()
	_, err := a.PostSend([]device.SendWR{{Opcode: device.OpSend, NumSGE: 100}}, make([]device.SGE, 100))
	require.ErrorIs(t, err, syscall.EINVAL, "a bad request is still refused")

	require.Equal(t, device.StatusRemoteAccess, r.do(a, device.SendWR{Opcode: device.OpWrite, RKey: 0x100}, r.sge(0, 8)))
	assert.Equal(t, 1, must(a.PostSend([]device.SendWR{{Opcode: device.OpSend}}, nil)))
	assert.Equal(t, 1, must(a.PostRecv([]device.RecvWR{{}}, nil)))
}

func stoppingDoesNotWaitForSRQ(t *testing.T, r *rig) {
	shared := must(r.pd.CreateSRQ(4, 1))
	r.later(shared.Destroy)
	a, p := r.newEnd(nil), r.newEnd(shared)
	r.connect(a, p)
	require.NoError(t, p.SetError())
	assert.False(t, r.Device.(*adapter).lastWQEMissed.Load(), "it waited until its time ran out")
}

func bytesMove(t *testing.T, r *rig) {
	require.GreaterOrEqual(t, r.Attr().MaxMessage, uint32(1<<20))
	a, p := r.pair()
	must(p.PostRecv([]device.RecvWR{{ID: 1, NumSGE: 1}}, r.sge(100, 8)))
	r.succeed(a, device.SendWR{Opcode: device.OpSend}, r.sge(0, 7))
	assert.EqualValues(t, 7, r.complete(p.cq).Length)
}

func solicitedWaitsEnd(t *testing.T, r *rig) {
	a, p := r.pair()
	must(p.PostRecv([]device.RecvWR{{ID: 1}}, nil))
	require.NoError(t, p.cq.Arm(true))
	r.succeed(a, device.SendWR{Opcode: device.OpSend, Flags: device.SendSolicited}, nil)
	p.cq.Park()
	assert.EqualValues(t, 1, r.complete(p.cq).ID)
}
