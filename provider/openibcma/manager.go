package openibcma

import (
	"cmp"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/udapl/udapl/internal/device"
)

var (
	errRemoved = errors.New("the device was removed; close the adapter, and open it again when the device is back")
	errMoved   = errors.New("the address has moved to another port, as when a bond fails over; close the adapter, and open it again")
)

// maxServing bounds the connections whose inboxes are served at once. Each may hold a
// thread in the kernel, and a lost link ends thousands together.
const maxServing = 32

// manager is the provider on one device: an [spi.CM]. One goroutine reads the
// device's events and finds the connection that each is for.
type manager struct {
	dev    device.Device
	attr   *device.Attr
	config Config
	log    *slog.Logger
	async  func(device.Event)
	table  []row // by name, the table would depend on itself through its actions

	tasks       sync.WaitGroup
	closed      chan struct{}
	handover    chan *conn    // to serveInboxes
	serving     chan struct{} // a semaphore of maxServing
	disconnects atomic.Uint64 // the device's Disconnected events so far
	outcomes    outcomes

	// passive is the lock over service points. It also decides each request, until
	// an endpoint claims it.
	passive   sync.Mutex
	listeners map[device.ID]*listener
	byPort    map[uint16][]*listener // oldest first; each CM queue pair has its own ports
	lingering map[*listener]struct{} // stopped, with requests still unanswered

	mu      sync.Mutex // a leaf
	conns   map[*conn]struct{}
	byID    map[device.ID]*conn
	byQP    map[device.QP]*conn
	serials uint64
	loss    *device.Event // set once the device has gone
}

func startManager(dev device.Device, config Config, log *slog.Logger, async func(device.Event)) *manager {
	m := &manager{
		dev: dev, attr: dev.Attr(), config: config, log: log, async: async, table: table,
		closed:    make(chan struct{}),
		handover:  make(chan *conn),
		serving:   make(chan struct{}, maxServing),
		listeners: make(map[device.ID]*listener),
		byPort:    make(map[uint16][]*listener),
		lingering: make(map[*listener]struct{}),
		conns:     make(map[*conn]struct{}),
		byID:      make(map[device.ID]*conn),
		byQP:      make(map[device.QP]*conn),
	}
	m.tasks.Go(m.run)
	m.tasks.Go(m.serveInboxes)
	return m
}

func (m *manager) MaxRejectData() int { return m.attr.MaxRejectData - wordSize }

func (m *manager) Close() error {
	m.passively(m.closeLingering)
	err := m.dev.Close()
	close(m.closed)
	m.tasks.Wait()
	return err
}

func (m *manager) run() {
	for {
		event, err := m.dev.NextEvent()
		if err != nil {
			return
		}
		switch event.Kind {
		case device.ConnectRequest:
			m.requested(event)
		case device.PortDown:
			m.log.Warn("the link is down", "device", m.attr.Name)
			m.broadcast(event)
		case device.DeviceRemoval:
			m.lose(event, errRemoved)
		case device.AddrChange:
			m.lose(event, errMoved)
		case device.SRQLimit, device.SRQError, device.CQError:
			m.async(event)
		default:
			m.forward(event)
		}
	}
}

// forward gives an event to its connection, if that is still there.
func (m *manager) forward(event device.Event) {
	if event.Kind == device.Disconnected {
		m.disconnects.Add(1)
	}
	if c := m.find(&event); c != nil {
		c.dispatch(fromEvent(event))
	}
}

func (m *manager) find(event *device.Event) *conn {
	m.mu.Lock()
	defer m.mu.Unlock()
	if event.Kind == device.QPError {
		return m.byQP[event.QP]
	}
	return m.byID[event.ID]
}

// broadcast gives an event to every connection. The result counts those yet to have it.
func (m *manager) broadcast(event device.Event) *sync.WaitGroup {
	m.mu.Lock()
	conns := slices.Collect(maps.Keys(m.conns))
	m.mu.Unlock()
	var deliveries sync.WaitGroup
	deliveries.Add(len(conns))
	for _, c := range conns {
		in := fromEvent(event)
		in.waiter = &deliveries
		c.post(in)
	}
	return &deliveries
}

// lose ends all that depends on a device that can serve no longer.
func (m *manager) lose(event device.Event, cause error) {
	if m.lost() != nil {
		return
	}
	event.Err = cmp.Or(event.Err, cause)
	m.mu.Lock()
	m.loss = &event
	m.mu.Unlock()
	m.log.Error("the device is gone", "device", m.attr.Name, "error", event.Err)
	m.broadcast(event).Wait() // the adapter's event is the last
	m.failListeners(event.Err)
	m.async(event)
}

// lost returns the event since which the device can serve nothing new, or nil.
func (m *manager) lost() *device.Event {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.loss
}

// route has the events of id and qp, either of which may be nil, go to c in place
// of those that it had.
func (m *manager) route(c *conn, id device.ID, qp device.QP) {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.byID, c.id)
	delete(m.byQP, c.qp)
	c.id, c.qp = id, qp
	if id != nil {
		m.byID[id] = c
	}
	if qp != nil {
		m.byQP[qp] = c
	}
}

func (m *manager) add(c *conn) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.serials++
	c.serial = m.serials
	m.conns[c] = struct{}{}
}

func (m *manager) forget(c *conn) {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.conns, c)
}

// note logs the failure of a call that changes no outcome.
func (m *manager) note(what string, err error) {
	if err != nil {
		m.log.Debug(what+" failed", "error", err)
	}
}
