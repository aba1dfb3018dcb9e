package scripted

import (
	"errors"

	"github.com/udapl/udapl/internal/device"
)

type pd struct{ object }

// AllocPD implements [device.Device].
func (d *Device) AllocPD() (device.PD, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	p := &pd{}
	d.track(&p.object, "protection domain")
	return p, nil
}

func (p *pd) Dealloc() error { return p.free() }

// mr has no bytes: the device moves none.
type mr struct{ object }

func (p *pd) Register([]byte, device.Access) (device.MR, error) {
	m := &mr{}
	return m, p.use("Register", func() { p.dev.track(&m.object, "memory region") })
}

func (*mr) Addr() uint64     { return 1 << 12 }
func (*mr) LKey() device.Key { return 1 }
func (*mr) RKey() device.Key { return 2 }

func (m *mr) Deregister() error {
	return m.use("Deregister", func() {
		m.freed = true
		if m.dev.anyWindow(func(w *window) bool { return w.region == m }) {
			m.dev.breach("a region was deregistered with a window bound to it")
		}
	})
}

type cq struct {
	object
	wake        chan struct{}
	armed       bool
	completions []device.Completion
}

// CreateCQ implements [device.Device].
func (d *Device) CreateCQ(device.CQConfig) (device.CQ, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	c := &cq{wake: make(chan struct{}, 1)}
	d.track(&c.object, "completion queue")
	return c, nil
}

func (c *cq) add(completion device.Completion) {
	c.completions = append(c.completions, completion)
	if c.armed {
		c.armed = false
		signal(c.wake)
	}
}

func (c *cq) Poll(dst []device.Completion) (n int, err error) {
	err = c.use(Poll, func() {
		n = copy(dst, c.completions)
		c.completions = c.completions[n:]
	})
	return n, err
}

func (*cq) Progress() bool   { return false }
func (c *cq) Arm(bool) error { return c.use("Arm", func() { c.armed = true }) }
func (c *cq) Park()          { <-c.wake }
func (c *cq) Wake()          { _ = c.use("Wake", func() { signal(c.wake) }) }
func (c *cq) Destroy() error { return c.free() }

type srq struct {
	object
	recvs []device.RecvWR
}

func (p *pd) CreateSRQ(int, int) (device.SRQ, error) {
	s := &srq{}
	return s, p.use("CreateSRQ", func() {
		p.dev.track(&s.object, "shared receive queue")
		p.dev.srqs = append(p.dev.srqs, s)
	})
}

// SRQ returns the nth shared receive queue ever made, for an event to name.
func (d *Device) SRQ(n int) device.SRQ {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.srqs[n]
}

func (s *srq) PostRecv(wrs []device.RecvWR, _ []device.SGE) (n int, err error) {
	err = s.use(PostRecv, func() { s.recvs, n = append(s.recvs, wrs...), len(wrs) })
	return n, err
}

func (*srq) Resize(int) error   { return errors.ErrUnsupported }
func (*srq) SetLimit(int) error { return nil }
func (s *srq) Destroy() error   { return s.free() }
