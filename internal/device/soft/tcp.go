package soft

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"sync"
	"syscall"
	"time"
)

// This file has TCP's part in setting up a connection, which uses package net and may block.

func addrPort(addr net.Addr) netip.AddrPort {
	tcp, _ := addr.(*net.TCPAddr)
	both := tcp.AddrPort()
	return netip.AddrPortFrom(both.Addr().Unmap(), both.Port())
}

// keepAlive has the system find a vanished peer, so that idling needs no timer.
func (d *adapter) keepAlive() net.KeepAliveConfig {
	const probes, longest = 3, 9 * time.Hour // Linux refuses longer intervals
	half := min(d.config.PeerTimeout/2, longest)
	return net.KeepAliveConfig{
		Enable: true, Idle: max(half, time.Second), Interval: max(half/probes, time.Second), Count: probes,
	}
}

// unlessCancelled runs an exchange on tcp, and closes tcp if ctx ends first.
func unlessCancelled(ctx context.Context, tcp *net.TCPConn, exchange func() error) error {
	stop := context.AfterFunc(ctx, func() { _ = tcp.Close() })
	err := exchange()
	if !stop() {
		return ctx.Err()
	}
	return systemError(err)
}

// mayShare reports whether to ask the listener at dst for shared memory.
func (d *adapter) mayShare(dst netip.Addr) bool {
	return canShare && d.config.SharedMemory && (dst.IsLoopback() || checkLocal(dst) == nil)
}

func (d *adapter) connect(ctx context.Context, dst netip.AddrPort, tos uint8) (*net.TCPConn, error) {
	d.opening.Lock()
	opened := sync.OnceFunc(d.opening.Unlock)
	defer opened()
	dialer := net.Dialer{KeepAliveConfig: d.keepAlive(), Control: func(_, _ string, raw syscall.RawConn) error {
		opened()
		return raw.Control(func(fd uintptr) { prepareDial(fd, tos) })
	}}
	dialer.SetMultipathTCP(false)
	local := d.config.Addr
	if !local.IsUnspecified() {
		dialer.LocalAddr = net.TCPAddrFromAddrPort(netip.AddrPortFrom(local, 0))
	}
	tcp, err := dialer.DialContext(ctx, "tcp", dst.String())
	if err != nil {
		return nil, explainDial(systemError(err), local, dst)
	}
	return tcp.(*net.TCPConn), nil
}

// explainDial adds the causes that the system's error hides.
func explainDial(err error, local netip.Addr, dst netip.AddrPort) error {
	refused := errors.Is(err, syscall.ECONNREFUSED)
	switch {
	case errors.Is(err, syscall.EINVAL) && local.IsLoopback():
		return fmt.Errorf("%v cannot be reached from the loopback address %v: %w", dst, local, syscall.ENETUNREACH)
	case refused && !dst.Addr().IsLoopback() && dst.Addr() != local:
		return fmt.Errorf("%w (if an iWARP adapter listens there, iwpmd may have mapped it to another port; "+
			"stop iwpmd on that machine, and listen again)", err)
	}
	return err
}

// adopt gives the connection its transport, which is shared if that is not nil, and
// otherwise takes tcp over. If it fails, the caller calls discard.
func (c *conn) adopt(tcp *net.TCPConn, shared transport) (err error) {
	if err := c.dev.track(c); err != nil {
		return err
	}
	c.local = addrPort(tcp.LocalAddr())
	if shared != nil {
		c.transport, c.shared = shared, true
		return nil
	}
	c.transport, err = newSocket(c.dev, c, tcp)
	if err != nil {
		c.dev.untrack(c)
	}
	return err
}

// discard closes what a failed handshake leaves.
func discard(tcp *net.TCPConn, shared transport) {
	_ = tcp.Close()
	if shared != nil {
		shared.close()
	}
}
