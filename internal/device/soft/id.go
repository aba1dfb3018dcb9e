package soft

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"syscall"
	"time"

	"github.com/udapl/udapl/internal/device"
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
		return invalid("the identifier is in use; make another")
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
		return invalid("there is no address to connect to")
	}
	if !local.IsUnspecified() && local.Is4() != remote.Is4() {
		return fmt.Errorf("%v cannot be reached from %v, which is of the other IP version: %w",
			remote, local, syscall.ENETUNREACH)
	}
	id.dst = netip.AddrPortFrom(remote, dst.Port())
	id.dev.events.raise(device.Event{Kind: device.AddrResolved, ID: id})
	return nil
}

func (id *cmID) ResolveRoute(via device.Path, tos uint8, _ time.Duration) error {
	if !id.dst.IsValid() {
		return invalid("resolve the address before the route")
	}
	if field := infiniBandField(via, id.dst.Addr()); field != "" {
		return fmt.Errorf("iWARP cannot honour a path's %s: %w", field, errors.ErrUnsupported)
	}
	if id.routed, id.tos = true, tos; via.TrafficClass != 0 {
		id.tos = via.TrafficClass
	}
	id.dev.events.raise(device.Event{Kind: device.RouteResolved, ID: id})
	return nil
}

// infiniBandField names a field of via that asks for more than TCP to dst gives.
func infiniBandField(via device.Path, dst netip.Addr) string {
	const defaultPKey = 0xffff
	switch {
	case via.GID != [16]byte{} && via.GID != dst.As16():
		return "GID"
	case via.LID != 0:
		return "LID"
	case via.PKey != 0 && via.PKey != defaultPKey:
		return "P_Key"
	case via.QP != 0 && via.QP != device.CMQueuePair:
		return "QP"
	case via.QKey != 0 && via.QKey != device.CMQKey:
		return "Q_Key"
	case via.SL != 0:
		return "SL"
	case via.FlowLabel != 0:
		return "flow label"
	}
	return ""
}

func checkPrivateData(data []byte) error {
	if len(data) > maxPrivateData {
		return invalid("%d bytes of private data are over the limit of %d", len(data), maxPrivateData)
	}
	return nil
}

// join checks one side's terms, and gives c its queue pair.
func join(c *conn, qp device.QP, param device.ConnParam) error {
	q, _ := qp.(*queuePair)
	if q == nil || q.pd.dev != c.dev {
		return invalid("the queue pair is of another device")
	}
	if most := max(param.ReadsIn, param.ReadsOut); most > maxReads {
		return invalid("%d reads at once are over the limit of %d", most, maxReads)
	}
	if err := checkPrivateData(param.PrivateData); err != nil {
		return err
	}
	return q.join(c)
}

func (id *cmID) Connect(qp device.QP, param device.ConnParam) error {
	if err := id.checkUnused(); err != nil {
		return err
	}
	if !id.routed {
		return invalid("resolve the route before connecting")
	}
	ctx, cancel := context.WithCancel(id.dev.ctx)
	c := &conn{dev: id.dev, id: id, state: dialling, remote: id.dst, cancelDial: cancel}
	if err := join(c, qp, param); err != nil {
		cancel()
		return err
	}
	id.conn = c
	c.dial(ctx, param, id.tos)
	return nil
}

var errNoRequest = invalid("the identifier holds no unanswered request")

func (id *cmID) Accept(qp device.QP, param device.ConnParam) error {
	if id.conn == nil {
		return errNoRequest
	}
	if err := join(id.conn, qp, param); err != nil {
		return err
	}
	return id.conn.accept(param)
}

func (id *cmID) Reject(privateData []byte) error {
	if id.conn == nil {
		return errNoRequest
	}
	if err := checkPrivateData(privateData); err != nil {
		return err
	}
	return id.conn.reject(privateData)
}

// Notify has nothing to do: Established always precedes the first completion.
func (*cmID) Notify() error { return nil }

func (id *cmID) Disconnect() error {
	if id.conn == nil {
		return errNotConnected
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
		id.conn.abandon(id.dev.config.PeerTimeout)
	}
	return nil
}
