package wire

import (
	"bytes"
	"encoding/binary"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var (
	sampleTransaction = Transaction{
		Iterations: 20, Threads: 2, Width: 4, Validate: true, Poll: true, Reserved: true, QoS: 8,
		Ops: []Op{{Server, Transfer{Write, 2048, 3}, false}, {Client, Transfer{Send, 7, 1}, true}, {Server, Transfer{Send, 0, 2}, true}},
	}
	samplePerformance = Performance{Transfer: Transfer{Write, 65536, 2}, Iterations: 100, Pipeline: 16, Poll: true, QoS: 4}
)

// words builds a message as C would: 32-bit values at offsets, over a filler.
func words(filler byte, at map[int]uint32) []byte {
	message := bytes.Repeat([]byte{filler}, MessageSize)
	for offset, value := range at {
		binary.LittleEndian.PutUint32(message[offset:], value)
	}
	return message
}

func TestCommandsHaveCsLayout(t *testing.T) {
	assert.Equal(t, 2568, binary.Size(transactionLayout{}))
	assert.Equal(t, 564, binary.Size(performanceLayout{}))
	assert.Equal(t, words(0, map[int]uint32{
		0: 6, 4: 1, 264: 20, 268: 2, 272: 4, 280: 1, 288: 1, 292: 1, 560: 8, 564: 6,
		568: 1, 572: 1, 576: 3, 580: 2048,
		592: 2, 596: 1, 600: 7, 604: 1,
		608: 1, 612: 2, 616: 2, 624: 1,
		628: 1, 632: 2, 636: 1, 640: 4096,
		652: 2, 656: 1, 660: 4096,
		668: 1, 672: 2, 676: 1, 680: 4096,
	}), sampleTransaction.Encode())
	assert.Equal(t, words(0, map[int]uint32{0: 6, 4: 1, 520: 4, 528: 1, 532: 100, 536: 16, 540: 1, 544: 65536, 548: 2}),
		samplePerformance.Encode())
}

func TestGreetingsFromCHaveNoExtension(t *testing.T) {
	hello, err := ParseHello(words(0xa5, map[int]uint32{0: 6, 4: 0, 8: 2, 12: 3}))
	require.NoError(t, err)
	assert.Equal(t, Hello{Peer{BigEndian: true}, TestPerformance, 3}, hello)

	welcome, err := ParseWelcome(words(0xa5, map[int]uint32{0: 6, 4: 1, 8: 62001}))
	require.NoError(t, err)
	assert.Equal(t, Welcome{First: 62001}, welcome)
}

func TestOtherVersionsAreNamed(t *testing.T) {
	message := words(0, map[int]uint32{0: 5})
	_, err := ParseHello(message)
	require.ErrorContains(t, err, "client speaks version 5")
	_, err = ParseWelcome(message)
	require.ErrorContains(t, err, "server speaks version 5")
}

func TestRefusalStopsCAndTellsGoWhy(t *testing.T) {
	message := Welcome{Peer: Self, Refusal: Verdict{Unsupported, strings.Repeat("x", 5000)}}.Encode()
	assert.NotEqual(t, uint32(Version), binary.LittleEndian.Uint32(message))
	welcome, err := ParseWelcome(message)
	require.NoError(t, err)
	assert.Equal(t, Verdict{Unsupported, strings.Repeat("x", 1024)}, welcome.Refusal)
}

func TestCommandsSurviveTheWire(t *testing.T) {
	for _, command := range []Command{sampleTransaction, samplePerformance, Quit{}, Scenario("redirect")} {
		got, err := ParseCommand(command.Hello().Test, command.Encode())
		require.NoError(t, err)
		assert.Equal(t, command, got)
	}
}

func TestImpossibleTransactionsAreRefused(t *testing.T) {
	for want, change := range map[string]map[int]uint32{
		"at least 1":               {264: 0},
		"limit of 1000 endpoints":  {268: 1 << 16, 272: 1 << 16},
		"limit of 100":             {564: 101},
		"three closing sends":      {564: 2},
		"unknown kind":             {572: 3},
		"at least one segment":     {576: 0},
		"smaller than 2 GiB":       {576: 1 << 16, 580: 1 << 16},
		"-f goes only with SR":     {584: 1},
		"no client SR with -f":     {604: 0},
		"needs a later server SR":  {624: 0},
		"must include a client SR": {288: 0, 564: 1},
	} {
		message := sampleTransaction.Encode()
		for offset, value := range change {
			binary.LittleEndian.PutUint32(message[offset:], value)
		}
		_, err := ParseCommand(TestTransaction, message)
		assert.ErrorContains(t, err, want)
	}
}

func TestSlotsFollowThePeersByteOrder(t *testing.T) {
	slot := Slot{Key: 0x01020304, Addr: 0x05060708090a0b0c}
	for peer, want := range map[Peer][]byte{
		Self:              {4, 3, 2, 1, 12, 11, 10, 9, 8, 7, 6, 5},
		{BigEndian: true}: {1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12},
	} {
		got := make([]byte, SlotSize)
		slot.Put(got, peer)
		assert.Equal(t, want, got)
		assert.Equal(t, slot, SlotAt(got, peer))
	}
}

// padded lets the fuzzer work on the start of a message, where the fields are.
func padded(start []byte) []byte {
	message := make([]byte, MessageSize)
	copy(message, start)
	return message
}

func FuzzParseCommand(f *testing.F) {
	for _, command := range []Command{sampleTransaction, samplePerformance, Quit{}, Scenario("srq")} {
		f.Add(uint32(command.Hello().Test), bytes.TrimRight(command.Encode(), "\x00"))
	}
	f.Fuzz(func(t *testing.T, test uint32, start []byte) {
		command, err := ParseCommand(Test(test), padded(start))
		if err != nil {
			return
		}
		again, err := ParseCommand(command.Hello().Test, command.Encode())
		require.NoError(t, err)
		require.Equal(t, command.String(), again.String())
	})
}

func FuzzParseGreetings(f *testing.F) {
	f.Add(sampleTransaction.Hello().Encode()[:32])
	f.Add(Welcome{Self, 62001, Verdict{Failed, "why"}}.Encode()[:32])
	f.Fuzz(func(t *testing.T, start []byte) {
		stable(t, padded(start), ParseHello)
		stable(t, padded(start), ParseWelcome)
		stable(t, padded(start), ParseVerdict)
		stable(t, start, ParseHello)
	})
}

// stable checks that whatever parse accepts means the same once encoded again.
func stable[M interface{ Encode() []byte }](t *testing.T, message []byte, parse func([]byte) (M, error)) {
	first, err := parse(message)
	if err != nil {
		return
	}
	second, err := parse(first.Encode())
	require.NoError(t, err)
	require.Equal(t, first, second)
}
