package soft

import (
	"bytes"
	"math/rand/v2"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/udapl/udapl/internal/device"
	"github.com/udapl/udapl/internal/device/emul"
	"github.com/udapl/udapl/internal/device/soft/wire"
)

// fuzzSide is one end of a connection whose calls, bytes and timers a script orders.
type fuzzSide struct {
	*end
	conn    *conn
	sock    *scriptedTransport
	memory  memory
	check   func()
	window  device.Window
	key     device.Key // of its last bind
	crossed int        // the bytes of its output that the peer has been given
	posted  device.WRID
	recvs   device.WRID
	gone    bool
}

// recvID keeps the IDs of receives apart from those of requests.
const recvID = 1 << 32

func newFuzzSide(t *testing.T, state connState) *fuzzSide {
	s := &fuzzSide{end: scriptedHost(t).NewEnd(device.QPConfig{}), sock: &scriptedTransport{step: largeSize, staysOpen: true}}
	s.conn = scriptedConn(s.end, s.sock, state)
	s.memory, s.check = guardedMemory(s.end)
	s.window, _ = s.PD.AllocWindow(device.WindowType2)
	return s
}

// newFuzzPair has been through MPA's request and reply, and no further.
func newFuzzPair(t *testing.T, crc bool, rtr wire.RTR) (active, passive *fuzzSide) {
	active, passive = newFuzzSide(t, dialling), newFuzzSide(t, requested)
	active.conn.dev.config.NoCRC, passive.conn.dev.config.NoCRC = !crc, !crc
	request := peerToPeer(rtr)
	request.PeerToPeer = rtr != 0
	passive.conn.handshake.request = &request
	require.NoError(t, passive.ID.Accept(passive.QP, terms))
	reply, err := wire.ReadHandshake(bytes.NewReader(passive.sock.output), wire.Reply)
	require.NoError(t, err)
	passive.sock.output = nil

	require.NoError(t, join(active.conn, active.QP, terms))
	active.conn.Lock()
	defer active.conn.Unlock()
	active.conn.readsIn, active.conn.readsOut = int(terms.ReadsIn), int(terms.ReadsOut)
	active.conn.handshake.agree(reply, rtr)
	return active, passive
}

// cross gives the peer what s has written, and lets it run.
func (s *fuzzSide) cross(peer *fuzzSide) {
	peer.sock.input = append(peer.sock.input, s.sock.output[s.crossed:]...)
	s.crossed = len(s.sock.output)
	peer.sock.staysOpen = !s.sock.closedWrite && s.conn.state != closed
	peer.conn.Serve(emul.Readable | emul.Writable)
}

var fuzzOpcodes = [...]device.Opcode{
	device.OpSend, device.OpWrite, device.OpRead, device.OpWriteImm,
	device.OpFetchAdd, device.OpCompareSwap, device.OpSendInvalidate, device.OpLocalInvalidate,
}

func (s *fuzzSide) post(peer *fuzzSide, op device.Opcode, arg int) {
	wr, size := peer.memory.At(op, 0), 1+arg*arg%fuzzSize
	s.posted++
	wr.ID, wr.NumSGE, wr.Flags = s.posted, 1, device.SendFlags(arg)&(device.SendFence|signalled|device.SendSolicited)
	switch op {
	case device.OpFetchAdd, device.OpCompareSwap:
		size = emul.AtomicSize
	case device.OpSendInvalidate:
		wr.RKey = peer.key
	case device.OpLocalInvalidate:
		wr.RKey = s.key
	}
	_, _ = s.QP.PostSend([]device.SendWR{wr}, []device.SGE{s.memory.SGE(0, size)})
	s.conn.writer.burst.Heard() // or the poller's own timer would send the next posts
}

// fireTimers lets the time limits pass that the bits of which name.
func (s *fuzzSide) fireTimers(which int) {
	c := s.conn
	for i, limit := range []struct {
		timer  *emul.Timer
		expire func()
	}{
		{&c.handshake.reminderTimer, c.handshake.remind}, {&c.handshake.holdTimer, c.handshake.stopHolding},
		{&c.handshake.confirmTimer, c.handshake.notConfirmed}, {&c.reader.receiveTimer, c.reader.noReceiveCame},
		{&c.watchdog.stallTimer, c.watchdog.checkStall}, {&c.watchdog.closingTimer, c.watchdog.checkClosing},
	} {
		if which&(1<<i) != 0 {
			fire(c, limit.timer, limit.expire)
		}
	}
}

// The steps of a script, after one for each of fuzzOpcodes.
const (
	stepRecv = iota + len(fuzzOpcodes)
	stepBind
	stepCross
	stepThrottle
	stepCorrupt
	stepTimers
	stepDeregister
	stepDisconnect
	stepAbort
	stepKinds
)

func (s *fuzzSide) step(peer *fuzzSide, kind, arg int) {
	switch {
	case kind == stepCross:
		s.cross(peer)
	case kind == stepThrottle:
		s.sock.step = arg * arg
	case kind == stepCorrupt:
		peer.sock.input = append(peer.sock.input, s.sock.output[s.crossed:]...)
		s.crossed = len(s.sock.output)
		if input := peer.sock.input; len(input) > 0 {
			input[arg%len(input)] ^= 1 << (arg % 8)
		}
	case kind == stepTimers:
		s.fireTimers(arg)
	case kind == stepDeregister:
		s.check()
	case s.gone:
	case kind == stepRecv:
		s.recvs++
		_, _ = s.QP.PostRecv([]device.RecvWR{{ID: recvID + s.recvs, NumSGE: 1}}, []device.SGE{s.memory.SGE(0, fuzzSize-arg)})
	case kind == stepBind:
		s.posted++
		s.key, _ = s.QP.PostBind(device.BindWR{
			ID: s.posted, Window: s.window, MR: s.memory.MR, Addr: s.memory.Addr(), Length: 8, Flags: signalled,
		})
	case kind == stepDisconnect:
		require.NoError(s.T, s.ID.Disconnect())
	case kind == stepAbort:
		s.gone = true
		s.Abort()
	default:
		s.post(peer, fuzzOpcodes[kind], arg)
	}
}

// checkEnding holds a closed connection to what the layers above rely on.
func (s *fuzzSide) checkEnding() {
	t, c := s.T.(*testing.T), s.conn
	require.Equal(t, closed, c.state)
	require.Nil(t, c.transport)
	require.Nil(t, c.reader.input.store)
	require.Nil(t, c.writer.store)
	s.check()
	requireValidFrames(t, s.sock.output, c.crc)

	last, failed := map[bool]device.WRID{}, map[bool]bool{}
	for _, completion := range s.Drain() {
		isRecv := completion.ID > recvID
		require.Greater(t, completion.ID, last[isRecv], "completed twice, or out of order")
		require.False(t, failed[isRecv] && completion.Status == device.StatusSuccess, "a success after a failure")
		last[isRecv], failed[isRecv] = completion.ID, completion.Status != device.StatusSuccess
	}

	var kinds []device.EventKind
	c.dev.Raise(device.Event{})
	for event, _ := c.dev.NextEvent(); event.Kind != 0; event, _ = c.dev.NextEvent() {
		kinds = append(kinds, event.Kind)
	}
	require.Contains(t, [][]device.EventKind{
		{device.ConnectError}, {device.Disconnected},
		{device.Established, device.Disconnected}, {device.Established, device.QPError, device.Disconnected},
	}, kinds)
}

// FuzzConnection interleaves both sides' calls with their frames, damage to those, and
// time limits. Each step is two bytes: the side and the kind, then an argument.
func FuzzConnection(f *testing.F) {
	rng := rand.New(rand.NewPCG(1, 2))
	for seed := range 64 {
		var script []byte
		for i := range 80 {
			kind := rng.IntN(stepKinds)
			if rng.IntN(80) > i { // Endings come late.
				kind = []int{0, 1, 2, 3, 4, stepRecv, stepRecv, stepRecv, stepCross, stepCross, stepCross}[rng.IntN(11)]
			}
			script = append(script, byte(2*kind+rng.IntN(2)), byte(rng.Uint32()))
		}
		f.Add(script, seed%2 == 0, uint8(seed/2))
	}
	_, _ = scriptedPoller() // Its goroutine must not be in a bubble.
	f.Fuzz(func(t *testing.T, script []byte, crc bool, rtr uint8) {
		// Time stands still in the bubble, so only the script fires timers.
		synctest.Test(t, func(t *testing.T) { runScript(t, script, crc, wire.RTR(rtr%8)) })
	})
}

func runScript(t *testing.T, script []byte, crc bool, rtr wire.RTR) {
	active, passive := newFuzzPair(t, crc, rtr)
	sides := [...]*fuzzSide{active, passive}
	for script = script[:min(len(script), 400)]; len(script) >= 2; script = script[2:] {
		side := script[0] % 2
		sides[side].step(sides[1-side], int(script[0]/2)%stepKinds, int(script[1]))
	}
	// Once both sides disconnect and bytes move, the end needs no time limit.
	for _, s := range sides {
		s.sock.step = largeSize
		s.step(nil, stepDisconnect, 0)
	}
	for range 20 {
		active.cross(passive)
		passive.cross(active)
	}
	active.checkEnding()
	passive.checkEnding()
}
