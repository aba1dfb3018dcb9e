//go:build linux

package soak

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"time"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/ia"
)

// workload is one kind of traffic. Every process runs its server and makes visits
// to the others', all at once.
type workload struct {
	// serve starts a server. It gives each fault that it finds to h.fail. stop
	// stops listening, waits until every connection has ended, and frees everything.
	serve func(h *host) (port uint16, stop func() error, err error)
	// visit connects to a server, checks what it gets, and frees everything. Its
	// context ends only if it hangs.
	visit func(ctx context.Context, v visit) error
}

// workloads is filled in by each workload's file.
var workloads = map[string]workload{}

// errEnded marks an error that a peer's death explains. No other error is ever
// excused, and this one only if the peer was killed.
var errEnded = errors.New("the connection ended early")

// host is an open adapter.
type host struct {
	*ia.IA
	zone *ia.PZ
	// transport is patient with a slow guest, and yet finds a peer whose disconnect was lost.
	transport dat.TransportOptions
	// kernel is set for the kernel's devices.
	kernel bool
	// fail reports a fault. Any goroutine may call it.
	fail func(error)
}

// waitsForReceives reports whether a message may come before its receive is posted.
// Outside the embedded devices, iWARP ends the connection then.
func (h *host) waitsForReceives() bool { return !h.kernel || h.Attributes().Transport != ia.IWARP }

// visit is what one client is to do.
type visit struct {
	*host
	hello
	server netip.AddrPort
	// serverAlive ends when the server is killed. A connect should give up then,
	// since on RoCE nothing would refuse it.
	serverAlive context.Context
}

// hello is what a client tells its server, from which both work out the same plan.
type hello struct {
	seed uint64
	// mortal means that the client may be killed, so its server must excuse errEnded.
	mortal bool
}

const helloSize = 9

func (h hello) encode() []byte {
	data := make([]byte, helloSize)
	binary.BigEndian.PutUint64(data, h.seed)
	if h.mortal {
		data[8] = 1
	}
	return data
}

func parseHello(data []byte) (hello, error) {
	if len(data) < helloSize {
		return hello{}, fmt.Errorf("a hello has %d bytes", len(data))
	}
	return hello{seed: binary.BigEndian.Uint64(data), mortal: data[8] == 1}, nil
}

// random returns the same numbers on both sides, and different ones for each stream.
func (h hello) random(stream int) *rand.Rand { return rand.New(rand.NewPCG(h.seed, uint64(stream))) }

// fill writes the data of a stream. It does not repeat, so misplaced bytes show.
func (h hello) fill(data []byte, stream int) {
	random := h.random(stream)
	for len(data) >= 8 {
		binary.LittleEndian.PutUint64(data, random.Uint64())
		data = data[8:]
	}
	copy(data, binary.LittleEndian.AppendUint64(nil, random.Uint64()))
}

// verify checks that data is what fill writes.
func (h hello) verify(data []byte, stream int) error {
	want := make([]byte, len(data))
	h.fill(want, stream)
	if bytes.Equal(data, want) {
		return nil
	}
	at := 0
	for data[at] == want[at] {
		at++
	}
	return fmt.Errorf("byte %d of %d in stream %d is %#02x, not %#02x", at, len(data), stream, data[at], want[at])
}

// judge reports a server's error with one client, unless the client's death may explain it.
func (h *host) judge(name string, client hello, err error) {
	excused := client.mortal && errors.Is(err, errEnded)
	if err != nil && !excused {
		h.fail(fmt.Errorf("%s server, visit %#x: %w", name, client.seed, err))
	}
}

// anySize returns a size from 1 to most, with every order of magnitude as likely.
func anySize(random *rand.Rand, most int) int { return 1 + random.IntN(max(1, most>>random.IntN(14))) }

// dawdle is how a peer is slow.
func dawdle(random *rand.Rand) { time.Sleep(time.Duration(random.Int64N(int64(2 * time.Millisecond)))) }
