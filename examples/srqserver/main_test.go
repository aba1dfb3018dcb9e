package main

import (
	"context"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/ia"
	"github.com/udapl/udapl/internal/testenv"
	"github.com/udapl/udapl/provider/openibcma"
)

func TestMain(m *testing.M) { testenv.Main(m, testenv.Roles{"srqserver": main}) }

func requireHandOver(t *testing.T, clients int, args ...string) {
	program := testenv.StartSelf(t, "srqserver", args...)
	require.Zero(t, program.Wait())
	for i := 1; i <= clients; i++ {
		assert.Regexp(t, fmt.Sprintf(`(?s)client %d: got "first server heard hello"\n.*first server: drained\n.*`+
			`client %[1]d: the server disconnected.*client %[1]d: got "second server heard hello again"`, i), program.Stdout())
	}
}

func TestOneCommand(t *testing.T) { requireHandOver(t, 3) }

func TestMoreClientsThanSlots(t *testing.T) {
	requireHandOver(t, slots+8, "-clients", fmt.Sprint(slots+8))
}

func TestOneFlag(t *testing.T) {
	testenv.EachAdapter(t, func(t *testing.T, a testenv.Adapter) { requireHandOver(t, 3, "-adapter", a.Name) })
}

func TestClientTellsFailuresApart(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), testenv.Patience)
	defer cancel()
	adapter, err := ia.Open(testenv.Soft.Name, ia.Config{})
	require.NoError(t, err)
	defer adapter.Close()
	last, err := newServer(adapter, "last", nil)
	require.NoError(t, err)
	go func() { _ = last.serve(ctx) }()
	c, err := newClient(adapter, "client", last.point.Addr())
	require.NoError(t, err)
	for range 2 * slots {
		_, err = c.ask(ctx, "slots come back")
		require.NoError(t, err)
	}

	require.NoError(t, last.drain(ctx))
	_, err = c.ask(ctx, "anyone?")
	require.EqualError(t, err, `the server refused: "shutting down"`)

	require.NoError(t, last.point.Close())
	_, err = c.ask(ctx, "anyone?")
	require.ErrorContains(t, err, "giving up after 5 attempts: nothing listens there")
	var cause *openibcma.Cause
	require.ErrorAs(t, err, &cause)
	assert.Equal(t, dat.NonPeerRejected, cause.Number)
}
