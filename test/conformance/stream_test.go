package conformance

import (
	"slices"
	"testing"
	"time"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/internal/testenv"
	"github.com/udapl/udapl/test/internal/rig"
)

// An acceptor on siw that has had no message for two seconds may send an empty read,
// which a siw that is busy sending cannot answer.
func TestStreamOfWritesWithNoMessageStaysUp(t *testing.T) {
	rig.Each(t, func(_ *testing.T, h *rig.Host) {
		const size, depth = 256 << 10, 4
		length := 2500 * time.Millisecond
		if h.Label != testenv.IWARP.Label {
			length = moment
		}
		client, server := h.Pair()
		write := rig.Transfer(dat.OpWrite, 1, h.Peer().Zeros(size).Remote(), h.Data(size).All())
		client.Start(slices.Repeat([]dat.Request{write}, depth)...)
		for end := time.Now().Add(length); time.Now().Before(end); client.Start(write) {
			client.Done(dat.OpWrite, 1)
		}
		for range depth {
			client.Done(dat.OpWrite, 1)
		}
		client.Tell(server)
	})
}
