package openibcma

import (
	"iter"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/internal/device"
)

// TestEveryProviderEventHasItsRow states the event map again, on its own. Package ia's
// tests drive the table through a device.
func TestEveryProviderEventHasItsRow(t *testing.T) {
	want := map[Event]dat.EventNumber{
		EventConnected:              dat.Established,
		EventRequestAcked:           dat.Established,
		EventRequestPending:         dat.ConnectionRequest,
		EventRequestPendingWithData: dat.ConnectionRequest,
		EventTooManyRequests:        dat.NonPeerRejected,
		EventRejectedWithData:       dat.PeerRejected,
		EventRejected:               dat.NonPeerRejected,
		EventUnreachable:            dat.Unreachable,
		EventTimeout:                dat.TimedOut,
		EventDisconnected:           dat.Disconnected,
		EventLinkDown:               dat.Disconnected,
		EventBroken:                 dat.Broken,
		EventLocalFailure:           dat.Broken,
	}
	require.Len(t, eventNames, 13)
	assert.Equal(t, want, eventMap)
	for event := range eventNames {
		found := slices.ContainsFunc(table, func(r row) bool { return r.event == event })
		assert.True(t, found, "no row reports %q", event)
	}
}

func TestRequestRowsLookPastPadding(t *testing.T) {
	request := func(data ...byte) Event {
		c := &conn{m: &manager{table: table}, phase: idle}
		in := fromEvent(device.Event{Kind: device.ConnectRequest, PrivateData: data})
		in.listener = &listener{backlog: 1}
		return c.match(in).event
	}
	assert.Equal(t, EventRequestPending, request())
	assert.Equal(t, EventRequestPending, request(0, 0))
	assert.Equal(t, EventRequestPendingWithData, request(0, 1))
}

// each yields the single bits of a set.
func each[Set phase | inputKind](set Set) iter.Seq[Set] {
	return func(yield func(Set) bool) {
		for bit := Set(1); bit != 0; bit <<= 1 {
			if set&bit != 0 && !yield(bit) {
				return
			}
		}
	}
}

// pairs yields each phase of one set with each input of another.
func pairs(phases phase, kinds inputKind) iter.Seq2[phase, inputKind] {
	return func(yield func(phase, inputKind) bool) {
		for p := range each(phases) {
			for k := range each(kinds) {
				if !yield(p, k) {
					return
				}
			}
		}
	}
}

func sameFunc[F condition | action](a, b F) bool {
	return reflect.ValueOf(a).Pointer() == reflect.ValueOf(b).Pointer()
}

// decided reports whether one of rows takes the pair whatever else holds.
func decided(rows []row, p phase, k inputKind) bool {
	return slices.ContainsFunc(rows, func(r row) bool { return p.is(r.in) && k.is(r.on) && sameFunc(r.when, always) })
}

func declaredImpossible(p phase, k inputKind) bool {
	for _, timer := range timers {
		if k == timer.raises && !p.is(timer.livesIn) {
			return true
		}
	}
	for _, pair := range impossible {
		if p.is(pair.in) && k.is(pair.on) {
			return true
		}
	}
	return false
}

const anyInput = fromDevice | (inputsEnd - connectCall)

func TestEveryPairIsHandledOrImpossible(t *testing.T) {
	for p, k := range pairs(anyPhase, anyInput) {
		require.NotEmpty(t, p.String(), "phase %#x has no name", uint32(p))
		require.NotEmpty(t, k.String(), "input %#x has no name", uint64(k))
		if declaredImpossible(p, k) {
			handled := slices.ContainsFunc(table, func(r row) bool { return p.is(r.in) && k.is(r.on) })
			assert.False(t, handled, "%v in %v is declared impossible, and has a row", k, p)
		} else {
			assert.True(t, decided(table, p, k), "%v in %v is neither handled nor declared impossible", k, p)
		}
	}
}

func TestEveryDeviceEventIsAnInputOrTheAdapters(t *testing.T) {
	adapters := []device.EventKind{device.SRQLimit, device.SRQError, device.CQError}
	for kind := device.AddrResolved; !strings.HasPrefix(kind.String(), "event "); kind++ {
		assert.NotEqual(t, slices.Contains(adapters, kind), fromEvent(device.Event{Kind: kind}).kind.is(fromDevice), "%v", kind)
	}
}

func TestEveryRowCanMatch(t *testing.T) {
	for i, r := range table {
		reachable := false
		for p, k := range pairs(r.in, r.on) {
			reachable = reachable || !decided(table[:i], p, k)
		}
		assert.True(t, reachable, "the rows before row %d take all of its pairs", i)
	}
}

// TestEveryEndingIsReportedOnce holds each row to the rule, whatever leads to it.
func TestEveryEndingIsReportedOnce(t *testing.T) {
	for i, r := range table {
		for p := range each(r.in) {
			ends := r.next.is(over)
			assert.Equal(t, ends && p.is(attempting), sameFunc(r.do, fail), "row %d in %v", i, p)
			assert.Equal(t, ends && p.is(live), sameFunc(r.do, end), "row %d in %v", i, p)
			if p.is(attempting | live) {
				assert.Equal(t, ends, datEvent(p, r.event).Final() && r.event != none, "row %d in %v", i, p)
			}
			assert.False(t, p.is(over) && r.next.is(^over), "row %d revives a connection", i)
		}
	}
}
