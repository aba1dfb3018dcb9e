package lifecycle

import (
	"context"
	"fmt"
	"net/netip"
	"os"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/ep"
	"github.com/udapl/udapl/evd"
	"github.com/udapl/udapl/ia"
	"github.com/udapl/udapl/internal/testenv"
	"github.com/udapl/udapl/test/internal/rig"
)

func TestMain(m *testing.M) { testenv.Main(m, testenv.Roles{"peer": peerMain}) }

const peerMemory = 4096

// peerMain is a server in a process of its own, for the faults that befall one. Its
// arguments are a qualifier and the adapters to listen on. It accepts every request,
// with memory to read and write as its private data, and sends nothing by itself.
func peerMain() {
	qualifier, err := strconv.ParseUint(os.Args[1], 10, 16)
	failed := make(chan error)
	if err == nil {
		for _, name := range os.Args[2:] {
			go func() { failed <- serve(name, dat.Qualifier(qualifier)) }()
		}
		err = <-failed
	}
	fmt.Fprintln(os.Stderr, err)
	os.Exit(1)
}

func serve(name string, qualifier dat.Qualifier) error {
	adapter, err := ia.Open(name, ia.Config{})
	if err != nil {
		return err
	}
	defer adapter.Close()
	zone, err := adapter.NewPZ()
	if err != nil {
		return err
	}
	memory, err := zone.Register(make([]byte, peerMemory), dat.AllPrivileges)
	if err != nil {
		return err
	}
	events := adapter.AsyncEVD()
	point, err := adapter.Listen(qualifier, events, ia.ListenOptions{Template: &ia.Template{Zone: zone, Config: ep.Config{EVD: events}}})
	if err != nil {
		return err
	}
	fmt.Println("listening on", point.Addr())
	for err == nil {
		var event dat.Event
		event, err = events.Wait(context.Background())
		switch endpoint := ep.Of(event); {
		case event.Number == dat.ConnectionRequest:
			err = endpoint.Accept(event.CR, ep.AcceptOptions{PrivateData: memory.Remote().Encode()})
		case event.Number.Final():
			err = endpoint.Close()
		}
	}
	return err
}

// startPeer runs peerMain on the adapter of h, and returns where it listens.
func startPeer(t *testing.T, h *rig.Host) (*testenv.Process, netip.AddrPort) {
	peer := testenv.StartSelf(t, "peer", "0", h.ForChild().Name)
	return peer, netip.MustParseAddrPort(peer.Await(`listening on (\S+)\n`)[1])
}

// session is a connection to peerMain, whose completions have an EVD of their own.
type session struct {
	*rig.End
	work rig.Queue
	read dat.Request
}

func connectToPeer(t *testing.T, h *rig.Host, peer netip.AddrPort, transport dat.TransportOptions) session {
	t.Helper()
	work := h.NewQueue(evd.Config{})
	end := h.NewEnd(ep.Config{RecvEVD: work.EVD, RequestEVD: work.EVD})
	dial(t, end, peer, ep.ConnectOptions{Transport: transport})
	remote, err := dat.ParseRemote(end.Expect(dat.Established).PrivateData)
	require.NoError(t, err)
	s := session{end, work, rig.Transfer(dat.OpRead, 1, remote, h.Zeros(peerMemory).All())}
	s.Start(s.read)
	work.Done(dat.OpRead, 1)
	return s
}

func dial(t *testing.T, end *rig.End, to netip.AddrPort, options ep.ConnectOptions) {
	t.Helper()
	require.NoError(t, end.Connect(to.Addr(), dat.Qualifier(to.Port()), options))
}
