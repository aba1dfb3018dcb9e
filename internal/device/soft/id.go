package soft

import (
	"cmp"
	"fmt"
	"net/netip"
	"syscall"
	"time"

	"github.com/udapl/udapl/internal/device"
	"github.com/udapl/udapl/internal/device/emul"
)

// cmID is a listener or one end of a connection. Its caller serialises its methods.
type cmID struct {
	dev      *adapter
	listener *listener
	conn     *conn

	// For the active side, until it connects.
	dst    netip.AddrPort
	routed bool
	tos    uint8
}

func (id *cmID) checkUnused() error {
	if id.listener != nil || id.conn != nil {
		return emul.Invalid("the identifier is in use; make another")
	}
	return nil
}

func (id *cmID) Listen(port uint16, _ int) (err error) {
	if err := id.checkUnused(); err != nil {
		return err
	}
	id.listener, err = listen(id, port)
	return err
}

// ResolveAddr has nothing to look up: TCP finds the route when it connects.
func (id *cmID) ResolveAddr(dst netip.AddrPort, _ time.Duration) error {
	if err := id.checkUnused(); err != nil {
		return err
	}
	local, remote := id.dev.config.Addr, dst.Addr().Unmap()
	if !remote.IsValid() {
		return emul.Invalid("there is no address to connect to")
	}
	if !local.IsUnspecified() && local.Is4() != remote.Is4() {
		return fmt.Errorf("%v cannot be reached from %v, which is of the other IP version: %w",
			remote, local, syscall.ENETUNREACH)
	}
	id.dst = netip.AddrPortFrom(remote, dst.Port())
	id.dev.Raise(device.Event{Kind: device.AddrResolved, ID: id})
	return nil
}

func (id *cmID) ResolveRoute(via device.Path, tos uint8, _ time.Duration) error {
	if !id.dst.IsValid() {
		return emul.Invalid("resolve the address before the route")
	}
	if err := via.Check(device.IWARP, id.dst.Addr()); err != nil {
		return err
	}
	id.routed, id.tos = true, cmp.Or(via.TrafficClass, tos)
	id.dev.Raise(device.Event{Kind: device.RouteResolved, ID: id})
	return nil
}

func checkPrivateData(data []byte) error {
	if len(data) > maxPrivateData {
		return emul.Invalid("%d bytes of private data are over the limit of %d", len(data), maxPrivateData)
	}
	return nil
}

// join checks one side's terms, and gives c its queue pair.
func join(c *conn, qp device.QP, param device.ConnParam) error {
	q, err := c.dev.Own(qp)
	if err != nil {
		return err
	}
	if most := max(param.ReadsIn, param.ReadsOut); most > maxReads {
		return emul.Invalid("%d reads at once are over the limit of %d", most, maxReads)
	}
	if err := checkPrivateData(param.PrivateData); err != nil {
		return err
	}
	return c.attach(q, param.TolerateStalls)
}

func (id *cmID) Connect(qp device.QP, param device.ConnParam) error {
	if err := id.checkUnused(); err != nil {
		return err
	}
	if !id.routed {
		return emul.Invalid("resolve the route before connecting")
	}
	c := newConn(id, dialling, id.dst)
	if err := join(c, qp, param); err != nil {
		return err
	}
	id.conn = c
	c.handshake.dial(param, id.tos)
	return nil
}

var errNoRequest = emul.Invalid("the identifier holds no unanswered request")

func (id *cmID) Accept(qp device.QP, param device.ConnParam) error {
	if id.conn == nil {
		return errNoRequest
	}
	if err := join(id.conn, qp, param); err != nil {
		return err
	}
	return id.conn.handshake.accept(param)
}

func (id *cmID) Reject(privateData []byte) error {
	if id.conn == nil {
		return errNoRequest
	}
	if err := checkPrivateData(privateData); err != nil {
		return err
	}
	return id.conn.handshake.reject(privateData)
}

// Notify has nothing to do: Established always precedes the first completion.
func (*cmID) Notify() error { return nil }

func (id *cmID) Disconnect() error {
	if id.conn == nil {
		return emul.ErrNotConnected
	}
	return id.conn.disconnect()
}

func (id *cmID) LocalAddr() netip.AddrPort {
	if id.listener != nil {
		return id.listener.addr
	}
	if id.conn == nil {
		return netip.AddrPort{}
	}
	id.conn.mu.Lock()
	defer id.conn.mu.Unlock()
	return id.conn.local
}

func (id *cmID) RemoteAddr() netip.AddrPort {
	if id.conn != nil {
		return id.conn.remote
	}
	return id.dst
}

func (id *cmID) Destroy() error {
	if id.listener != nil {
		id.listener.close()
	}
	if id.conn != nil {
		id.conn.Abandon()
	}
	return nil
}
