//go:build guest && linux && cgo

package verbs

import (
	"encoding/binary"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/udapl/udapl/internal/device"
)

func TestTransfers(t *testing.T) {
	onBothLinks(t, func(t *testing.T, l link) {
		r := newRig(t, l.addr)
		a, p := r.pair()
		copy(r.buf, "payload")
		target := func(op device.Opcode, offset uint64) device.SendWR {
			return device.SendWR{Opcode: op, RemoteAddr: r.mr.Addr() + offset, RKey: r.mr.RKey()}
		}

		must(p.PostRecv([]device.RecvWR{{ID: 1, NumSGE: 2}, {ID: 2}}, append(r.sge(100, 3), r.sge(103, 20)...)))
		assert.GreaterOrEqual(t, a.Inline(), 64)
		r.succeed(a, device.SendWR{Opcode: device.OpSend, Flags: device.SendInline}, r.sge(0, 7))
		assert.Equal(t, device.Completion{ID: 1, QP: p.Num(), Length: 7}, r.complete(p.cq))
		r.succeed(a, device.SendWR{Opcode: device.OpSend}, nil)
		assert.Equal(t, device.Completion{ID: 2, QP: p.Num()}, r.complete(p.cq))

		r.succeed(a, target(device.OpWrite, 200), r.sge(0, 7))
		fenced := target(device.OpRead, 200)
		fenced.Flags = device.SendFence
		r.succeed(a, fenced, r.sge(300, 7))
		for _, offset := range []int{100, 200, 300} {
			assert.Equal(t, "payload", string(r.buf[offset:][:7]), "offset %d", offset)
		}

		// More than one chunk, and enough to leave a length in every slot of siw's queue.
		batch, sges := make([]device.SendWR, 128), []device.SGE(nil)
		for i := range batch {
			batch[i] = target(device.OpWrite, uint64(1000+i))
			batch[i].ID, batch[i].NumSGE = device.WRID(i), 1
			sges = append(sges, r.sge(i%7, 1)...)
		}
		batch[127].Flags = device.SendSignaled
		assert.Equal(t, 128, must(a.PostSend(batch, sges)))
		assert.EqualValues(t, 127, r.complete(a.cq).ID)
		r.succeed(a, device.SendWR{Opcode: device.OpWrite}, nil)
		r.succeed(a, device.SendWR{Opcode: device.OpRead}, nil)
		r.succeed(p, device.SendWR{Opcode: device.OpRead}, nil)
		assert.Equal(t, "payloadpa", string(r.buf[1119:1128]))

		n, err := a.PostSend([]device.SendWR{{Opcode: device.OpWrite}, {Opcode: device.OpSend, NumSGE: 100}}, sges)
		assert.Equal(t, 1, n)
		assert.ErrorContains(t, err, "ibv_post_send: invalid argument")
	})
}

func TestCaps(t *testing.T) {
	assert.Equal(t, device.CapImmediate|device.CapAtomics|device.CapWindowType1|device.CapWindowType2|
		device.CapSRQResize|device.CapTimewait|device.CapSilentFaults|device.CapLateAnswer, newRig(t, roceLink.addr).Attr().Caps)
	assert.Equal(t, device.CapFragileEmptyReads, newRig(t, iwarpLink.addr).Attr().Caps)
}

func TestImmediateAndAtomics(t *testing.T) {
	r := newRig(t, roceLink.addr)
	a, p := r.pair()
	wr := device.SendWR{Opcode: device.OpWriteImm, RemoteAddr: r.mr.Addr() + 8, RKey: r.mr.RKey(), Imm: 0x01020304}
	must(p.PostRecv([]device.RecvWR{{ID: 1}}, nil))
	r.succeed(a, wr, r.sge(0, 8))
	assert.Equal(t, device.Completion{ID: 1, QP: p.Num(), Length: 8, Imm: wr.Imm, Kind: device.RecvWriteImm}, r.complete(p.cq))

	wr.Opcode, wr.CompareAdd, wr.Swap = device.OpFetchAdd, 5, 9
	r.succeed(a, wr, r.sge(0, 8))
	wr.Opcode = device.OpCompareSwap
	r.succeed(a, wr, r.sge(0, 8))
	assert.EqualValues(t, 5, binary.NativeEndian.Uint64(r.buf))
	assert.EqualValues(t, 9, binary.NativeEndian.Uint64(r.buf[8:]))
}

func TestWindows(t *testing.T) {
	for _, kind := range []device.WindowType{device.WindowType1, device.WindowType2} {
		r := newRig(t, roceLink.addr)
		w := must(r.pd.AllocWindow(kind))
		r.later(w.Dealloc)
		a, p := r.pair()
		bind := func(wr device.BindWR) device.Key {
			wr.Window, wr.Flags = w, device.SendSignaled
			key := must(p.PostBind(wr))
			require.Equal(t, device.StatusSuccess, r.complete(p.cq).Status)
			return key
		}
		whole := device.BindWR{MR: r.mr, Addr: r.mr.Addr(), Length: 64, Access: device.AccessRemoteWrite}
		write := device.SendWR{Opcode: device.OpWrite, RemoteAddr: r.mr.Addr(), RKey: bind(whole)}
		r.succeed(a, write, r.sge(100, 8))

		if kind == device.WindowType1 {
			bind(device.BindWR{MR: r.mr, Addr: r.mr.Addr()})
		} else {
			must(p.PostRecv([]device.RecvWR{{}}, nil))
			r.succeed(a, device.SendWR{Opcode: device.OpSendInvalidate, RKey: write.RKey}, nil)
			assert.Equal(t, device.Completion{QP: p.Num(), Imm: uint32(write.RKey), Kind: device.RecvInvalidate}, r.complete(p.cq))
			r.succeed(p, device.SendWR{Opcode: device.OpLocalInvalidate, RKey: write.RKey}, nil)

			// An unsignalled bind, invalidated before it can have completed.
			quick := whole
			quick.Window, quick.ID = w, 7
			write.RKey = must(p.PostBind(quick))
			r.succeed(p, device.SendWR{Opcode: device.OpLocalInvalidate, RKey: write.RKey}, nil)
			assert.Zero(t, must(p.cq.Poll(make([]device.Completion, 1))))
			assert.Empty(t, r.Device.(*adapter).hooks.(*rxeBindings).live)
		}
		assert.NotEqual(t, write.RKey, bind(whole))
		assert.Equal(t, device.StatusRemoteAccess, r.do(a, write, r.sge(100, 8)))
		r.close()
	}
}

func TestSharedReceiveQueue(t *testing.T) {
	onBothLinks(t, func(t *testing.T, l link) {
		r := newRig(t, l.addr)
		shared := must(r.pd.CreateSRQ(4, 1))
		r.later(shared.Destroy)
		a, p := r.newEnd(nil), r.newEnd(shared)
		r.connect(a, p)
		must(shared.PostRecv([]device.RecvWR{{ID: 1}, {ID: 2}}, nil))
		if r.Attr().Caps.Has(device.CapSRQResize) {
			require.NoError(t, shared.Resize(1000))
			assert.True(t, p.QP.(*qp).send.rawCQ.fits(0))
		}
		require.NoError(t, shared.SetLimit(2))
		r.succeed(a, device.SendWR{Opcode: device.OpSend}, nil)
		assert.EqualValues(t, 1, r.complete(p.cq).ID)
		assert.Same(t, shared, r.await(device.SRQLimit).SRQ)

		require.NoError(t, p.SetError())
		assert.Equal(t, l == roceLink, p.QP.(*qp).leftSRQ.Load())
	})
}

// The queue pairs need more than rxe's largest CQ, and more than siw's offset limit.
func TestCQGrows(t *testing.T) {
	onBothLinks(t, func(t *testing.T, l link) {
		r := newRig(t, l.addr)
		shared := r.newCQ()
		var ends []*end
		for range 80 {
			e := &end{cq: shared, QP: must(r.pd.CreateQP(qpConfig(shared, 256)))}
			r.later(e.Destroy)
			ends = append(ends, e)
		}
		require.Greater(t, len(shared.(*cq).rawCQs), 1)
		first, last := ends[0], ends[79]
		r.connect(first, last)
		r.succeed(first, device.SendWR{Opcode: device.OpRead}, nil)
		r.succeed(last, device.SendWR{Opcode: device.OpRead}, nil)
	})
}

func TestCQReusesRoomOnceDrained(t *testing.T) {
	r := newRig(t, iwarpLink.addr)
	c := r.newCQ()
	cycle := func() { require.NoError(t, must(r.pd.CreateQP(qpConfig(c, 24))).Destroy()) }
	for range 10 {
		cycle()
		must(c.Poll(make([]device.Completion, 8)))
	}
	assert.Len(t, c.(*cq).rawCQs, 1)
	cycle()
	cycle()
	assert.Len(t, c.(*cq).rawCQs, 2, "a destroyed queue pair's completions may still be there")
}

func TestWakeIsSticky(t *testing.T) {
	c := newRig(t, roceLink.addr).newCQ()
	assert.Zero(t, testing.AllocsPerRun(10, func() {
		c.Wake()
		c.Park()
	}))
}

func TestSendsCompleteAfterEarlierReads(t *testing.T) {
	r := newRig(t, iwarpLink.addr)
	a, _ := r.pair()
	var batch []device.SendWR
	for i := range 64 {
		batch = append(batch, device.SendWR{ID: device.WRID(i), Opcode: device.OpWrite, Flags: device.SendSignaled})
		if i%2 == 0 {
			batch[i].Opcode = device.OpRead
		}
	}
	must(a.PostSend(batch, nil))
	for _, wr := range batch {
		require.Equal(t, wr.ID, r.complete(a.cq).ID)
	}
}
