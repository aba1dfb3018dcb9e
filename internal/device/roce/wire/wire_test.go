package wire

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"hash/crc32"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func build(h Header, payload []byte) []byte {
	packet := bytes.Repeat([]byte{0xee}, Size(h.Opcode, len(payload)))
	copy(h.Put(packet, len(payload)), payload)
	return packet
}

func unhex(t testing.TB, text string) []byte {
	b, err := hex.DecodeString(strings.ReplaceAll(text, " ", ""))
	require.NoError(t, err)
	return b
}

var layouts = []struct {
	header        Header
	payload, want string
}{
	{Header{Opcode: SendOnly, Solicited: true, AckRequest: true, PKey: 0x8001, DestQP: 0x123456, PSN: 0xabcdef},
		"aa", "04b08001 00123456 80abcdef aa000000"},
	{Header{Opcode: WriteOnlyImm, Addr: 0x0102030405060708, RKey: 0x11121314, Length: 2, Imm: binary.NativeEndian.Uint32([]byte{1, 2, 3, 4})},
		"aabb", "0b200000 00000000 00000000 0102030405060708 11121314 00000002 01020304 aabb0000"},
	{Header{Opcode: SendLastInvalidate, RKey: 0x11121314}, "aabbccdd", "16000000 00000000 00000000 11121314 aabbccdd"},
	{Header{Opcode: CompareSwap, Addr: 8, RKey: 9, SwapAdd: 10, Compare: 11},
		"", "13000000 00000000 00000000 0000000000000008 00000009 000000000000000a 000000000000000b"},
	{Header{Opcode: AtomicAcknowledge, Syndrome: ACK, MSN: 7, Original: 12}, "", "12000000 00000000 00000000 1f000007 000000000000000c"},
	{Header{Opcode: DatagramSend, DestQP: 1, QKey: 0x80010000, SourceQP: 5}, "", "64000000 00000001 00000000 80010000 00000005"},
	{Header{Opcode: CNP, DestQP: 3}, "", "81000000 40000003 00000000 00000000000000000000000000000000"},
}

func TestLayout(t *testing.T) {
	for _, layout := range layouts {
		payload := unhex(t, layout.payload)
		packet := build(layout.header, payload)
		assert.Equal(t, unhex(t, layout.want), packet[:len(packet)-crcSize])
		var got Header
		gotPayload, ok := got.Parse(packet)
		require.True(t, ok)
		assert.Equal(t, layout.header, got)
		assert.Equal(t, payload, gotPayload)
	}
}

func TestParseRefuses(t *testing.T) {
	for name, text := range map[string]string{
		"no CRC":             "04000000 00000001 00000000",
		"another version":    "04010000 00000001 00000000 00000000",
		"a header cut short": "0a000000 00000001 00000000 01020304 00000000",
		"padding of nothing": "04100000 00000001 00000000 00000000",
		"an odd length":      "04000000 00000001 00000000 aa 00000000",
		"an ACK with data":   "11000000 00000001 00000000 1f000000 aabbccdd 00000000",
	} {
		_, ok := new(Header).Parse(unhex(t, text))
		assert.False(t, ok, name)
	}
}

func TestPSNWraps(t *testing.T) {
	assert.Equal(t, PSN(1), PSN(0xffffff).Add(2))
	assert.Equal(t, PSN(0xffffff), PSN(0).Add(-1))
	assert.Equal(t, 2, PSN(1).Sub(0xffffff))
	assert.Equal(t, -2, PSN(0xffffff).Sub(1))
}

// plainICRC is the CRC as the specification words it, over whole headers.
func plainICRC(from netip.AddrPort, to netip.Addr, id uint16, packet []byte) uint32 {
	word := func(n int) []byte { return []byte{byte(n >> 8), byte(n)} }
	ip := slices.Concat([]byte{0x6f, 0xff, 0xff, 0xff}, word(8+len(packet)), []byte{17, 0xff})
	if to.Is4() {
		ip = slices.Concat([]byte{0x45, 0xff}, word(28+len(packet)), word(int(id)), []byte{0x40, 0, 0xff, 17, 0xff, 0xff})
	}
	return crc32.ChecksumIEEE(slices.Concat(bytes.Repeat([]byte{0xff}, 8), ip, from.Addr().AsSlice(), to.AsSlice(),
		word(int(from.Port())), word(4791), word(8+len(packet)), word(0xffff), packet[:4], []byte{0xff}, packet[5:len(packet)-4]))
}

func TestICRC(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var crc ICRC
	for _, ends := range [][2]string{{"192.0.2.1:49152", "192.0.2.2"}, {"[2001:db8::1]:4791", "2001:db8::2"}} {
		from, to := netip.MustParseAddrPort(ends[0]), netip.MustParseAddr(ends[1])
		crc.Between(from, to)
		missed := 0
		for n := range MaxPayload + 1 {
			payload := make([]byte, n)
			for i := range min(n, 16) {
				payload[i] = byte(random.Uint32())
			}
			packet, id := build(Header{Opcode: WriteOnlyImm, PSN: PSN(n)}, payload), uint16(random.Uint32())
			crc.Seal(packet, id)
			require.Equal(t, plainICRC(from, to, id, packet), binary.LittleEndian.Uint32(packet[len(packet)-4:]))
			packet[atBTHReserved] = becnBit
			require.True(t, crc.Check(packet, id))
			require.True(t, crc.Check(packet, 0), "the receiver does not know the identification")
			packet[5+random.IntN(len(packet)-5)] ^= 1 << random.IntN(8)
			if crc.Check(packet, id) {
				missed++
			}
		}
		// Sixteen bits miss one change in 65,536.
		assert.LessOrEqual(t, missed, 1)
	}
}

func FuzzPacket(f *testing.F) {
	for _, layout := range layouts {
		f.Add(build(layout.header, unhex(f, layout.payload)))
	}
	var crc ICRC
	crc.Between(netip.MustParseAddrPort("192.0.2.1:1"), netip.MustParseAddr("192.0.2.2"))
	f.Fuzz(func(t *testing.T, packet []byte) {
		var first, second Header
		payload, ok := first.Parse(packet)
		if !ok {
			return
		}
		crc.Check(bytes.Clone(packet), 0)
		again, ok := second.Parse(build(first, payload))
		require.True(t, ok)
		require.Equal(t, first, second)
		require.Equal(t, payload, again)
	})
}
