package ep

import (
	"cmp"
	"net/netip"
	"time"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/internal/daterr"
	"github.com/udapl/udapl/internal/device"
	"github.com/udapl/udapl/internal/workq"
)

// Param describes an endpoint.
type Param struct {
	// Config holds the settings in force, with no default left as zero. While
	// the endpoint is connected, MaxReadsOut is what the peer granted.
	Config
	Zone  dat.PZ
	State dat.EPState

	// Local and Remote are the ends of the latest attempt, as far as they are
	// known. After a redirect, Remote is where the attempt ended up.
	Local, Remote netip.AddrPort
	// SharedMemory reports whether the present connection runs through shared memory, as
	// one between local ends on the adapter "shm" does, and not on the adapter's network.
	SharedMemory bool
	// TimewaitExit is when the latest attempt left timewait; zero until it has.
	TimewaitExit time.Time

	// PendingRequests and PendingRecvs count the operations that are posted and
	// not known to be complete. DAT calls a queue with none idle.
	PendingRequests, PendingRecvs int
	// UnclaimedRecvs counts the messages whose completions wait in the EVD.
	UnclaimedRecvs int

	Counters Counters
}

// Counters count what an endpoint has done since it was made.
type Counters struct {
	// Connects counts the connections that were established, and Disconnects those
	// of them that have ended.
	Connects, Disconnects uint64
	// These count the operations posted.
	Sends, Writes, ImmediateWrites, Reads, Atomics, Recvs Tally
	// These count the messages, and the writes with immediate data, that arrived.
	Received, ReceivedImmediate Tally

	RequestQueue, RecvQueue QueueCounters
	Failures                dat.Failures
	// ReceiveWaits counts the times that an incoming message found no receive posted,
	// and Retransmissions the times that something was sent again. Both are absent
	// until the first attempt.
	ReceiveWaits, Retransmissions dat.Count
}

// Tally is a number of operations and their total size.
type Tally struct{ Ops, Bytes uint64 }

// QueueCounters say how full a work queue has been.
type QueueCounters struct {
	// Peak is the most operations that it has held, or was asked to and had room for.
	Peak int
	// Full counts the posts that found too little room.
	Full uint64
}

func queueCounters(level workq.Level) QueueCounters { return QueueCounters{level.Peak, level.Full} }

// Query describes the endpoint.
func (e *EP) Query() (Param, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.member.Closed() {
		return Param{}, daterr.Closed("ep.Query")
	}
	param := Param{Config: e.setup.Config, Zone: e.setup.zoneHandle, State: e.currentState()}
	if a := e.latest; a != nil {
		param.Local, param.Remote = a.conn.Addrs()
		param.TimewaitExit = a.releasedAt
		if a.established && e.state != dat.StateDisconnected && e.state != dat.StateUnconnected {
			param.MaxReadsOut = cmp.Or(a.readsOut, dat.None)
			param.SharedMemory = a.sharesMemory()
		}
	}
	stats := e.queues.Stats()
	param.PendingRequests, param.PendingRecvs, param.UnclaimedRecvs = stats.Requests.Pending, stats.Receives.Pending, stats.Unclaimed
	param.Counters = e.counters(&stats)
	return param, nil
}

func (a *attempt) sharesMemory() bool {
	if a.link == nil {
		return false
	}
	qp, canShare := a.link.QP.(device.SharingQP)
	return canShare && qp.SharedMemory()
}

func (e *EP) counters(stats *workq.Stats) Counters {
	posted := func(op dat.Op) Tally { return Tally(stats.Posted[op]) }
	adds, swaps := posted(dat.OpFetchAdd), posted(dat.OpCompareSwap)
	return Counters{
		Connects: e.connects, Disconnects: e.disconnects,
		Sends: posted(dat.OpSend), Writes: posted(dat.OpWrite), ImmediateWrites: posted(dat.OpWriteImmediate),
		Reads: posted(dat.OpRead), Atomics: Tally{adds.Ops + swaps.Ops, adds.Bytes + swaps.Bytes}, Recvs: posted(dat.OpRecv),
		Received: Tally(stats.Received), ReceivedImmediate: Tally(stats.ReceivedImmediate),
		RequestQueue: queueCounters(stats.Requests), RecvQueue: queueCounters(stats.Receives),
		Failures:     stats.Failures,
		ReceiveWaits: dat.Count(stats.Device.ReceiveWaits), Retransmissions: dat.Count(stats.Device.Retransmissions),
	}
}

// Unacknowledged returns how many bytes of completed sends and writes the peer's machine
// is known to lack. It is for a device on which they complete once they have reached TCP,
// and one that cannot tell gives [dat.ErrModelNotSupported]. Once the connection has
// ended, it gives [dat.ErrDisconnected].
func (e *EP) Unacknowledged() (int, error) {
	const op = "ep.Unacknowledged"
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.currentState() == dat.StateDisconnected && !e.member.Closed() {
		return 0, daterr.Wrap(op, dat.ErrDisconnected)
	}
	if err := e.expect(op, dat.StateConnected, dat.StateDisconnectPending); err != nil {
		return 0, err
	}
	if qp, ok := e.latest.link.QP.(device.AcknowledgedQP); ok {
		if bytes, known := qp.Unacknowledged(); known {
			return bytes, nil
		}
	}
	return 0, daterr.Refuse(op, dat.ErrModelNotSupported, "device %s cannot count this connection's unacknowledged bytes", e.adapter.Attr.Name)
}
