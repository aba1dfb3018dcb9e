package shm

import (
	"bytes"
	"io"
	"net"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// startOffer runs the listener's side, and returns the dialler's end of their stream.
func startOffer(t *testing.T) (net.Conn, <-chan *Link) {
	dialler, listener := net.Pipe()
	result := make(chan *Link, 1)
	go func() {
		defer listener.Close()
		link, _ := Offer(listener)
		result <- link
	}()
	t.Cleanup(func() { _ = dialler.Close() })
	return dialler, result
}

// Anyone can see the name, once it is bound.
func TestOnlyTheDiallerGetsTheMemory(t *testing.T) {
	for _, diallerComes := range []bool{true, false} {
		tcp, o, result := offered(t)
		squatter, _ := newSocket()
		require.ErrorIs(t, unix.Bind(squatter, o.address()), unix.EADDRINUSE)
		require.NoError(t, unix.Connect(squatter, o.address()), "it stays silent")
		wrong := *o
		wrong.secret()[0]++
		guesser, connected := connect(&wrong)
		require.True(t, connected)
		var socket int
		if diallerComes {
			socket, _ = connect(o)
		}
		require.NoError(t, say(tcp, true))
		sent, err := hear(tcp)
		require.NoError(t, err)
		require.Equal(t, diallerComes, sent)

		for _, stranger := range []int{squatter, guesser} {
			link, err := receive(stranger)
			require.Error(t, err)
			require.Nil(t, link)
			require.NoError(t, unix.Close(stranger))
		}
		if theirs := <-result; diallerComes {
			mine, err := receive(socket)
			require.NoError(t, err)
			mine.Writer.Write([][]byte{{1}})
			assert.True(t, theirs.Reader.Ready())
			mine.Close()
			assert.Equal(t, io.EOF, theirs.Drain())
			theirs.Close()
		}
		_, connected = connect(o)
		assert.False(t, connected, "the name outlives the offer")
	}
}

func TestMemoryThatCouldFaultIsRefused(t *testing.T) {
	for name, memory := range map[string]struct {
		size  int64
		seals int
	}{"unsealed": {SegmentSize, 0}, "can shrink": {SegmentSize, seals &^ unix.F_SEAL_SHRINK}, "short": {4096, seals}} {
		fd, err := unix.MemfdCreate("test", unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
		require.NoError(t, err)
		require.NoError(t, unix.Ftruncate(fd, memory.size))
		_, err = unix.FcntlInt(uintptr(fd), unix.F_ADD_SEALS, memory.seals)
		require.NoError(t, err)
		require.ErrorIs(t, checkMemory(fd), errUnsafeMemory, name)
		require.NoError(t, unix.Close(fd))
	}
	fd, err := newMemory()
	require.NoError(t, err)
	require.NoError(t, checkMemory(fd))
	require.ErrorIs(t, unix.Ftruncate(fd, 0), unix.EPERM)
	require.NoError(t, unix.Close(fd))
}

// FuzzTake gives a dialler any answer. Without an offer, it must pass every byte on. With
// one, the name is of no socket, so it must go on over TCP.
func FuzzTake(f *testing.F) {
	f.Add([]byte("MPA ID Rep Frame"))
	f.Add([]byte(offerKey + "a name, made up." + "and its secret.." + "MPA"))
	f.Add([]byte(offerKey[:3]))
	f.Fuzz(func(t *testing.T, answer []byte) {
		link, rest, err := Take(struct {
			io.Reader
			io.Writer
		}{bytes.NewReader(answer), io.Discard})
		require.Nil(t, link)
		if err != nil {
			require.Less(t, len(answer), len(offer{}))
			return
		}
		if bytes.HasPrefix(answer, []byte(offerKey)) {
			answer = answer[len(offer{}):]
		}
		got, _ := io.ReadAll(rest)
		require.Equal(t, answer, got)
	})
}
