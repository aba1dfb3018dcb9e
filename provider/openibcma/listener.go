package openibcma

import (
	"errors"
	"maps"
	"slices"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/internal/device"
	"github.com/udapl/udapl/internal/spi"
)

// deviceBacklog is the most that Linux allows. Requests wait there only until the
// manager reads them: the backlog that counts is ours, because soft RoCE drops a
// request beyond its own in silence.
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

func (m *manager) Listen(port uint16, backlog int, owner spi.ListenOwner) (spi.Listener, error) {
	m.passive.Lock()
	defer m.passive.Unlock()
	if err := m.gone(); err != nil {
		return nil, err
	}
	id, err := m.dev.CreateID()
	if err != nil {
		return nil, err
	}
	if err := id.Listen(port, deviceBacklog); err != nil {
		m.note("destroying a CM identifier", id.Destroy())
		return nil, err
	}
	l := &listener{m: m, id: id, port: id.LocalAddr().Port(), backlog: backlog, owner: owner, pending: make(map[*request]struct{})}
	m.listeners[id] = l
	return l, nil
}

func (l *listener) Port() uint16 { return l.port }

func (l *listener) Close() {
	l.m.passively(l.stop)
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

func (l *listener) stop() (dropped []func()) {
	if l.m.listeners[l.id] != l {
		return nil
	}
	delete(l.m.listeners, l.id)
	for r := range l.pending {
		r.withdraw()
		r.conn.refuse(nil)
		dropped = append(dropped, r.dropped)
	}
	l.m.note("destroying a CM identifier", l.id.Destroy())
	return dropped
}

func (m *manager) failListeners(cause error) {
	m.passively(func() (dropped []func()) {
		for _, l := range slices.Collect(maps.Values(m.listeners)) {
			dropped = append(dropped, l.stop()...)
			l.owner.Failed(cause)
		}
		return dropped
	})
}

// requested takes in a new identifier, even if its listener has since closed.
func (m *manager) requested(event device.Event) {
	m.passive.Lock()
	defer m.passive.Unlock()
	c := m.newConn(pending, &m.passive)
	m.route(c, event.ID, nil)
	c.local, c.remote = event.ID.LocalAddr(), event.ID.RemoteAddr()
	l := m.listeners[event.Listener]
	if l == nil {
		c.refuse(nil)
	} else if err := l.offer(c, event); err != nil {
		m.log.Warn("refused a connection request", "remote", c.remote, "port", l.port, "error", err)
		var why word
		if errors.Is(err, errBacklogFull) {
			why = backlogWord
		}
		c.refuse([]byte(why))
	}
}

// offer reports a pending connection to the listener's owner.
func (l *listener) offer(c *conn, event device.Event) error {
	row := lookup(listening, &input{Event: event, backlogFull: len(l.pending) >= l.backlog})
	if row.number != dat.ConnectionRequest {
		return errBacklogFull
	}
	r := &request{conn: c, listener: l, event: event}
	var err error
	if r.dropped, err = l.owner.Requested(r, dat.CRParam{Local: c.local, Remote: c.remote, PrivateData: event.PrivateData}); err != nil {
		return err
	}
	l.m.log.Debug(row.event.String(), "remote", c.remote, "port", l.port)
	c.request, l.pending[r] = r, struct{}{}
	return nil
}
