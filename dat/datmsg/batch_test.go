package datmsg

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/udapl/udapl/internal/testenv"
)

// backlog returns a connection at whose server so many messages of one byte are ready.
func backlog(t *testing.T, messages int) (client, server *Conn) {
	client, server = pipe(t, openAdapter(t, testenv.Soft), patient)
	for n := range messages {
		require.NoError(t, client.Send(bounded(t), []byte{byte(n)}))
	}
	require.Eventually(t, func() bool {
		server.session.conn.Lock()
		defer server.session.conn.Unlock()
		return server.session.Buffered() == messages*(lengthSize+1)
	}, testenv.Patience, time.Millisecond)
	return client, server
}

// answer echoes so many messages, and reports which replies were held back. It keeps the
// lock throughout, so no timer comes between.
func answer(t *testing.T, server *Conn, messages int) (held []bool) {
	require.NoError(t, server.call("answer", func(s *session) error {
		for range messages {
			if err := s.send(t.Context(), must(s.recv(t.Context(), nil))); err != nil {
				return err
			}
			held = append(held, !s.batch.repliesSince.IsZero() && s.Held() > 0)
		}
		return nil
	}))
	return held
}

func requireReplies(t *testing.T, client *Conn, from, to int) {
	for n := from; n < to; n++ {
		reply, err := client.Recv(bounded(t), nil)
		require.NoError(t, err)
		require.Equal(t, []byte{byte(n)}, reply)
	}
}

func TestRepliesLeaveWithTheLast(t *testing.T) {
	client, server := backlog(t, 3)
	assert.Equal(t, []bool{true, true, false}, answer(t, server, 3))
	requireReplies(t, client, 0, 3)
}

func TestHeldReplyLeavesWithClose(t *testing.T) {
	client, server := backlog(t, 2)
	assert.Equal(t, []bool{true}, answer(t, server, 1))
	require.NoError(t, server.Close())
	requireReplies(t, client, 0, 1)
}

func TestHeldReplyNeedsNoFurtherCall(t *testing.T) {
	client, server := backlog(t, 3)
	assert.Equal(t, []bool{true}, answer(t, server, 1))
	requireReplies(t, client, 0, 1)
	assert.Equal(t, []bool{false}, answer(t, server, 1), "a slow program's replies go singly")
	requireReplies(t, client, 1, 2)
}
