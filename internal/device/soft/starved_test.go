package soft

import (
	"bytes"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/udapl/udapl/internal/device/soft/wire"
)

// The first message finds no receive, with a whole buffer of input behind it.
func TestConnectionEndsWithItsInputBufferFull(t *testing.T) {
	for name, end := range map[string]func(*conn){
		"disconnect": func(c *conn) { _ = c.disconnect() },
		"time limit": func(c *conn) {
			c.clock.deadline = 1
			c.deadlinePassed()
		},
	} {
		t.Run(name, func(t *testing.T) {
			frame := wire.AppendFrame(nil, firstSend, make([]byte, 1000), true)
			sock := &scriptedSocket{input: bytes.Repeat(frame, 1000), step: largeSize}
			_, c := scriptedEnd(t, sock, true)
			c.mu.Lock()
			c.serve(true, true)
			require.True(t, c.rx.starved)
			end(c)
			for turns := 0; c.state != closed; turns++ {
				require.Less(t, turns, 100, "the rest of the input is not discarded")
				c.mu.Lock()
				c.serve(true, true)
			}
		})
	}
}
