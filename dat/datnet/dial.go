package datnet

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"strings"

	"github.com/udapl/udapl/dat/datnet/internal/version1"
	"github.com/udapl/udapl/dat/internal/engine"
	"github.com/udapl/udapl/ia"
)

// Dial connects through adapter to the listener at address, "host:port". No host, or
// an unspecified one, means this machine. The addresses of a host name are tried in
// turn. It blocks until it is connected or ctx ends, and for at most two minutes an
// address; after that ctx does not matter.
//
// The connection is a [*Conn]. It ends if the adapter is closed.
func Dial(ctx context.Context, adapter *ia.IA, address string, config Config) (net.Conn, error) {
	return Dialer{adapter, config}.DialContext(ctx, engine.Network, address)
}

// Dialer dials through one adapter. Its DialContext fits http.Transport's.
type Dialer struct {
	Adapter *ia.IA
	Config  Config
}

// ipNetworks says which addresses each network allows.
var ipNetworks = map[string]string{engine.Network: "ip", "tcp": "ip", "tcp4": "ip4", "tcp6": "ip6"}

// DialContext is [Dial]. The network is "dat", or "tcp", "tcp4" or "tcp6", which
// callers written for TCP ask for.
func (d Dialer) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	s, err := d.Config.complete()
	ipNetwork, known := ipNetworks[network]
	if !known {
		err = net.UnknownNetworkError(network)
	}
	if err != nil {
		return nil, &net.OpError{Op: "dial", Net: engine.Network, Err: err}
	}
	conn, err := engine.Dial(ctx, d.Adapter, service, ipNetwork, address, func(e *engine.Engine, to netip.AddrPort) (*engine.Conn, error) {
		conn, err := s.dial(ctx, e, to, openVersion2)
		if speaksOnlyVersion1(err) {
			return s.dial(ctx, e, to, version1.Open)
		}
		return conn, err
	})
	if err != nil {
		return nil, err
	}
	return newConn(conn, s.CloseTimeout), nil
}

// An opener makes an unconnected connection of one version of the wire.
type opener func(ctx context.Context, e *engine.Engine, window int) (*engine.Conn, error)

func (s *settings) dial(ctx context.Context, e *engine.Engine, to netip.AddrPort, open opener) (*engine.Conn, error) {
	conn, err := open(ctx, e, s.window)
	if err != nil {
		return nil, err
	}
	return conn, conn.Connect(ctx, to, s.Transport)
}

// speaksOnlyVersion1 recognises a listener that looked for a ring in the hello.
func speaksOnlyVersion1(err error) bool {
	rejection, rejected := errors.AsType[*engine.Rejection](err)
	return rejected && strings.Contains(rejection.Reason, version1.BadWindow)
}
