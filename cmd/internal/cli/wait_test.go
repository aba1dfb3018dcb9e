package cli

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/evd"
)

func TestEventErrorNamesTheEventOnce(t *testing.T) {
	for want, event := range map[string]dat.Event{
		"DAT_CONNECTION_EVENT_BROKEN: link":                                      {Number: dat.Broken, Err: errors.New("DAT_CONNECTION_EVENT_BROKEN: link")},
		"DAT_CONNECTION_EVENT_ESTABLISHED: not expected now":                     {Number: dat.Established},
		"DAT_DTO_COMPLETION_EVENT: DAT_DTO_RDMA_READ: DAT_DTO_ERR_REMOTE_ACCESS": {Number: dat.DTOCompletion, Op: dat.OpRead, Err: dat.StatusRemoteAccess},
	} {
		assert.EqualError(t, &EventError{event}, want)
	}
}

func TestEachWaitGetsTheWholeTimeout(t *testing.T) {
	adapter, err := OpenAdapter("soft:127.0.0.1", Observer{})
	require.NoError(t, err)
	defer adapter.Close()
	assert.Equal(t, "Adapter soft:127.0.0.1: embedded iWARP over TCP, on 127.0.0.1", DescribeAdapter(adapter))
	cno, err := evd.NewCNO(adapter, evd.CNOConfig{})
	require.NoError(t, err)

	for _, w := range []*Waiter{{}, {Poll: true}, {CNO: cno}} {
		w.EVD, err = evd.New(adapter, evd.Config{CNO: w.CNO})
		require.NoError(t, err)
		w.SetTimeout(time.Hour)
		require.NoError(t, w.EVD.PostSoftware(7))
		event, err := w.Expect(t.Context(), dat.Established)
		require.ErrorAs(t, err, new(*EventError))
		assert.Equal(t, dat.Cookie(7), event.Cookie)

		// This wait inherits a context that has run out, as a late one in a loop does.
		w.cancel()
		w.Timeout = 20 * time.Millisecond
		start := time.Now()
		_, err = w.Next(t.Context())
		require.ErrorIs(t, err, dat.ErrTimeoutExpired)
		assert.GreaterOrEqual(t, time.Since(start), w.Timeout)

		cancelled, cancel := context.WithCancel(t.Context())
		cancel()
		_, err = w.Next(cancelled)
		require.ErrorIs(t, err, context.Canceled)
		w.Stop()
	}
}
