package openibcma

import (
	"errors"
	"fmt"
	"slices"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/internal/daterr"
	"github.com/udapl/udapl/internal/device"
	"github.com/udapl/udapl/internal/spi"
)

// deviceBacklog is the most that Linux allows. Requests wait there only until the
// manager reads them: the backlog that counts is ours, because on InfiniBand and RoCE
// Linux drops a request beyond its own in silence.
const deviceBacklog = 1024

var errBacklogFull = errors.New("the service point's backlog is full")

// listener is an [spi.Listener]. The manager's passive lock guards it.
type listener struct {
	m       *manager
	id      device.ID
	port    uint16
	backlog int
	owner   spi.ListenOwner
	pending map[*request]struct{}
}

func (m *manager) Listen(port uint16, via dat.Path, backlog int, owner spi.ListenOwner) (spi.Listener, error) {
	if err := checkListenPath(via); err != nil {
		return nil, daterr.Refuse("ia.Listen", dat.ErrInvalidParameter, "%w", err)
	}
	m.passive.Lock()
	defer m.passive.Unlock()
	if loss := m.lost(); loss != nil {
		return nil, loss.Err
	}
	id, err := m.dev.CreateID()
	if err != nil {
		return nil, err
	}
	if err := m.listenOn(id, port, devicePath(via)); err != nil {
		m.note("destroying a CM identifier", id.Destroy())
		return nil, fmt.Errorf("port %d: %w", port, err)
	}
	l := &listener{m: m, id: id, port: id.LocalAddr().Port(), backlog: backlog, owner: owner, pending: make(map[*request]struct{})}
	m.listeners[id] = l
	m.byPort[l.port] = append(m.byPort[l.port], l)
	return l, nil
}

func checkListenPath(via dat.Path) error {
	if via != (dat.Path{QP: via.QP, QKey: via.QKey, PKey: via.PKey}) {
		return errors.New("a service point's Path may set only QP, QKey and PKey")
	}
	return checkWidths(via)
}

func (m *manager) listenOn(id device.ID, port uint16, via device.Path) error {
	usualQKey := via.QKey == 0 || via.QKey == device.CMQKey
	usualPKey := via.PKey == 0 || via.PKey == device.DefaultPKey
	if via.QP <= device.CMQueuePair && usualQKey && usualPKey {
		return id.Listen(port, deviceBacklog)
	}
	redirecting, ok := id.(device.RedirectingID)
	if !ok {
		return fmt.Errorf("the CM of device %s cannot choose a queue pair, Q_Key or P_Key to listen on; leave Path zero: %w", m.attr.Name, errors.ErrUnsupported)
	}
	return redirecting.ListenVia(via, port, deviceBacklog)
}

func (l *listener) Port() uint16 { return l.port }

func (l *listener) Close() {
	l.m.passively(l.close)
}

func (l *listener) Stop() {
	l.m.passive.Lock()
	defer l.m.passive.Unlock()
	l.stopListening()
	if len(l.pending) > 0 {
		l.m.lingering[l] = struct{}{}
	}
}

// passively runs decide under the passive lock, and then what that returns. Those
// functions may close an endpoint, whose lock comes first.
func (m *manager) passively(decide func() []func()) {
	m.passive.Lock()
	afterwards := decide()
	m.passive.Unlock()
	for _, f := range afterwards {
		f()
	}
}

// close returns what must run once the lock is released.
func (l *listener) close() (dropped []func()) {
	for r := range l.pending {
		r.withdraw()
		r.conn.step(rejection(nil, nil))
		dropped = append(dropped, r.dropped)
	}
	l.stopListening()
	return dropped
}

func (l *listener) stopListening() {
	m := l.m
	if m.listeners[l.id] != l {
		return
	}
	delete(m.listeners, l.id)
	m.byPort[l.port] = slices.DeleteFunc(m.byPort[l.port], func(other *listener) bool { return other == l })
	if len(m.byPort[l.port]) == 0 {
		delete(m.byPort, l.port)
	}
	m.note("destroying a CM identifier", l.id.Destroy())
}

func (m *manager) closeLingering() (dropped []func()) {
	for l := range m.lingering {
		dropped = append(dropped, l.close()...)
	}
	return dropped
}

func (m *manager) failListeners(cause error) {
	m.passively(func() (dropped []func()) {
		for _, l := range m.listeners {
			dropped = append(dropped, l.close()...)
			l.owner.Failed(cause)
		}
		return dropped
	})
}

// requested takes in a new identifier, even if its listener has since closed.
func (m *manager) requested(event device.Event) {
	m.passive.Lock()
	defer m.passive.Unlock()
	c := m.newConn(&m.passive)
	m.route(c, event.ID, nil)
	c.local, c.remote = event.ID.LocalAddr(), event.ID.RemoteAddr()
	in := fromEvent(event)
	in.listener = m.listeners[event.Listener]
	c.step(in)
}

func (l *listener) full() bool { return len(l.pending) >= l.backlog }

// offer reports an unanswered connection to the listener's owner.
func (l *listener) offer(c *conn, privateData []byte) error {
	r := &request{conn: c, listener: l, data: privateData}
	dropped, err := l.owner.Requested(r, dat.CRParam{Local: c.local, Remote: c.remote, PrivateData: privateData})
	if err != nil {
		return err
	}
	r.dropped = dropped
	l.pending[r] = struct{}{}
	return nil
}

func (l *listener) logRefusal(c *conn, why error) {
	l.m.log.Warn("refused a connection request", "remote", c.remote, "port", l.port, "error", why)
}
