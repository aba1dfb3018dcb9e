//go:build guest

package roce

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/ep"
	"github.com/udapl/udapl/evd"
	"github.com/udapl/udapl/ia"
	"github.com/udapl/udapl/internal/testenv"
	"github.com/udapl/udapl/test/internal/rig"
)

// In each round of rping, the client advertises a source, which the server reads, and
// then a sink, to which the server writes the same text. The server answers each
// advertisement with a message of the same size.
const (
	rounds     = 10
	pingSize   = 65000
	advertSize = 16
	rpingPort  = 7174
)

// pinger speaks rping's exchange.
type pinger struct {
	*rig.End
	receives rig.Queue
	in, out  *ia.LMR
}

func newPinger(h *rig.Host) pinger {
	receives := h.NewQueue(evd.Config{})
	p := pinger{h.NewEnd(ep.Config{RecvEVD: receives.EVD}), receives, h.Zeros(advertSize), h.Zeros(advertSize)}
	p.Recv(0, p.in.All())
	return p
}

func (p pinger) advertise(remote dat.Remote) {
	advert := binary.BigEndian.AppendUint64(p.out.Bytes()[:0], remote.Addr)
	advert = binary.BigEndian.AppendUint32(advert, uint32(remote.Key))
	binary.BigEndian.AppendUint32(advert, uint32(remote.Length))
	p.Send(0, p.out.All())
}

func (p pinger) advertised() dat.Remote {
	p.receives.Done(dat.OpRecv, 0)
	advert := p.in.Bytes()
	remote := dat.Remote{
		Addr: binary.BigEndian.Uint64(advert), Key: dat.RemoteKey(binary.BigEndian.Uint32(advert[8:])), Length: int(binary.BigEndian.Uint32(advert[12:])),
	}
	p.Recv(0, p.in.All())
	return remote
}

func startRping(t *testing.T, role string, at testenv.Adapter) *testenv.Process {
	return testenv.Start(t, "stdbuf", "-oL", testenv.Tool(t, "rping"), role, "-d", "-V", "-a", at.Addr.String(),
		"-p", strconv.Itoa(rpingPort), "-C", strconv.Itoa(rounds), "-S", strconv.Itoa(pingSize))
}

func TestRping(t *testing.T) {
	testenv.EachVeth(t, func(t *testing.T, v testenv.Veth) {
		t.Run("its client", func(t *testing.T) { serveRping(t, v) })
		t.Run("its server", func(t *testing.T) { visitRping(t, v) })
	})
}

func serveRping(t *testing.T, v testenv.Veth) {
	h := openEmbedded(t, v, ia.Config{})
	p, text, requests := newPinger(h), h.Zeros(pingSize), h.NewQueue(evd.Config{})
	require.NoError(t, rig.Err(h.IA.Listen(rpingPort, requests.EVD, ia.ListenOptions{})))
	client := startRping(t, "-c", v.Embedded)
	p.Take(requests.Expect(dat.ConnectionRequest).CR)
	for round := range rounds {
		p.Do(rig.Transfer(dat.OpRead, 0, p.advertised(), text.All()))
		assert.True(t, bytes.HasPrefix(text.Bytes(), fmt.Appendf(nil, "rdma-ping-%d: ", round)))
		p.advertise(dat.Remote{})
		p.Done(dat.OpSend, 0)
		p.Do(rig.Transfer(dat.OpWrite, 0, p.advertised(), text.All()))
		p.advertise(dat.Remote{})
		if round < rounds-1 { // The client may be gone before it is asked again for the last ACK.
			p.Done(dat.OpSend, 0)
		}
	}
	_, final := p.UntilFinal()
	assert.Equal(t, dat.Disconnected, final.Number)
	assert.Zero(t, client.Wait())
	assert.NotContains(t, client.Output(), "mismatch")
}

func visitRping(t *testing.T, v testenv.Veth) {
	h := openEmbedded(t, v, ia.Config{})
	server := startRping(t, "-s", v.Kernel)
	// rping announces that it will listen, and only the kernel knows when it does.
	server.Await("rdma_listen")
	rig.Until(t, "rping listens", func() bool {
		return bytes.Contains([]byte(testenv.Run(t, "rdma", "resource", "show", "cm_id")), []byte("LISTEN"))
	})
	p, source, sink := newPinger(h), h.Zeros(pingSize), h.Zeros(pingSize)
	require.NoError(t, p.Connect(v.Kernel.Addr, rpingPort, ep.ConnectOptions{}))
	p.Expect(dat.Established)
	for round := range rounds {
		text := source.Bytes()[:pingSize-1] // The server stops at the zero after it.
		for i := range text {
			text[i] = byte('A' + (i+round)%53)
		}
		for _, region := range []*ia.LMR{source, sink} {
			p.advertise(region.Remote())
			p.Done(dat.OpSend, 0)
			p.advertised()
		}
		assert.True(t, bytes.Equal(source.Bytes(), sink.Bytes()), "round %d", round)
	}
	require.NoError(t, p.Disconnect(dat.Graceful))
	p.Disconnected()
	server.Await("DISCONNECT EVENT")
	server.Wait()
}
