//go:build linux && cgo

package verbs

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/udapl/udapl/internal/device"
)

func TestCompletionsWaitForEarlierReads(t *testing.T) {
	var order siwOrder
	// arrive polls two at a time, until a poll says that none is left.
	arrive := func(ids ...device.WRID) (got []device.WRID) {
		take := func(out []device.Completion) (n int, _ error) {
			for ; n < len(out) && len(ids) > 0; n++ {
				out[n], ids = device.Completion{ID: ids[0], QP: 1}, ids[1:]
			}
			return n, nil
		}
		out := make([]device.Completion, 2)
		for n := len(out); n == len(out); {
			n = must(order.poll(out, take))
			for _, c := range out[:n] {
				got = append(got, c.ID)
			}
		}
		return got
	}
	wrs := []device.SendWR{
		{ID: 1, Opcode: device.OpWrite, Flags: device.SendSignaled},
		{ID: 2, Opcode: device.OpRead, Flags: device.SendSignaled},
		{ID: 3, Opcode: device.OpSend, Flags: device.SendSignaled},
		{ID: 4, Opcode: device.OpSend},
		{ID: 5, Opcode: device.OpSend, Flags: device.SendSignaled},
		{ID: 6, Opcode: device.OpRead},
		{ID: 7, Opcode: device.OpWrite, Flags: device.SendSignaled},
		{ID: 8, Opcode: device.OpRead},
	}
	order.expect(1, wrs)
	order.withdraw(1, wrs[7:])

	const receive = 100
	assert.Equal(t, []device.WRID{1, receive}, arrive(1, 3, 5, 7, receive))
	assert.Equal(t, []device.WRID{2, 3, 5}, arrive(2))
	assert.Equal(t, []device.WRID{7}, arrive(6), "the read was unsignalled")
	assert.Empty(t, order.lines[1].requests)
}
