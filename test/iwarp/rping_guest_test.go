//go:build guest

package iwarp

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"net"
	"os"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/ep"
	"github.com/udapl/udapl/ia"
	"github.com/udapl/udapl/internal/testenv"
)

// In each round of rping, the client advertises a source, which the server
// reads, and then a sink, to which the server writes the same text. The server
// answers each advertisement with a message of the same size.
const (
	rounds     = 5
	pingSize   = 65000 // near rping's most, and several of siw's frames
	advertSize = 16
)

// pinger is a DAT program on the soft device that speaks rping's exchange.
type pinger struct {
	*program
	in, out      *ia.LMR
	source, sink *ia.LMR
}

func newPinger(t *testing.T, config ia.SoftConfig) *pinger {
	p := newProgram(t, "soft:"+testenv.IWARP.Addr.String(), config)
	return &pinger{p, p.register(advertSize), p.register(advertSize), p.register(pingSize), p.register(pingSize)}
}

// receive posts late, so that the device's wait for a receive is used too.
func (p *pinger) receive() []byte {
	p.t.Helper()
	require.NoError(p.t, p.endpoint.PostRecv(0, p.in.All()))
	require.Equal(p.t, advertSize, p.await(dat.DTOCompletion).Length)
	return p.in.Bytes()
}

func (p *pinger) complete(posted error) {
	p.t.Helper()
	require.NoError(p.t, posted)
	p.await(dat.DTOCompletion)
}

func (p *pinger) advertise(remote dat.Remote) {
	p.t.Helper()
	advert := binary.BigEndian.AppendUint64(p.out.Bytes()[:0], remote.Addr)
	advert = binary.BigEndian.AppendUint32(advert, uint32(remote.Key))
	binary.BigEndian.AppendUint32(advert, uint32(remote.Length))
	p.complete(p.endpoint.PostSend(0, 0, p.out.All()))
}

func (p *pinger) advertised() dat.Remote {
	p.t.Helper()
	advert := p.receive()
	return dat.Remote{
		Addr:   binary.BigEndian.Uint64(advert),
		Key:    dat.RemoteKey(binary.BigEndian.Uint32(advert[8:])),
		Length: int(binary.BigEndian.Uint32(advert[12:])),
	}
}

func startRping(t *testing.T, role string, port uint16) *testenv.Process {
	return testenv.Start(t, testenv.Tool(t, "stdbuf"), "-oL", testenv.Tool(t, "rping"), role, "-d", "-V",
		"-a", testenv.IWARP.Addr.String(), "-p", strconv.Itoa(int(port)),
		"-C", strconv.Itoa(rounds), "-S", strconv.Itoa(pingSize))
}

func withAndWithoutCRC(t *testing.T, test func(*testing.T, *pinger)) {
	t.Run("CRC", func(t *testing.T) { test(t, newPinger(t, ia.SoftConfig{})) })
	t.Run("no CRC", func(t *testing.T) { test(t, newPinger(t, ia.SoftConfig{NoCRC: true})) })
}

func TestServesRpingOnSoftIWARP(t *testing.T) {
	testenv.ClearPortsForC(t)
	withAndWithoutCRC(t, func(t *testing.T, p *pinger) {
		point, err := p.adapter.Listen(0, p.events, ia.ListenOptions{})
		require.NoError(t, err)
		client := startRping(t, "-c", point.Addr().Port())
		require.NoError(t, p.endpoint.Accept(p.await(dat.ConnectionRequest).CR, ep.AcceptOptions{}))
		p.await(dat.Established)
		for round := range rounds {
			p.complete(p.endpoint.PostRead(0, 0, p.advertised(), p.sink.All()))
			assert.True(t, bytes.HasPrefix(p.sink.Bytes(), fmt.Appendf(nil, "rdma-ping-%d: ", round)))
			p.advertise(dat.Remote{})
			p.complete(p.endpoint.PostWrite(0, 0, p.advertised(), p.sink.All()))
			p.advertise(dat.Remote{})
		}
		p.await(dat.Disconnected)
		assert.Zero(t, client.Wait())
		assert.NotContains(t, client.Output(), "mismatch")
	})
}

func TestPingsRpingOnSoftIWARP(t *testing.T) {
	withAndWithoutCRC(t, func(t *testing.T, p *pinger) {
		port := freePort(t)
		server := startRping(t, "-s", port)
		// rping announces that it will listen, and only the kernel knows when it does.
		require.Eventually(t, func() bool {
			sockets, err := os.ReadFile("/proc/net/tcp")
			return err == nil && bytes.Contains(sockets, fmt.Appendf(nil, ":%04X 00000000:0000 0A", port))
		}, testenv.Patience, 20*time.Millisecond)
		require.NoError(t, p.endpoint.Connect(testenv.IWARP.Addr, dat.Qualifier(port), ep.ConnectOptions{}))
		p.await(dat.Established)
		for round := range rounds {
			text := p.source.Bytes()[:pingSize-1] // the server stops at the zero after it
			for i := range text {
				text[i] = byte('A' + (i+round)%53)
			}
			for _, region := range []*ia.LMR{p.source, p.sink} {
				p.advertise(region.Remote())
				p.receive()
			}
			assert.True(t, bytes.Equal(p.source.Bytes(), p.sink.Bytes()), "round %d", round)
		}
		require.NoError(t, p.endpoint.Disconnect(dat.Graceful))
		p.await(dat.Disconnected)
		server.Await("DISCONNECT EVENT")
		server.Wait()
	})
}

func freePort(t *testing.T) uint16 {
	l, err := net.ListenTCP("tcp", &net.TCPAddr{IP: testenv.IWARP.Addr.AsSlice()})
	require.NoError(t, err)
	defer l.Close()
	return l.Addr().(*net.TCPAddr).AddrPort().Port()
}
