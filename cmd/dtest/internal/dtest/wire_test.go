package dtest

import (
	"bytes"
	"encoding/binary"
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// cGreeting is what a little-endian C server at 192.0.2.129 sends.
func cGreeting() []byte {
	data := bytes.Repeat([]byte{0xee}, greetingSize)
	copy(data, "0000:00000000:00000000:810200c0:ofa-v2-iw0\x00")
	return data
}

func TestGreetingIsCs(t *testing.T) {
	if binary.NativeEndian.Uint16([]byte{1, 0}) != 1 {
		t.Skip("the sample is from a little-endian machine")
	}
	addr := netip.MustParseAddr("192.0.2.129")
	g, err := parseGreeting(cGreeting())
	require.NoError(t, err)
	assert.Equal(t, greeting{adapter: "ofa-v2-iw0", addr: addr, qualifier: 45248}, g)

	text, _, _ := bytes.Cut(cGreeting(), []byte{0xee})
	assert.Equal(t, text, g.encode(netip.MustParseAddr("198.51.100.1"))[:len(text)], "the adapter's address")
	g.addr = netip.Addr{}
	assert.Equal(t, text, g.encode(addr)[:len(text)], "the address that the client reached")
}

func TestGreetingBetweenGoEnds(t *testing.T) {
	for _, addr := range []netip.Addr{{}, netip.MustParseAddr("192.0.2.1"), netip.MustParseAddr("2001:db8::1")} {
		want := greeting{adapter: string(bytes.Repeat([]byte("x"), maxAdapterName)), addr: addr, fromGo: true, qualifier: 7471}
		sent := want
		sent.adapter += "too long for C"
		got, err := parseGreeting(sent.encode(netip.IPv6Loopback()))
		require.NoError(t, err)
		assert.Equal(t, want, got)
	}
}

func TestTermsKeepTheirLayout(t *testing.T) {
	want := terms{flags: flagOneWay | flagImmediate, size: 4096, burst: 10, step: 3, connections: 2, client: 0xa1b2c3d4}
	const wire = "go-dtest\x01\x21\x00\x00\x10\x00\x00\x00\x00\x0a\x00\x00\x00\x03\x00\x00\x00\x02\xa1\xb2\xc3\xd4"
	assert.Equal(t, wire, string(want.encode()))
	got, err := parseTerms([]byte(wire + "\x00\x00"))
	require.NoError(t, err)
	assert.Equal(t, want, got)

	for _, bad := range [][]byte{cRequest, []byte(wire[:20]), terms{flags: 0x80}.encode(), terms{size: maxSize + 1}.encode()} {
		_, err := parseTerms(bad)
		assert.Error(t, err, "%q", bad)
	}
}

func FuzzGreeting(f *testing.F) {
	f.Add(cGreeting())
	f.Add(greeting{adapter: "soft", qualifier: 1}.encode(netip.IPv6Loopback()))
	f.Fuzz(func(t *testing.T, data []byte) {
		g, err := parseGreeting(data)
		if err != nil {
			require.ErrorIs(t, err, errNotDtest)
			return
		}
		require.NotEmpty(t, g.adapter)
		require.Len(t, g.encode(netip.IPv6Loopback()), greetingSize)
	})
}

// FuzzTerms also shows that no peer can make an end take more than its limits.
func FuzzTerms(f *testing.F) {
	f.Add(terms{flags: flagPingPong | flagAllSizes, size: 4096, step: 7}.encode())
	f.Add(terms{flags: flagPingPong | flagAllSizes, step: maxSize}.encode())
	f.Add(terms{size: maxSize}.encode())
	f.Fuzz(func(t *testing.T, data []byte) {
		peer, err := parseTerms(data)
		if err != nil {
			return
		}
		require.Equal(t, data[:termsSize], peer.encode())
		if p, err := goPlan(terms{}, peer); err == nil {
			require.NotEmpty(t, p.sizes())
			require.LessOrEqual(t, len(p.sizes()), 3*maxSizes)
			require.LessOrEqual(t, p.capacity(), maxPeerSize+1)
		}
	})
}

func TestSizesFollowC(t *testing.T) {
	all := flagPingPong | flagAllSizes
	for own, want := range map[terms][]int{
		{flags: flagPingPong}:                 {1},
		{flags: flagPingPong | flagCheckEach}: {4 << 20},
		{flags: all, size: 16}:                {1, 2, 3, 4, 5, 7, 8, 9, 15, 16},
		{flags: all, size: 10}:                {1, 2, 3, 4, 5, 7, 8, 9, 15, 16},
		{flags: all, size: 30, step: 10}:      {9, 10, 11, 19, 20, 21, 29, 30},
	} {
		assert.Equal(t, want, cPlan(own, false).sizes(), "%+v", own)
	}
}

func TestImmediateDataNeedsBothEnds(t *testing.T) {
	able := terms{flags: flagImmediate}
	assert.True(t, cPlan(able, false).has(flagImmediate))
	assert.False(t, cPlan(able, true).has(flagImmediate), "C has none on iWARP")
	for peer, want := range map[terms]bool{able: true, {}: false} {
		p, err := goPlan(able, peer)
		require.NoError(t, err)
		assert.Equal(t, want, p.has(flagImmediate))
	}
}

func TestPatternCatchesAnyByte(t *testing.T) {
	p := pattern{test: testWrite, from: roleClient}
	data := make([]byte, 70001)
	p.fill(data)
	require.NoError(t, p.verify(data, 0))
	require.Error(t, pattern{test: testWrite, from: roleServer}.verify(data, 0))
	require.Error(t, p.verify(data[256:], 0), "shifted")
	for _, i := range []int{0, 32767, 32768, 70000} {
		data[i] ^= 0x80
		require.EqualError(t, p.verify(data, 0), corrupt(i, data[i], data[i]^0x80).Error())
		assert.Equal(t, i == 0, p.verify(data, 1) == nil)
		data[i] ^= 0x80
	}
}

func TestCsDataIsChecked(t *testing.T) {
	data := bytes.Repeat([]byte("b"), 200)
	copy(data, "server RDMA write data...\x00")
	require.NoError(t, verifyCWrite(data, data, roleServer, false))
	require.ErrorContains(t, verifyCWrite(data, data, roleClient, false), "byte 0 ")
	data[199] = 9
	require.NoError(t, verifyCWrite(data, data, roleServer, true))
	require.ErrorContains(t, verifyCWrite(data, data, roleServer, false), "byte 199 ")
	for _, wrote := range []bool{false, true} {
		_, err := verifyCRead(data, roleClient, wrote)
		assert.ErrorContains(t, err, "corrupt data")
	}
}

func TestPercentiles(t *testing.T) {
	s := newSampler(200)
	assert.Nil(t, s.latency())
	for i := 200; i > 0; i-- {
		s.add(time.Duration(i) * time.Microsecond)
	}
	assert.Equal(t, &latency{Min: 1, P50: 100, P90: 180, P99: 198, Max: 200}, s.latency())
	assert.LessOrEqual(t, cap(newSampler(1<<31-1).kept), maxSamples+1)
}
