package wire

import (
	"bytes"
	"encoding/hex"
	"math"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func unhex(t *testing.T, text string) []byte {
	t.Helper()
	b, err := hex.DecodeString(strings.ReplaceAll(text, " ", ""))
	require.NoError(t, err)
	return b
}

func TestHandshakeLayout(t *testing.T) {
	h := Handshake{
		Revision: 2, CRC: true, Enhanced: true, IRD: 3, ORD: 0x104, PeerToPeer: true, RTR: RTRWrite | RTRRead,
		PrivateData: []byte{0xaa},
	}
	assert.Equal(t, append([]byte("MPA ID Req Frame"), unhex(t, "50 02 0005 8003 c104 aa")...), h.Append(nil, Request))
}

func TestFrameLayout(t *testing.T) {
	assert.Equal(t, unhex(t, "000f 8140 01020304 0000000000000506 ee 000000 00000000"),
		AppendFrame(nil, Header{Opcode: OpWrite, STag: 0x01020304, Offset: 0x506}, []byte{0xee}, false))
	assert.Equal(t, unhex(t, "0012 4146 00000009 00000000 00000002 00000007 00000000"),
		AppendFrame(nil, Header{Opcode: OpSendSEInvalidate, STag: 9, MSN: 2, Offset: 7, Last: true}, nil, false))
	// CRC32C of 32 zeros, in the order of the wire.
	assert.Equal(t, unhex(t, "aa36918a"), AppendSum(nil, Sum(0, make([]byte, 32))))
}

func TestAtomicMasks(t *testing.T) {
	for _, test := range []struct {
		request   AtomicRequest
		old, want uint64
	}{
		{AtomicRequest{Op: FetchAdd, Data: 2}, math.MaxUint64, 1},
		{AtomicRequest{Op: FetchAdd, Data: 0x0101, Mask: 0x80}, 0x01ff, 0x0200},
		{AtomicRequest{Op: FetchAdd, Data: 0x01, Mask: 0x80}, 0x7f, 0x80},
		{AtomicRequest{Op: CompareSwap, Data: 0xabcd, Mask: 0xff, Compare: 0x1200, CompareMask: 0xff00}, 0x1234, 0x12cd},
		{AtomicRequest{Op: CompareSwap, Data: 0xabcd, Mask: 0xff, Compare: 0x1300, CompareMask: 0xff00}, 0x1234, 0x1234},
	} {
		assert.Equal(t, test.want, test.request.Apply(test.old), "%+v", test.request)
	}
}

func FuzzHandshake(f *testing.F) {
	f.Add((&Handshake{Revision: 1, Markers: true, PrivateData: []byte("data")}).Append(nil, Reply))
	f.Add((&Handshake{Revision: 2, Reject: true, Enhanced: true, IRD: 1, PeerToPeer: true, RTR: RTRSend}).Append(nil, Reply))
	f.Add([]byte("HTTP/1.1 400 Bad Request\r\n"))
	f.Fuzz(func(t *testing.T, input []byte) {
		r := bytes.NewReader(input)
		h, err := ReadHandshake(iotest.OneByteReader(r), Reply)
		require.LessOrEqual(t, len(input)-r.Len(), fixedSize+maxPrivateData)
		if err != nil {
			return
		}
		encoded := h.Append(nil, Reply)
		require.Len(t, encoded, len(input)-r.Len())
		again, err := ReadHandshake(bytes.NewReader(encoded), Reply)
		require.NoError(t, err)
		require.Equal(t, h, again)
	})
}

func FuzzHeader(f *testing.F) {
	for op := range OpAtomicResponse + 2 {
		f.Add(AppendFrame(nil, Header{Opcode: op, STag: 1, MSN: 2, Offset: 3}, []byte("x"), true))
	}
	f.Fuzz(func(t *testing.T, input []byte) {
		var h, again Header
		size, code := h.Parse(input)
		if size == 0 {
			require.True(t, code != OK || len(input) < UntaggedSize)
			return
		}
		require.Equal(t, FrameSize(input), size+h.Length+Padding(h.Length)+CRCSize)
		_, code = again.Parse(h.Append(nil))
		require.Equal(t, OK, code)
		require.Equal(t, h, again)
	})
}

func FuzzPayloads(f *testing.F) {
	f.Add((&Terminate{Code: AccessDenied, HasFrame: true, Frame: Header{Opcode: OpReadRequest, MSN: 4}}).Append(nil))
	f.Add(bytes.Repeat([]byte{1, 2, 3}, 20))
	f.Fuzz(func(t *testing.T, input []byte) {
		message := ParseTerminate(input)
		require.NotEqual(t, OK, message.Code)
		require.Equal(t, message, ParseTerminate(message.Append(nil)))
		if len(input) < AtomicRequestSize {
			return
		}
		require.Equal(t, input[:ReadRequestSize], ParseReadRequest(input).Append(nil))
		require.Equal(t, input[:AtomicResponseSize], ParseAtomicResponse(input).Append(nil))
		require.Equal(t, input[4:AtomicRequestSize], ParseAtomicRequest(input).Append(nil)[4:])
	})
}
