// Package datmsg gives messages and remote memory over RDMA, on any adapter of package
// ia, with no buffer, cookie or event to look after.
//
// [Dial] and [Listen] make a [Conn]. On it, [Conn.Send] and [Conn.Recv] move whole
// messages in order, and a sender that is too far ahead waits. [Expose] offers memory
// to peers, who use it by [Conn.Read], [Conn.Write], [Conn.FetchAdd] and
// [Conn.CompareSwap] without this program's help.
//
// Every call blocks, takes a context, and may be made from many goroutines at once.
// When a call returns, cancelled or not, nothing touches its slice any more.
//
// Errors are [*net.OpError], as in package datnet, and errors.Is finds the context's
// error or the DAT cause in them. Nothing is authenticated or encrypted.
package datmsg

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/netip"
	"runtime"
	"syscall"
	"time"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/dat/internal/engine"
	"github.com/udapl/udapl/ia"
)

const (
	service           engine.Service = "datmsg"
	defaultMaxMessage                = 16 << 20
)

// Config holds the settings of connections. The zero value works.
type Config struct {
	// MaxMessage is the longest message that this end takes: up to 1 GiB, and 16 MiB
	// by default. The peer's Send refuses a longer one.
	MaxMessage int
	// CloseTimeout, Transport and Backlog are as in datnet.Config.
	CloseTimeout time.Duration
	Transport    dat.TransportOptions
	Backlog      int
}

// settings is a Config that has been checked, with its defaults filled in.
type settings struct {
	engine.Settings
	maxMessage int
}

func (c Config) complete() (settings, error) {
	maxMessage := cmp.Or(c.MaxMessage, defaultMaxMessage)
	if maxMessage < dialect.MinLimit || maxMessage > dialect.MaxLimit {
		return settings{}, fmt.Errorf("%w: MaxMessage is %d; use %d to %d", dat.ErrInvalidParameter, maxMessage, dialect.MinLimit, dialect.MaxLimit)
	}
	common, err := engine.Settings{Backlog: c.Backlog, CloseTimeout: c.CloseTimeout, Transport: c.Transport}.Complete()
	return settings{common, maxMessage}, err
}

// Dial connects through adapter to the listener at address, "host:port", as
// datnet.Dial does. Once it has returned, ctx does not matter.
func Dial(ctx context.Context, adapter *ia.IA, address string, config Config) (*Conn, error) {
	s, err := config.complete()
	if err != nil {
		return nil, &net.OpError{Op: "dial", Net: engine.Network, Err: err}
	}
	conn, err := engine.Dial(ctx, adapter, service, "ip", address, func(e *engine.Engine, to netip.AddrPort) (*engine.Conn, error) {
		conn, err := s.open(ctx, e)
		if err != nil {
			return nil, err
		}
		return conn, conn.Connect(ctx, to, s.Transport)
	})
	if err != nil {
		return nil, err
	}
	return newConn(conn), nil
}

// Listener takes connections. They outlive it, but not its adapter.
type Listener struct{ inner *engine.Listener }

// Listen listens on a port of the adapter's address, or on a free one for port 0.
// It does not block.
func Listen(adapter *ia.IA, port uint16, config Config) (*Listener, error) {
	s, err := config.complete()
	if err != nil {
		return nil, &net.OpError{Op: "listen", Net: engine.Network, Err: err}
	}
	inner, err := engine.Listen(adapter, service, port, s.Settings, func(hello []byte) (engine.Offer, error) {
		_, err := dialect.Parse(hello)
		return engine.Offer{Open: s.open}, err
	})
	if err != nil {
		return nil, err
	}
	l := &Listener{inner}
	runtime.AddCleanup(l, func(inner *engine.Listener) { go inner.Close() }, inner)
	return l, nil
}

// ok is false for a Listener that Listen did not make.
func (l *Listener) ok() bool { return l != nil && l.inner != nil }

// Accept blocks until it has a connection. Any error but the context's is final, as in
// datnet.Listen: a peer for which there is no memory is refused, and the wait goes on.
func (l *Listener) Accept(ctx context.Context) (*Conn, error) {
	if !l.ok() {
		return nil, syscall.EINVAL
	}
	defer runtime.KeepAlive(l)
	conn, err := l.inner.Accept(ctx)
	if err != nil {
		return nil, err
	}
	return newConn(conn), nil
}

// Close stops listening, and resets the connections that Accept has not returned.
func (l *Listener) Close() error {
	if !l.ok() {
		return syscall.EINVAL
	}
	defer runtime.KeepAlive(l)
	return l.inner.Close()
}

// Addr returns the address to dial, a [*net.TCPAddr].
func (l *Listener) Addr() net.Addr {
	if !l.ok() {
		return nil
	}
	return l.inner.Addr()
}
