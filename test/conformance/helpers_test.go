package conformance

import (
	"bytes"
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/ia"
	"github.com/udapl/udapl/test/internal/rig"
)

// moment is how long a test watches for something that must not happen. On a slow
// machine it may miss a fault, but it never fails a good run.
const moment = 50 * time.Millisecond

func briefly(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), moment)
	t.Cleanup(cancel)
	return ctx
}

func silent[T any](t *testing.T, channel <-chan T, what string) {
	t.Helper()
	select {
	case <-channel:
		t.Fatal(what)
	case <-time.After(moment):
	}
}

// refused checks that a call failed with code, and says which call and why.
func refused(t *testing.T, code dat.Return, err error, context ...any) {
	t.Helper()
	require.ErrorIs(t, err, code, context...)
	var described *dat.Error
	require.ErrorAs(t, err, &described, context...)
	assert.NotEmpty(t, described.Op, context...)
	assert.Error(t, described.Err, context...)
}

// carries checks private data, which only iWARP delivers without padding.
func carries(t *testing.T, h *rig.Host, want, got []byte) {
	t.Helper()
	if h.Attr.Transport != ia.IWARP {
		got = bytes.TrimRight(got, "\x00")
	}
	assert.Equal(t, string(want), string(got))
}

// same compares buffers without printing them.
func same(t *testing.T, want, got []byte, what string) {
	t.Helper()
	require.Len(t, got, len(want), what)
	if !bytes.Equal(want, got) {
		at := 0
		for want[at] == got[at] {
			at++
		}
		t.Fatalf("%s: byte %d of %d is %#x, not %#x", what, at, len(want), got[at], want[at])
	}
}

func untouched(t *testing.T, memory []byte, what string) {
	t.Helper()
	same(t, make([]byte, len(memory)), memory, what)
}

// cookies returns those of the events, in order.
func cookies(events []dat.Event) []dat.Cookie {
	var all []dat.Cookie
	for _, event := range events {
		all = append(all, event.Cookie)
	}
	return all
}
