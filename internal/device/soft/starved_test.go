package soft

import (
	"bytes"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/udapl/udapl/internal/device/emul"
	"github.com/udapl/udapl/internal/device/soft/wire"
)

// The first message finds no receive, with a whole buffer of input behind it.
func TestConnectionEndsWithItsInputBufferFull(t *testing.T) {
	for name, end := range map[string]func(*conn){
		"disconnect": func(c *conn) { _ = c.disconnect() },
		"time limit": func(c *conn) { fire(c, &c.reader.receiveTimer, c.reader.noReceiveCame) },
	} {
		t.Run(name, func(t *testing.T) {
			frame := wire.AppendFrame(nil, firstSend, make([]byte, 1000), true)
			sock := &scriptedTransport{input: bytes.Repeat(frame, 1000), step: largeSize}
			_, c := scriptedEnd(t, sock, true)
			c.Serve(emul.Readable)
			require.True(t, c.reader.waiting)
			end(c)
			for turns := 0; c.state != closed; turns++ {
				require.Less(t, turns, 100, "the rest of the input is not discarded")
				c.Serve(emul.Readable | emul.Writable)
			}
		})
	}
}
