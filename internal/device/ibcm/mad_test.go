package ibcm

import (
	"encoding/hex"
	"net/netip"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestRequestLayout(t *testing.T) {
	m := &message{
		kind: req, tid: 0x0102030405060708, localID: 0xa1a2a3a4, serviceID: serviceID(0x1234), guid: 0xb1b2b3b4b5b6b7b8,
		Terms:         Terms{QP: 0xc1c2c3, PSN: 0xd1d2d3, ReadsIn: 4, ReadsOut: 5, Retries: 6, RNRRetries: 7, SRQ: true},
		route:         Route{MTU: MTU4096, PKey: 0x8001, SL: 3, TrafficClass: 0x60, FlowLabel: 0xfedcb, HopLimit: 64, AckTimeout: 17},
		remoteTimeout: 20, localTimeout: 21, maxRetries: 15, localLID: 0xffff, remoteLID: 9, localGID: GID{15: 1}, remoteGID: GID{15: 2},
	}
	m.PrivateData = withIPHeader(netip.MustParseAddrPort("192.0.2.1:258"), netip.MustParseAddr("192.0.2.2"), []byte{0xee})
	want := strings.ReplaceAll("01070203 00000000 0102030405060708 00100000 00000000"+
		"a1a2a3a4 00000000 0000000001061234 b1b2b3b4b5b6b7b8 00000000 00000000 c1c2c304 00000005 000000a0 d1d2d3ae 800157f8"+
		"ffff0009 00000000000000000000000000000001 00000000000000000000000000000002 fedcb000 60403088"+strings.Repeat("00", 44)+
		"00400102 000000000000000000000000c0000201 000000000000000000000000c0000202 ee"+strings.Repeat("00", 55), " ", "")
	assert.Equal(t, want, hex.EncodeToString(m.marshal()))
}

func TestIPHeader(t *testing.T) {
	for _, text := range []string{"192.0.2.1:7", "[2001:db8::1]:65535"} {
		from := netip.MustParseAddrPort(text)
		source, data, ok := parseIPHeader(withIPHeader(from, from.Addr().Next(), []byte("data")))
		require.True(t, ok)
		assert.Equal(t, from, source)
		assert.Equal(t, "data", string(data))
	}
	_, _, ok := parseIPHeader(make([]byte, requestDataSize))
	assert.False(t, ok)
}

func FuzzMAD(f *testing.F) {
	for k := req; k <= drep; k++ {
		f.Add((&message{kind: k, localID: 1, remoteID: 2, info: []byte("info")}).marshal())
	}
	f.Fuzz(func(t *testing.T, mad []byte) {
		first, err := parse(mad)
		if err != nil {
			return
		}
		second, err := parse(first.marshal())
		require.NoError(t, err)
		require.Equal(t, first, second)
	})
}
