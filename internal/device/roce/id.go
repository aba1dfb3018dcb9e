//go:build linux && !udapl_portable

package roce

import (
	"cmp"
	"fmt"
	"net/netip"
	"syscall"
	"time"

	"github.com/udapl/udapl/internal/device"
	"github.com/udapl/udapl/internal/device/emul"
	"github.com/udapl/udapl/internal/device/ibcm"
)

// hopLimit is what Linux gives an IP packet by default.
const hopLimit = 64

// cmID is a listener or one end of a connection. Its caller serialises its methods, and
// each field that handle reads is set before the call that leads to the event.
type cmID struct {
	dev           *adapter
	local, remote netip.AddrPort

	listener *ibcm.Listener
	conn     *ibcm.Conn
	qp       *queuePair

	peer   ibcm.Address
	route  ibcm.Route
	routed bool
	// offer is the peer's terms, of a request.
	offer *ibcm.Terms
	// The reads that an acceptor agreed to.
	readsIn, readsOut uint8
}

var _ device.RedirectingID = (*cmID)(nil)

func (id *cmID) LocalAddr() netip.AddrPort  { return id.local }
func (id *cmID) RemoteAddr() netip.AddrPort { return id.remote }

func (id *cmID) checkUnused() error {
	if id.listener != nil || id.conn != nil {
		return emul.Invalid("the identifier is in use; make another")
	}
	return nil
}

func (id *cmID) Listen(port uint16, backlog int) error {
	return id.ListenVia(device.Path{}, port, backlog)
}

// ListenVia leaves the backlog to its caller, which can say why it rejects.
func (id *cmID) ListenVia(via device.Path, port uint16, _ int) error {
	if err := id.checkUnused(); err != nil {
		return err
	}
	d := id.dev
	listener, err := d.port.cm.Listen(ibcm.Endpoint{QP: via.QP, QKey: via.QKey, PKey: via.PKey}, port, id.admit)
	if err != nil {
		return err
	}
	id.listener, id.local = listener, netip.AddrPortFrom(d.port.addr, listener.Port())
	if err := d.track(id); err != nil {
		listener.Close()
		return err
	}
	return nil
}

// admit raises a request to a listener, if there is room.
func (id *cmID) admit(request ibcm.Request) ibcm.Handler {
	d := id.dev
	if d.unread.Load() >= maxUnreadRequests {
		return nil
	}
	// The address that the peer sent from is the one that its data must come from.
	from := d.port.zoned(addrOf(request.Peer.GID))
	inbound := &cmID{
		dev: d, conn: request.Conn, peer: request.Peer, route: request.Route, offer: &request.Terms,
		local: netip.AddrPortFrom(d.port.addr, request.Port), remote: netip.AddrPortFrom(from, request.From.Port()),
	}
	if d.track(inbound) != nil {
		return nil
	}
	d.unread.Add(1)
	d.RaiseThen(device.Event{
		Kind: device.ConnectRequest, ID: inbound, Listener: id, PrivateData: request.Terms.PrivateData,
		ReadsIn: min(request.Terms.ReadsOut, maxReads), ReadsOut: min(request.Terms.ReadsIn, maxReads),
	}, func() { d.unread.Add(-1) })
	return inbound.handle
}

// ResolveAddr finds the route, and leaves the neighbour to the kernel.
func (id *cmID) ResolveAddr(dst netip.AddrPort, _ time.Duration) error {
	if err := id.checkUnused(); err != nil {
		return err
	}
	if !dst.Addr().IsValid() {
		return emul.Invalid("there is no address to connect to")
	}
	p := id.dev.port
	if err := id.findRoute(dst.Addr().Unmap(), dst.Port()); err != nil {
		return err
	}
	id.local = netip.AddrPortFrom(p.addr, p.cm.SourcePort())
	id.dev.Raise(device.Event{Kind: device.AddrResolved, ID: id})
	return nil
}

func (id *cmID) findRoute(to netip.Addr, port uint16) error {
	p := id.dev.port
	mtu, err := p.pathMTU(to)
	if err == nil {
		id.remote, id.route.MTU = netip.AddrPortFrom(p.zoned(to), port), mtu
	}
	return err
}

// ResolveRoute takes via's GID as the peer's address, which is what a GID is on RoCE.
func (id *cmID) ResolveRoute(via device.Path, tos uint8, _ time.Duration) error {
	if !id.remote.IsValid() || id.conn != nil {
		return emul.Invalid("resolve the address before the route, and both before connecting")
	}
	if via.GID != (ibcm.GID{}) {
		if err := id.findRoute(addrOf(via.GID), id.remote.Port()); err != nil {
			return err
		}
	}
	id.peer = ibcm.Address{
		GID: id.remote.Addr().As16(), LID: via.LID, QP: via.QP, QKey: via.QKey, PKey: via.PKey,
		SL: via.SL, TrafficClass: cmp.Or(via.TrafficClass, tos),
	}
	id.route.FlowLabel, id.route.HopLimit, id.routed = via.FlowLabel, hopLimit, true
	id.dev.Raise(device.Event{Kind: device.RouteResolved, ID: id})
	return nil
}

func (id *cmID) Connect(qp device.QP, param device.ConnParam) (err error) {
	if err := id.checkUnused(); err != nil {
		return err
	}
	if !id.routed {
		return emul.Invalid("resolve the route before connecting")
	}
	d := id.dev
	if id.qp, err = d.attach(qp, param, ibcm.MaxConnectData, id.peer); err != nil {
		return err
	}
	id.route.AckTimeout = cmp.Or(ibcm.Timeout(param.AckTimeout), pathAckTimeout)
	attempt := ibcm.Attempt{Peer: id.peer, From: id.local, To: id.remote, Terms: id.qp.terms(param.PrivateData), Route: id.route}
	if id.conn, err = d.port.cm.Connect(attempt, id.handle); err != nil {
		return err
	}
	if err := d.track(id); err != nil {
		id.conn.Destroy()
		return err
	}
	return nil
}

var errNoRequest = emul.Invalid("the identifier holds no unanswered request")

func (id *cmID) Accept(qp device.QP, param device.ConnParam) error {
	if id.offer == nil || id.qp != nil {
		return errNoRequest
	}
	if err := id.checkMTU(); err != nil {
		return err
	}
	q, err := id.dev.attach(qp, param, ibcm.MaxAcceptData, id.peer)
	if err != nil {
		return err
	}
	id.qp = q
	id.readsIn, id.readsOut = q.start(*id.offer, id.route.MTU, cmp.Or(param.TOS, id.route.TrafficClass))
	q.unconfirmed.Store(id.conn)
	terms := q.terms(param.PrivateData)
	terms.ReadsIn, terms.ReadsOut = id.readsIn, id.readsOut
	return id.conn.Accept(terms)
}

// checkMTU rejects a request whose packets would not fit the way back. The connecting
// side alone chooses the MTU.
func (id *cmID) checkMTU() error {
	mtu, err := id.dev.port.pathMTU(id.remote.Addr())
	if err != nil || mtu >= id.route.MTU {
		return err
	}
	_ = id.conn.Reject(ibcm.RejectInvalidMTU, []byte{byte(mtu) << 4}, nil) // It fails if the peer has given up.
	return fmt.Errorf("the peer asks for an MTU of %d, and the route to it allows %d; give both interfaces one MTU: %w",
		id.route.MTU.Bytes(), mtu.Bytes(), syscall.EMSGSIZE)
}

func (id *cmID) Reject(privateData []byte) error {
	if id.offer == nil {
		return errNoRequest
	}
	return id.conn.Reject(device.RejectConsumer, nil, privateData)
}

func (id *cmID) Redirect(classPortInfo, privateData []byte) error {
	if id.offer == nil {
		return errNoRequest
	}
	return id.conn.Reject(device.RejectPortCMRedirect, classPortInfo, privateData)
}

// handle is the connection's [ibcm.Handler].
func (id *cmID) handle(in ibcm.Event) {
	event := device.Event{
		Kind: in.Kind, ID: id, Err: in.Err, Reason: in.Reason, RejectInfo: in.Info, PrivateData: in.Terms.PrivateData,
	}
	switch {
	case in.Kind == device.Disconnected:
		id.qp.peerDisconnected.Store(true)
	case in.Kind != device.Established:
	case id.offer == nil:
		event.ReadsIn, event.ReadsOut = id.qp.start(in.Terms, id.route.MTU, id.peer.TrafficClass)
	default:
		event.ReadsIn, event.ReadsOut = id.readsIn, id.readsOut
	}
	id.dev.Raise(event)
}

// Notify has nothing to do: the first packet has raised Established.
func (*cmID) Notify() error { return nil }

func (id *cmID) Disconnect() error {
	if id.qp == nil || id.conn == nil {
		return emul.ErrNotConnected
	}
	id.prepareDisconnect()
	return id.conn.Disconnect()
}

func (id *cmID) prepareDisconnect() {
	if id.qp != nil && !id.qp.disconnected.Swap(true) {
		id.qp.conn.Acknowledge()
	}
}

// Destroy may be repeated, as the device's Close does.
func (id *cmID) Destroy() error {
	if id.listener != nil {
		id.listener.Close()
	}
	if id.conn != nil {
		id.prepareDisconnect()
		id.conn.Destroy()
	}
	id.dev.untrack(id)
	return nil
}
