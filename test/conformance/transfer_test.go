package conformance

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/ep"
	"github.com/udapl/udapl/ia"
	"github.com/udapl/udapl/test/internal/rig"
)

// The sizes straddle the inline limit, a page, a packet and a frame.
var sizes = []int{0, 1, 63, 64, 65, 4097, 70001, 1<<20 + 3}

// move has an operation of client carry source to sink, and checks its completions.
func move(t *testing.T, op dat.Op, client, server *rig.End, size int) {
	t.Helper()
	const margin = 5
	from, to := client, server
	if op == dat.OpRead {
		from, to = server, client
	}
	source, sink := from.Host.Data(size+2*margin), to.Host.Zeros(size+2*margin)
	request := dat.Request{Op: op, Cookie: math.MaxUint64 - dat.Cookie(size), Segments: []dat.Segment{source.Segment(margin, size)}}
	switch op {
	case dat.OpSend:
		server.Recv(1, sink.Segment(margin, size+margin))
	case dat.OpRead:
		request.Remote, request.Segments[0] = source.Remote().Slice(margin, size), sink.Segment(margin, size)
	default:
		request.Remote = sink.Remote().Slice(margin, size)
	}
	event := client.Do(request)
	assert.Equal(t, size, event.Length)
	assert.Same(t, client.EP, event.EP)
	if op == dat.OpSend {
		assert.Equal(t, size, server.Done(dat.OpRecv, 1).Length)
	} else {
		client.Tell(server) // whose first event this is
	}
	want := slices.Concat(make([]byte, margin), source.Bytes()[margin:][:size], make([]byte, margin))
	same(t, want, sink.Bytes(), fmt.Sprintf("%v of %d bytes", op, size))
	require.NoError(t, errors.Join(source.Close(), sink.Close()))
}

func TestEveryOperationMovesEverySize(t *testing.T) {
	rig.Each(t, func(t *testing.T, h *rig.Host) {
		client, server := h.Pair()
		for _, op := range []dat.Op{dat.OpSend, dat.OpWrite, dat.OpRead} {
			for _, size := range sizes {
				move(t, op, server, client, size) // so the acceptor sends first
				client, server = server, client
			}
		}
	})
}

func TestAdapterSettingsChangeNoData(t *testing.T) {
	for name, config := range map[string]ia.Config{
		"no inline":   {MaxInline: dat.None},
		"most inline": {MaxInline: 1 << 20},
		"no CRC":      {Soft: ia.SoftConfig{NoCRC: true}},
	} {
		t.Run(name, func(t *testing.T) {
			rig.EachWith(t, config, func(t *testing.T, h *rig.Host) {
				client, server := h.Pair()
				for _, size := range []int{1, 80, 81, 512, 513} {
					move(t, dat.OpSend, client, server, size)
					move(t, dat.OpWrite, client, server, size)
				}
			})
		})
	}
}

// scatter returns n segments of total bytes, in regions of their own, of unequal sizes.
func scatter(h *rig.Host, n, total int) []dat.Segment {
	segments := make([]dat.Segment, n)
	for i := range segments {
		size := total / 3
		if i == n-1 {
			size = total
		}
		segments[i], total = h.Zeros(size+1).Segment(1, size), total-size
	}
	return segments
}

func joined(segments []dat.Segment) (all []byte) {
	for _, segment := range segments {
		all = append(all, segment.Bytes()...)
	}
	return all
}

func TestScatterAndGather(t *testing.T) {
	rig.Each(t, func(t *testing.T, h *rig.Host) {
		most := ep.Config{MaxRecvSegments: h.Attr.MaxRecvSegments, MaxRequestSegments: h.Attr.MaxRequestSegments}
		client, server := h.PairWith(most, most)
		for _, total := range []int{40, 100_003} { // the first leaves some segments empty
			data := rig.Noise(total)
			source, rest := scatter(h, most.MaxRequestSegments, total), data
			for _, segment := range source {
				rest = rest[copy(segment.Bytes(), rest):]
			}

			inbox := scatter(h.Peer(), most.MaxRecvSegments, total)
			slices.Reverse(inbox)
			server.Recv(1, inbox...)
			client.Send(2, source...)
			client.Done(dat.OpSend, 2)
			assert.Equal(t, total, server.Done(dat.OpRecv, 1).Length)
			same(t, data, joined(inbox), "send")

			remote, back := h.Peer().Zeros(total).Remote(), scatter(h, h.Attr.MaxReadSegments, total)
			require.NoError(t, client.PostWrite(3, dat.CompletionDefault, remote, source...))
			require.NoError(t, client.PostRead(4, dat.CompletionDefault, remote, back...))
			client.Done(dat.OpWrite, 3)
			client.Done(dat.OpRead, 4)
			same(t, data, joined(back), "write, then read")
		}
	})
}

func TestBatchCompletesInOrder(t *testing.T) {
	rig.Each(t, func(t *testing.T, h *rig.Host) {
		const rounds, size = 16, 3000
		client, server := h.PairWith(ep.Config{MaxReadsOut: 2}, ep.Config{})
		source, back := h.Data(rounds*size), h.Zeros(rounds*size)
		target, inbox := h.Peer().Zeros(rounds*size), h.Peer().Zeros(rounds*size)
		var requests []dat.Request
		var receives []dat.Receive
		for i := range rounds {
			at, cookie := i*size, dat.Cookie(3*i)
			remote := target.Remote().Slice(at, size)
			requests = append(requests,
				rig.Transfer(dat.OpWrite, cookie, remote, source.Segment(at, size)),
				rig.Transfer(dat.OpRead, cookie+1, remote, back.Segment(at, size)),
				rig.Transfer(dat.OpSend, cookie+2, dat.Remote{}, source.Segment(at, size)))
			receives = append(receives, dat.Receive{Cookie: cookie, Segments: []dat.Segment{inbox.Segment(at, size)}})
		}
		n, err := server.PostRecvs(receives)
		require.NoError(t, err)
		require.Equal(t, rounds, n)
		client.Start(requests...)
		for _, request := range requests {
			client.Done(request.Op, request.Cookie)
		}
		for _, receive := range receives {
			server.Done(dat.OpRecv, receive.Cookie)
		}
		same(t, source.Bytes(), back.Bytes(), "reads")
		same(t, source.Bytes(), inbox.Bytes(), "sends")
	})
}

func TestPeerNeedsNoCallToBeReadOrWritten(t *testing.T) {
	rig.Each(t, func(t *testing.T, h *rig.Host) {
		const size = 8 << 20 // more than sockets buffer
		client, server := h.Pair()
		source, back, remote := h.Data(size), h.Zeros(size), h.Peer().Zeros(size).Remote()
		client.Do(rig.Transfer(dat.OpWrite, 1, remote, source.All()))
		client.Do(rig.Transfer(dat.OpRead, 2, remote, back.All()))
		same(t, source.Bytes(), back.Bytes(), "what was read back")
		server.Empty()
	})
}

func TestWriteWithImmediateData(t *testing.T) {
	rig.Each(t, func(t *testing.T, h *rig.Host) {
		h.Need(h.Attr.Immediate, "Immediate")
		client, server := h.Pair()
		for _, size := range []int{0, 9, 70001} {
			source, target, inbox := h.Data(size+1), h.Peer().Zeros(size+1), h.Peer().Zeros(8)
			server.Recv(1, inbox.All())
			request := rig.Transfer(dat.OpWriteImmediate, 2, target.Remote(), source.Segment(0, size))
			request.Immediate = 0xfe010203
			client.Do(request)
			event := server.Done(dat.OpRecvImmediate, 1)
			assert.Equal(t, request.Immediate, event.Immediate)
			assert.Equal(t, size, event.Length)
			same(t, source.Bytes()[:size], target.Bytes()[:size], "the write")
			untouched(t, inbox.Bytes(), "the receive")
		}
		tally := ep.Tally{Ops: 3, Bytes: 70010}
		assert.Equal(t, tally, rig.Get(t, client.Query).Counters.ImmediateWrites)
		assert.Equal(t, tally, rig.Get(t, server.Query).Counters.ReceivedImmediate)
	})
}

func TestAtomics(t *testing.T) {
	rig.Each(t, func(t *testing.T, h *rig.Host) {
		h.Need(h.Attr.Atomics, "Atomics")
		client, server := h.Pair()
		result, words := h.Zeros(16), h.Peer().Register(24, dat.LocalAccess|dat.RemoteAtomic)
		word := words.Remote().Slice(8, 8)
		apply := func(op dat.Op, compare, operand uint64) uint64 {
			event := client.Do(dat.Request{Op: op, Remote: word, Compare: compare, Operand: operand, Segments: []dat.Segment{result.Segment(0, 8)}})
			assert.Equal(t, 8, event.Length)
			return binary.NativeEndian.Uint64(result.Bytes())
		}
		const large uint64 = 0x0102030405060708
		assert.Zero(t, apply(dat.OpFetchAdd, 0, large))
		assert.Equal(t, large, apply(dat.OpCompareSwap, 1, 2), "no match")
		assert.Equal(t, large, apply(dat.OpCompareSwap, large, math.MaxUint64))
		assert.Equal(t, uint64(math.MaxUint64), apply(dat.OpFetchAdd, 0, 6))
		client.Tell(server)
		same(t, slices.Concat(make([]byte, 8), binary.NativeEndian.AppendUint64(nil, 5), make([]byte, 8)), words.Bytes(), "the words")
		assert.Equal(t, ep.Tally{Ops: 4, Bytes: 32}, rig.Get(t, client.Query).Counters.Atomics)

		for name, request := range map[string]dat.Request{
			"unaligned":    rig.Transfer(dat.OpFetchAdd, 1, words.Remote().Slice(4, 8), result.Segment(0, 8)),
			"too long":     rig.Transfer(dat.OpFetchAdd, 1, words.Remote(), result.All()),
			"two segments": rig.Transfer(dat.OpCompareSwap, 1, word, result.Segment(0, 4), result.Segment(4, 4)),
		} {
			refused(t, dat.ErrInvalidParameter, rig.Err(client.Post([]dat.Request{request})), name)
		}
	})
}

func TestAtomicsOfSeveralConnectionsNeverCollide(t *testing.T) {
	rig.Each(t, func(t *testing.T, h *rig.Host) {
		h.Need(h.Attr.Atomics, "Atomics")
		const connections, each = 3, 50
		counter, results := h.Peer().Register(8, dat.LocalAccess|dat.RemoteAtomic).Remote(), h.Zeros(8*connections*each)
		var clients [connections]*rig.End
		for i := range clients {
			clients[i], _ = h.Pair()
		}
		for i := range connections * each {
			clients[i%connections].Start(dat.Request{Op: dat.OpFetchAdd, Operand: 1, Remote: counter, Segments: []dat.Segment{results.Segment(8*i, 8)}})
		}
		var want, got []uint64
		for i := range connections * each {
			clients[i%connections].Done(dat.OpFetchAdd, 0)
			want, got = append(want, uint64(i)), append(got, binary.NativeEndian.Uint64(results.Bytes()[8*i:]))
		}
		assert.ElementsMatch(t, want, got)
	})
}
