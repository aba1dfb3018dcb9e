package soft

import (
	"container/list"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"sync"
	"time"

	"github.com/udapl/udapl/internal/device"
	"github.com/udapl/udapl/internal/device/soft/wire"
)

const (
	// acceptRetry is the pause after a failed accept, such as for want of descriptors.
	acceptRetry = 50 * time.Millisecond
	// crowdedShare is the part of HandshakeTimeout that a silent connection keeps
	// when others wait for its slot.
	crowdedShare = 10
)

// listener turns TCP connections into requests, with a goroutine for each that
// has yet to send one.
type listener struct {
	id    *cmID
	addr  netip.AddrPort
	tcp   *net.TCPListener
	ctx   context.Context
	close func()        // frees the port before it returns
	slots chan struct{} // one is held from the accept until the event is read

	mu      sync.Mutex
	reading list.List // of *arrival, oldest first
}

type arrival struct {
	tcp   *net.TCPConn
	since time.Time
}

func listen(id *cmID, port uint16) (*listener, error) {
	d := id.dev
	address := netip.AddrPortFrom(d.config.Addr, port).String()
	if d.config.Addr.IsUnspecified() {
		address = fmt.Sprintf(":%d", port)
	}
	config := net.ListenConfig{KeepAliveConfig: d.keepAlive()}
	config.SetMultipathTCP(false)
	tcp, err := config.Listen(d.ctx, "tcp", address)
	if err != nil {
		return nil, systemError(err)
	}
	l := &listener{id: id, tcp: tcp.(*net.TCPListener), slots: make(chan struct{}, d.config.MaxHandshakes)}
	l.addr = netip.AddrPortFrom(d.config.Addr, addrPort(tcp.Addr()).Port())
	ctx, cancel := context.WithCancel(d.ctx)
	l.ctx, l.close = ctx, sync.OnceFunc(func() {
		cancel()
		_ = tcp.Close()
	})
	d.workers.Go(l.run)
	return l, nil
}

func (l *listener) run() {
	d := l.id.dev
	defer l.close()
	defer context.AfterFunc(l.ctx, l.close)()
	for l.ctx.Err() == nil {
		tcp, err := l.tcp.AcceptTCP()
		switch {
		case errors.Is(err, net.ErrClosed):
			return
		case err != nil:
			d.config.Logger.Warn("cannot accept a connection", "listener", l.addr, "error", err)
			select {
			case <-time.After(acceptRetry):
			case <-l.ctx.Done():
			}
		case !l.takeSlot():
			_ = tcp.Close()
		default:
			now := time.Now()
			_ = tcp.SetDeadline(now.Add(d.config.HandshakeTimeout))
			l.mu.Lock()
			entry := l.reading.PushBack(&arrival{tcp, now})
			l.mu.Unlock()
			d.workers.Go(func() { l.greet(tcp, entry) })
		}
	}
}

// takeSlot waits for room for one more handshake. It hurries the oldest one, so
// that silent connections cannot keep others out for long.
func (l *listener) takeSlot() bool {
	select {
	case l.slots <- struct{}{}:
		return true
	default:
	}
	l.mu.Lock()
	if oldest := l.reading.Front(); oldest != nil {
		a := oldest.Value.(*arrival)
		_ = a.tcp.SetDeadline(a.since.Add(l.id.dev.config.HandshakeTimeout / crowdedShare))
	}
	l.mu.Unlock()
	select {
	case l.slots <- struct{}{}:
		return true
	case <-l.ctx.Done():
		return false
	}
}

func (l *listener) freeSlot() { <-l.slots }

// greet reads tcp's request and raises it.
func (l *listener) greet(tcp *net.TCPConn, entry *list.Element) {
	d := l.id.dev
	id := &cmID{dev: d}
	c := newConn(id, requested, addrPort(tcp.RemoteAddr()))
	id.conn = c
	var request wire.Handshake
	var shared transport
	err := unlessCancelled(l.ctx, tcp, func() (err error) {
		request, err = wire.ReadHandshake(tcp, wire.Request)
		if err == nil && request.Share && d.config.SharedMemory {
			shared, err = offerSharing(c, tcp)
		}
		return err
	})
	l.mu.Lock()
	l.reading.Remove(entry)
	l.mu.Unlock()

	if err == nil {
		err = c.handshake.admit(tcp, shared, request)
	}
	if err != nil {
		discard(tcp, shared)
		l.freeSlot()
		if l.ctx.Err() == nil {
			d.config.Logger.Info("dropped an inbound connection", "peer", c.remote, "error", err)
		}
		return
	}
	event := device.Event{
		Kind: device.ConnectRequest, ID: id, Listener: l.id, PrivateData: request.PrivateData,
		ReadsIn: maxReads, ReadsOut: maxReads,
	}
	if request.Enhanced {
		event.ReadsIn, event.ReadsOut = uint8(min(request.ORD, maxReads)), uint8(min(request.IRD, maxReads))
	}
	d.RaiseThen(event, l.freeSlot)
}
