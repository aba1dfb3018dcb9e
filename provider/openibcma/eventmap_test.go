package openibcma

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/internal/device"
)

// TestEveryProviderEventHasItsRow states the map's second half again, on its own.
// Package ia's tests drive the first half through a device.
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
	for event := range eventNames {
		found := slices.ContainsFunc(eventMap, func(r row) bool { return r.event == event && r.number == want[event] })
		assert.True(t, found, "no row takes %q to %v", event, want[event])
	}
	for _, r := range eventMap {
		exception := r.during == accepting && r.number == dat.AcceptCompletionError || r.during == listening && r.number == unreported
		assert.True(t, exception || r.number == want[r.event], "a row takes %q to %v", r.event, r.number)
	}
}

func TestRequestRowsLookPastPadding(t *testing.T) {
	request := func(data ...byte) Event {
		return lookup(listening, &input{Event: device.Event{Kind: device.ConnectRequest, PrivateData: data}}).event
	}
	assert.Equal(t, EventRequestPending, request())
	assert.Equal(t, EventRequestPending, request(0, 0))
	assert.Equal(t, EventRequestPendingWithData, request(0, 1))
}

func FuzzDecodeRedirect(f *testing.F) {
	record, err := encodeRedirect(dat.Redirect{Qualifier: 7, Path: dat.Path{LID: 3, QP: 2}})
	require.NoError(f, err)
	f.Add(uint16(device.RejectConsumer), []byte(nil), record)
	f.Add(uint16(device.RejectPortCMRedirect), record[wordSize:], []byte(nil))
	f.Add(uint16(device.RejectPortRedirect), record[:3], record[:9])
	f.Fuzz(func(t *testing.T, reason uint16, info, data []byte) {
		redirect, err := decodeRedirect(&device.Event{Reason: device.RejectReason(reason), RejectInfo: info, PrivateData: data})
		if err != nil || redirect == nil || *redirect == (dat.Redirect{}) {
			return
		}
		encoded, err := encodeRedirect(*redirect)
		require.NoError(t, err)
		again, err := decodeRedirect(&device.Event{PrivateData: encoded})
		require.NoError(t, err)
		assert.Equal(t, redirect, again)
	})
}
