package shm

import (
	"bytes"
	"encoding/binary"
	"io"
	"math/rand/v2"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func newSegment() []byte {
	words := make([]uint64, SegmentSize/8)
	return unsafe.Slice((*byte)(unsafe.Pointer(&words[0])), SegmentSize)
}

func TestRingCarriesEveryByteOverManyLaps(t *testing.T) {
	segment, notified := newSegment(), 0
	_, w := Attach(segment, Listener, 42, func() { notified++ })
	r, _ := Attach(segment, Dialler, 0, func() { notified++ })
	rng := rand.New(rand.NewPCG(1, 2))
	stream := make([]byte, 3*RingSize)
	_, _ = rand.NewChaCha8([32]byte{}).Read(stream)
	size := func() int { return 1 + rng.IntN(1<<rng.IntN(20)) }

	var got []byte
	for rest := stream; len(got) < len(stream); {
		n, room := min(size(), len(rest)), w.Room(RingSize)
		cut := rng.IntN(n + 1)
		asked, before := rng.IntN(2) == 0, notified
		r.AskForInput(asked)
		written := w.Write([][]byte{rest[:cut], rest[cut:n]})
		require.GreaterOrEqual(t, written, min(n, room))
		require.Equal(t, asked && written > 0, notified == before+1)
		rest = rest[written:]

		require.Equal(t, len(got)+len(rest) < len(stream), r.Ready())
		into := make([]byte, size())
		n, err := r.Read(into)
		require.NoError(t, err)
		got = append(got, into[:n]...)
	}
	assert.True(t, bytes.Equal(stream, got))
	assert.True(t, w.Drained())
	w.End()
	_, err := r.Read(make([]byte, 1))
	assert.Equal(t, io.EOF, err)
}

func TestLightTrafficLeavesMostOfTheRingUntouched(t *testing.T) {
	for _, size := range []int{1, 88, 5000} {
		segment := newSegment()
		_, w := Attach(segment, Listener, 42, nil)
		r, _ := Attach(segment, Dialler, 0, nil)
		sent, got := make([]byte, size), make([]byte, size)
		for w.Position() < 3*RingSize {
			sent[0]++
			require.Equal(t, size, w.Write([][]byte{sent}))
			require.Greater(t, w.Room(RingSize), shortLap-MaxRecord)
			_, _ = r.Read(got)
			require.Equal(t, sent[0], got[0])
		}
		rest := w.data[shortLap+MaxRecord:]
		assert.Equal(t, len(rest), bytes.Count(rest, []byte{0}))
	}
}

// FuzzRing lets a peer store any word anywhere between one side's calls. Each step is
// four bytes: what to do, where, and a value.
func FuzzRing(f *testing.F) {
	f.Add([]byte{0, 0, 0, 9, 1, 0, 0, 1, 2, 0, 255, 255, 3, 32, 1, 0, 2, 0, 255, 255, 0, 0, 255, 255, 1, 0, 255, 255})
	f.Add([]byte{2, 0, 1, 0, 3, 0, 0, 64, 4, 1, 3, 3, 0, 0, 0, 0, 1, 0, 0, 5, 3, 49, 0, 1, 1, 0, 0, 5})
	f.Add([]byte{0, 128, 0, 9, 1, 0, 0, 9, 0, 128, 0, 0, 1, 0, 0, 9})
	segment, buffer := newSegment(), make([]byte, RingSize)
	f.Fuzz(func(t *testing.T, script []byte) {
		clear(segment)
		r, w := Attach(segment, Listener, 42, func() {})
		for ; len(script) >= 4; script = script[4:] {
			where, value := int(script[1]), uint64(script[2])<<8|uint64(script[3])
			size := 1 + int(value)*8%RingSize
			switch script[0] % 5 {
			case 0: // a record with the right stamp, and any length
				r.header().length = value<<(where%64) | uint64(where/128)*endsLap
				r.header().stamp.Store(r.position ^ r.salt)
			case 1:
				n, err := r.Read(buffer[:size])
				require.LessOrEqual(t, n, size)
				require.Contains(t, []error{nil, io.EOF, ErrCorrupt}, err)
			case 2:
				require.LessOrEqual(t, w.Write([][]byte{buffer[:size]}), size)
			case 3: // a control word
				binary.NativeEndian.PutUint64(segment[8*where:], value<<(script[0]/5))
			case 4: // the reader's position, near the truth
				w.shared.consumed.Store(w.position + uint64(int16(value))<<(where%8))
			}
			require.GreaterOrEqual(t, w.free(), 0)
			require.LessOrEqual(t, w.free(), RingSize)
			require.Zero(t, w.free()%cacheLine)
		}
	})
}
