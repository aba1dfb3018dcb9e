package devicetest

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/udapl/udapl/internal/device"
)

var queueClauses = []clause{
	{"CompletionQueueCannotOverflow", cqCannotOverflow},
	{"SolicitedMessageEndsASolicitedWait", solicitedEndsAWait},
	{"SpinningFindsACompletion", spinningFindsACompletion},
	{"SharedReceivesGoInOrderAndReportTheirLimit", sharedReceives},
}

// Three full receive queues complete into one CQ before it is first polled.
func cqCannotOverflow(t *testing.T, near, far *Host) {
	const connections = 3
	source, inbox, shared := near.Random(1), far.Random(1), far.NewCQ()
	var b *End
	for range connections {
		var a *End
		a, b = Link(near.NewEnd(device.QPConfig{}), far.NewEnd(device.QPConfig{RecvCQ: shared}), far.Listen())
		for id := range device.WRID(Depth) {
			b.Recv(id, inbox.All())
			a.Do(device.SendWR{Opcode: device.OpSend}, source.All())
		}
		a.Sync()
	}
	next := map[device.QPNum]device.WRID{}
	for range connections * Depth {
		got := b.Completion()
		require.Equal(t, device.Completion{ID: next[got.QP], QP: got.QP, Length: 1}, got)
		next[got.QP]++
	}
	assert.Len(t, next, connections)
}

func solicitedEndsAWait(t *testing.T, near, far *Host) {
	a, b := Pair(near, far)
	b.Recv(1)
	require.NoError(t, b.CQ.Arm(true))
	a.Post(device.SendWR{Opcode: device.OpSend, Flags: device.SendSolicited})
	giveUp := time.AfterFunc(Patience, b.CQ.Wake)
	b.CQ.Park()
	require.True(t, giveUp.Stop(), "the message did not end the wait")
	b.Succeed()
}

func spinningFindsACompletion(t *testing.T, near, far *Host) {
	a, b := Pair(near, far)
	b.Recv(1)
	a.Send()
	var got [1]device.Completion
	for deadline := time.Now().Add(Patience); got[0].ID == 0; b.CQ.Progress() {
		require.True(t, time.Now().Before(deadline), "no completion")
		_, err := b.CQ.Poll(got[:])
		require.NoError(t, err)
	}
	assert.Equal(t, device.StatusSuccess, got[0].Status)
}

func sharedReceives(t *testing.T, near, far *Host) {
	if far.Dev.Attr().MaxSRQ == 0 {
		t.Skip("the device lacks shared receive queues")
	}
	const depth = 8
	inbox, srq := far.Random(8), far.NewSRQ(depth)
	shared := device.QPConfig{SRQ: srq, RecvCQ: far.NewCQ()}
	var senders, receivers [2]*End
	for i := range senders {
		senders[i], receivers[i] = Link(near.NewEnd(device.QPConfig{}), far.NewEnd(shared), far.Listen())
	}
	for id := range device.WRID(depth) {
		_, err := srq.PostRecv([]device.RecvWR{{ID: id, NumSGE: 1}}, []device.SGE{inbox.All()})
		require.NoError(t, err)
	}
	require.NoError(t, srq.SetLimit(2))
	for i := range depth {
		senders[i%2].Do(device.SendWR{Opcode: device.OpSend})
		assert.EqualValues(t, i, receivers[i%2].Succeed().ID)
	}
	assert.Equal(t, srq, far.Expect(device.SRQLimit).SRQ)
	assert.Empty(t, far.Events, "the limit is reported once")
}
