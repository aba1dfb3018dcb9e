package devicetest

import (
	"bytes"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/udapl/udapl/internal/device"
)

var connectionClauses = []clause{
	{"ConnectCarriesDataTermsAndAddresses", connectCarriesTerms},
	{"RejectionCarriesItsData", rejectionCarriesData},
	{"DestroyRejectsAnUnansweredRequest", destroyRejects},
	{"ConnectFailsWhereNobodyListens", nobodyListens},
	{"AcceptorMaySendFirst", acceptorMaySendFirst},
	{"EitherSideMayDisconnect", eitherSideMayDisconnect},
	{"CompletedSendOutlivesItsQueuePair", completedSendOutlivesItsQP},
}

func unpadded(privateData []byte) string { return string(bytes.TrimRight(privateData, "\x00")) }

func connectCarriesTerms(t *testing.T, near, far *Host) {
	attr := near.Dev.Attr()
	ask, answer := Terms(), Terms()
	ask.PrivateData, ask.ReadsIn, ask.ReadsOut = bytes.Repeat([]byte("q"), attr.MaxConnectData), 2, 4
	answer.PrivateData, answer.ReadsIn, answer.ReadsOut = bytes.Repeat([]byte("a"), attr.MaxAcceptData), 4, 2
	dst := far.Listen()
	a := near.NewEnd(device.QPConfig{}).Connect(dst, ask)

	request := far.Expect(device.ConnectRequest)
	assert.Equal(t, string(ask.PrivateData), unpadded(request.PrivateData))
	assert.Equal(t, []uint8{4, 2}, []uint8{request.ReadsIn, request.ReadsOut})
	require.NoError(t, far.Destroy(request.Listener), "a request does not depend on its listener")
	require.NoError(t, request.ID.Accept(far.NewEnd(device.QPConfig{}).QP, answer))

	assert.Equal(t, request.ID, far.Expect(device.Established).ID)
	established := near.Expect(device.Established)
	assert.Equal(t, a.ID, established.ID)
	assert.Equal(t, string(answer.PrivateData), unpadded(established.PrivateData))
	assert.Equal(t, []uint8{2, 4}, []uint8{established.ReadsIn, established.ReadsOut})
	assert.Equal(t, dst, a.ID.RemoteAddr())
	assert.Equal(t, dst, request.ID.LocalAddr())
	assert.Equal(t, a.ID.LocalAddr(), request.ID.RemoteAddr())
}

func rejectionCarriesData(t *testing.T, near, far *Host) {
	data := bytes.Repeat([]byte("r"), far.Dev.Attr().MaxRejectData)
	near.NewEnd(device.QPConfig{}).Connect(far.Listen(), Terms())
	id := far.Expect(device.ConnectRequest).ID
	require.NoError(t, id.Reject(data))
	require.NoError(t, far.Destroy(id))
	event := near.Expect(device.Rejected)
	assert.Equal(t, string(data), unpadded(event.PrivateData))
	if near.Dev.Attr().Transport != device.IWARP {
		assert.Equal(t, device.RejectConsumer, event.Reason)
	}
}

func destroyRejects(t *testing.T, near, far *Host) {
	near.NewEnd(device.QPConfig{}).Connect(far.Listen(), Terms())
	require.NoError(t, far.Destroy(far.Expect(device.ConnectRequest).ID))
	assert.Empty(t, unpadded(near.Expect(device.Rejected).PrivateData))
}

func nobodyListens(t *testing.T, near, far *Host) {
	far.Listen() // A CM of the device's own may have nothing to answer with until then.
	gone := far.NewID()
	require.NoError(t, gone.Listen(0, 1))
	dst := gone.LocalAddr()
	require.NoError(t, far.Destroy(gone))
	near.NewEnd(device.QPConfig{}).Connect(dst, Terms())
	if near.Dev.Attr().Transport != device.IWARP {
		assert.Equal(t, device.RejectNoListener, near.Expect(device.Rejected).Reason)
		return
	}
	event := near.Next()
	assert.Contains(t, []device.EventKind{device.Rejected, device.CallFailed}, event.Kind)
	assert.ErrorIs(t, event.Err, syscall.ECONNREFUSED)
}

func acceptorMaySendFirst(t *testing.T, near, far *Host) {
	inbox, source := near.Register(8, AllAccess), far.Random(8)
	a := near.NewEnd(device.QPConfig{})
	a.Recv(1, inbox.All())
	a.Connect(far.Listen(), Terms())
	b := far.NewEnd(device.QPConfig{}).Accept(Terms())
	b.Expect(device.Established)
	b.Do(device.SendWR{Opcode: device.OpSend}, source.All())
	a.Expect(device.Established)
	a.Succeed()
	assert.Equal(t, source.Bytes, inbox.Bytes)
}

func eitherSideMayDisconnect(t *testing.T, near, far *Host) {
	for side := range 2 {
		a, b := Pair(near, far)
		a.Sync()
		first := []*End{a, b}[side]
		for range 2 {
			require.NoError(t, first.Disconnect(first.ID))
		}
		assert.Equal(t, a.ID, a.Expect(device.Disconnected).ID)
		assert.Equal(t, b.ID, b.Expect(device.Disconnected).ID)
	}
}

func completedSendOutlivesItsQP(t *testing.T, near, far *Host) {
	const size = 100_000
	source, inbox := near.Random(size), far.Register(size, AllAccess)
	a, b := Pair(near, far)
	b.Recv(1, inbox.All())
	a.Do(device.SendWR{Opcode: device.OpSend}, source.All())
	a.Abort()
	assert.EqualValues(t, size, b.Succeed().Length)
	assert.True(t, bytes.Equal(source.Bytes, inbox.Bytes))
	b.Expect(device.Disconnected)
}
