//go:build linux && cgo

package verbs

import (
	"fmt"
	"net"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/udapl/udapl/internal/device"
)

// fakeSIW is the kernel's side of one send queue and its CQ.
type fakeSIW struct {
	cq    *siwCQ
	queue *siwSendQueue

	mu        sync.Mutex
	refuse    device.WRID
	submitted []device.SendWR
	sges      []device.SGE
	arrived   []device.Completion
}

func newFakeSIW(readDepth int) *fakeSIW {
	f := &fakeSIW{}
	f.cq = newSIWCQ(f.take, func() {})
	f.queue = &siwSendQueue{num: 1, submit: f.submit, cq: f.cq, readDepth: readDepth}
	f.cq.join(f.queue)
	return f
}

func (f *fakeSIW) submit(wrs []device.SendWR, sges []device.SGE) (int, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for n, wr := range wrs {
		if wr.ID == f.refuse {
			return n, syscall.EINVAL
		}
		f.submitted, f.sges = append(f.submitted, wr), append(f.sges, sges[:wr.NumSGE]...)
		sges = sges[wr.NumSGE:]
	}
	return len(wrs), nil
}

func (f *fakeSIW) take(out []device.Completion) (int, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	n := copy(out, f.arrived)
	f.arrived = f.arrived[n:]
	return n, nil
}

func (f *fakeSIW) complete(status device.Status, ids ...device.WRID) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, id := range ids {
		f.arrived = append(f.arrived, device.Completion{ID: id, QP: 1, Status: status})
	}
}

// arrive completes requests, and polls two at a time until a poll says that none is left.
func (f *fakeSIW) arrive(ids ...device.WRID) (got []device.WRID) {
	f.complete(device.StatusSuccess, ids...)
	out := make([]device.Completion, 2)
	for n := len(out); n == len(out); {
		n = must(f.cq.poll(out))
		for _, c := range out[:n] {
			got = append(got, c.ID)
		}
	}
	return got
}

func (f *fakeSIW) submittedIDs() (ids []device.WRID) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, wr := range f.submitted {
		ids = append(ids, wr.ID)
	}
	return ids
}

func TestCompletionsWaitForEarlierReads(t *testing.T) {
	f := newFakeSIW(8)
	f.refuse = 8
	n, err := f.queue.post([]device.SendWR{
		{ID: 1, Opcode: device.OpWrite, Flags: device.SendSignaled},
		{ID: 2, Opcode: device.OpRead, Flags: device.SendSignaled},
		{ID: 3, Opcode: device.OpSend, Flags: device.SendSignaled},
		{ID: 4, Opcode: device.OpSend},
		{ID: 5, Opcode: device.OpSend, Flags: device.SendSignaled},
		{ID: 6, Opcode: device.OpRead},
		{ID: 7, Opcode: device.OpWrite, Flags: device.SendSignaled},
		{ID: 8, Opcode: device.OpRead},
	}, nil)
	require.ErrorIs(t, err, syscall.EINVAL)
	require.Equal(t, 7, n)

	const receive = 100
	assert.Equal(t, []device.WRID{1, receive}, f.arrive(1, 3, 5, 7, receive))
	assert.Equal(t, []device.WRID{2, 3, 5}, f.arrive(2))
	assert.Equal(t, []device.WRID{7}, f.arrive(6), "the read was unsignalled")
	assert.Empty(t, f.queue.awaited)
	assert.Zero(t, f.queue.reads)
}

func TestRequestsThatMustWaitForAReadAreHeld(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFakeSIW(2)
		sges := []device.SGE{{Length: 1}, {Length: 2}, {Length: 3}, {Length: 4}, {Length: 5}}
		assert.Equal(t, 4, must(f.queue.post([]device.SendWR{
			{ID: 1, Opcode: device.OpRead, NumSGE: 1},
			{ID: 2, Opcode: device.OpRead, NumSGE: 1},
			{ID: 3, Opcode: device.OpRead, NumSGE: 1},
			{ID: 4, Opcode: device.OpSend, NumSGE: 1, Flags: device.SendFence | device.SendInline},
		}, sges)))
		must(f.queue.post([]device.SendWR{{ID: 5, Opcode: device.OpWrite, NumSGE: 1}}, sges[4:]))
		assert.Equal(t, []device.WRID{1, 2}, f.submittedIDs())

		f.arrive(1)
		assert.Equal(t, []device.WRID{1, 2, 3}, f.submittedIDs())

		f.complete(device.StatusSuccess, 2, 3)
		time.Sleep(maxHeldPoll)
		synctest.Wait()
		assert.Equal(t, []device.WRID{1, 2, 3, 4, 5}, f.submittedIDs(), "although nobody polled")
		assert.Equal(t, sges, f.sges)
		assert.Zero(t, f.submitted[3].Flags)
		assert.Empty(t, f.cq.holding)
	})
}

func TestHeldRequestThatIsRefusedFails(t *testing.T) {
	f := newFakeSIW(1)
	f.refuse = 2
	must(f.queue.post([]device.SendWR{{ID: 1, Opcode: device.OpRead}, {ID: 2, Opcode: device.OpRead}}, nil))
	f.complete(device.StatusSuccess, 1)
	out := make([]device.Completion, 4)
	assert.Equal(t, []device.Completion{{ID: 2, QP: 1, Status: device.StatusLocalQPOperation}}, out[:must(f.cq.poll(out))])
}

func TestLargeRequestsAreSignalledUnseen(t *testing.T) {
	f := newFakeSIW(1)
	half := device.SGE{Length: uint32(pageSize / 2)}
	must(f.queue.post([]device.SendWR{
		{ID: 1, Opcode: device.OpSend, NumSGE: 1},
		{ID: 2, Opcode: device.OpWrite, NumSGE: 2},
		{ID: 3, Opcode: device.OpSend, Flags: device.SendSignaled},
	}, []device.SGE{half, half, half}))
	assert.Zero(t, f.submitted[0].Flags)
	assert.Equal(t, device.SendSignaled, f.submitted[1].Flags)
	assert.Equal(t, []device.WRID{3}, f.arrive(2, 3))
}

func TestOwnRequestsLeaveNoCompletion(t *testing.T) {
	f := newFakeSIW(1)
	f.queue.postOwn(device.OpRead)
	assert.Empty(t, f.arrive(ownRequest))
	f.queue.postOwn(device.OpWrite)
	f.complete(device.StatusFlushed, ownRequest)
	assert.Empty(t, f.arrive())

	f.queue.stop()
	f.queue.postOwn(device.OpWrite)
	assert.Len(t, f.submitted, 2)
}

// newFakeSIWQP is an acceptor's hooks, over an adapter that only queues events.
func newFakeSIWQP() (*siwQP, *fakeSIW) {
	f := newFakeSIW(1)
	q := &siwQP{qp: &qp{adapter: &adapter{sources: &eventSources{wakes: -1}}}, owner: &siwAdapter{}}
	q.sends = siwSendQueue{num: 1, submit: f.submit, cq: f.cq}
	return q, f
}

func TestWhatEndsAnAcceptorsPause(t *testing.T) {
	for name, test := range map[string]struct {
		end  func(*siwQP)
		want []device.EventKind
	}{
		"time":      {func(*siwQP) { time.Sleep(device.FirstFramePause) }, []device.EventKind{device.Established}},
		"a message": {(*siwQP).notified, []device.EventKind{device.Established}},
		"a disconnect": {
			func(q *siwQP) { q.raise(device.Event{Kind: device.Disconnected}) },
			[]device.EventKind{device.Established, device.Disconnected},
		},
	} {
		synctest.Test(t, func(t *testing.T) {
			q, _ := newFakeSIWQP()
			raised := func() (kinds []device.EventKind) {
				synctest.Wait()
				for event := must(q.adapter.dequeue()); event.Kind != 0; event = must(q.adapter.dequeue()) {
					kinds = append(kinds, event.Kind)
				}
				return kinds
			}
			q.raise(device.Event{Kind: device.Established, ID: &id{accepted: true}})
			assert.Empty(t, raised(), name)
			test.end(q)
			assert.Equal(t, test.want, raised(), name)
			time.Sleep(time.Minute)
			assert.Empty(t, raised(), name)
		})
	}
}

func TestAcceptorAsksForMoreOnlyIfBytesLieUnread(t *testing.T) {
	listener := must(new(net.ListenConfig).Listen(t.Context(), "tcp4", "127.0.0.1:0"))
	defer listener.Close()
	client := must(new(net.Dialer).DialContext(t.Context(), "tcp4", listener.Addr().String()))
	defer client.Close()
	server := must(listener.Accept())
	defer server.Close()
	accepted := &id{
		accepted: true, local: server.LocalAddr().(*net.TCPAddr).AddrPort(), remote: server.RemoteAddr().(*net.TCPAddr).AddrPort(),
	}
	posted := func() (wrs []device.SendWR) {
		synctest.Test(t, func(*testing.T) {
			q, f := newFakeSIWQP()
			q.raise(device.Event{Kind: device.Established, ID: accepted, ReadsOut: 1})
			time.Sleep(time.Minute)
			synctest.Wait()
			wrs = f.submitted
		})
		return wrs
	}
	assert.Empty(t, posted())

	must(client.Write([]byte("first")))
	must(server.Read(make([]byte, 1)))
	assert.Equal(t, []device.SendWR{{
		ID: ownRequest, Opcode: device.OpRead, Flags: device.SendSignaled, RKey: device.EmptyKey, RemoteAddr: device.EmptyAddr,
	}}, posted())
}

func TestOneSearchServesEveryConnection(t *testing.T) {
	looks := 0
	found := findUnread([]string{"stuck a", "busy b", "idle c", "gone d"}, func() string {
		looks++
		return fmt.Sprintf("0: stuck a 01 0:1C\n1: busy b 01 0:%X\n2: idle c 01 9:0\n3: other e 01 0:5\n", looks)
	})
	assert.Equal(t, map[string]uint64{"stuck a": 28, "gone d": 0}, found)
	assert.Equal(t, unreadLooks, looks)
}

func FuzzTableLine(f *testing.F) {
	f.Add("   0: 0100007F:0277 0100007F:9C40 01 00000000:0000001C 00:00000000")
	f.Fuzz(func(t *testing.T, line string) {
		key, unread := parseTableLine(line)
		assert.False(t, key == "" && unread != 0)
	})
}

func TestNoPauseOnceThePeerHasSpoken(t *testing.T) {
	q, _ := newFakeSIWQP()
	q.notified()
	q.raise(device.Event{Kind: device.Established, ID: &id{accepted: true}})
	assert.Equal(t, device.Established, must(q.adapter.dequeue()).Kind)
}

func TestDisconnectWaitsForAnEarlierPause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		paused, _ := newFakeSIWQP()
		ending, _ := newFakeSIWQP()
		ending.owner, ending.adapter = paused.owner, paused.adapter
		paused.raise(device.Event{Kind: device.Established, ID: &id{accepted: true}})
		ending.raise(device.Event{Kind: device.Disconnected})
		ending.raise(device.Event{Kind: device.QPError})
		assert.Zero(t, must(paused.adapter.dequeue()).Kind)

		time.Sleep(device.FirstFramePause)
		synctest.Wait()
		for _, want := range []device.EventKind{device.Established, device.Disconnected, device.QPError, 0} {
			assert.Equal(t, want, must(paused.adapter.dequeue()).Kind)
		}
	})
}

func TestDisconnectLeavesALaterPauseAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ending, _ := newFakeSIWQP()
		accept := func() *siwQP {
			q, _ := newFakeSIWQP()
			q.owner, q.adapter = ending.owner, ending.adapter
			q.raise(device.Event{Kind: device.Established, ID: &id{accepted: true}})
			return q
		}
		expectAfter := func(wait time.Duration, kinds ...device.EventKind) {
			time.Sleep(wait)
			synctest.Wait()
			for _, want := range append(kinds, 0) {
				assert.Equal(t, want, must(ending.adapter.dequeue()).Kind)
			}
		}
		const half = device.FirstFramePause / 2

		accept()
		destroyed := accept()
		accept()
		ending.raise(device.Event{Kind: device.Disconnected})
		destroyed.endFirstFrames()
		expectAfter(half)
		accept()
		expectAfter(half, device.Established, device.Established, device.Disconnected)
		expectAfter(half, device.Established)
		assert.Zero(t, ending.owner.pauses.queue.Len())
	})
}
