package openibcma

import (
	"cmp"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"sync"

	"github.com/udapl/udapl/internal/device"
)

var errRemoved = errors.New("the device was removed; close the adapter, and open it again when the device is back")

// manager is the provider on one device: an [spi.CM]. Its one goroutine reads the
// device's events and finds the connection that each is for.
type manager struct {
	dev    device.Device
	attr   *device.Attr
	config Config
	log    *slog.Logger
	async  func(device.Event)
	tasks  sync.WaitGroup

	// passive is the lock over service points. It also decides each request, until
	// an endpoint claims it.
	passive   sync.Mutex
	listeners map[device.ID]*listener

	mu      sync.Mutex // a leaf
	conns   map[*conn]struct{}
	byID    map[device.ID]*conn
	byQP    map[device.QP]*conn
	removal error // set once the device has gone
}

func startManager(dev device.Device, config Config, log *slog.Logger, async func(device.Event)) *manager {
	m := &manager{
		dev: dev, attr: dev.Attr(), config: config, log: log, async: async,
		listeners: make(map[device.ID]*listener),
		conns:     make(map[*conn]struct{}),
		byID:      make(map[device.ID]*conn),
		byQP:      make(map[device.QP]*conn),
	}
	m.tasks.Go(m.run)
	return m
}

func (m *manager) MaxRejectData() int { return m.attr.MaxRejectData - wordSize }

func (m *manager) Close() error {
	err := m.dev.Close()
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
			m.removed(event)
		case device.SRQLimit, device.SRQError, device.CQError:
			m.async(event)
		default:
			if c := m.find(&event); c != nil {
				c.deliver(event)
			}
		}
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

func (m *manager) broadcast(event device.Event) {
	m.mu.Lock()
	conns := slices.Collect(maps.Keys(m.conns))
	m.mu.Unlock()
	for _, c := range conns {
		c.deliver(event)
	}
}

func (m *manager) removed(event device.Event) {
	event.Err = cmp.Or(event.Err, errRemoved)
	m.mu.Lock()
	known := m.removal != nil
	m.removal = event.Err
	m.mu.Unlock()
	if known {
		return
	}
	m.log.Error("the device is gone", "device", m.attr.Name, "error", event.Err)
	m.broadcast(event)
	m.failListeners(event.Err)
	m.async(event)
}

// gone returns why the device can serve nothing new, or nil.
func (m *manager) gone() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.removal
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
