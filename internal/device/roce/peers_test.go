//go:build linux && !udapl_portable

package roce

import (
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/udapl/udapl/internal/device/roce/wire"
)

func TestAFloodOfGuessesAtTheNonceEndsNoConnection(t *testing.T) {
	const nonce = 1000
	addr, q := netip.MustParseAddr("127.0.0.2"), new(queuePair)
	ps := peers{byAddr: map[netip.Addr]*peer{addr: {queuePairs: map[*queuePair]struct{}{q: {}}, nonce: nonce}}}
	answer := func(psn wire.PSN) []*queuePair {
		return ps.refused(addr, &wire.Header{Opcode: wire.DatagramSend, PSN: psn})
	}

	assert.Empty(t, answer(nonce-1))
	assert.Len(t, answer(nonce), 1, "a late answer does not hide the true one")
	for guess := range wire.PSN(2 * nonce) {
		assert.Empty(t, answer(guess))
	}
}
