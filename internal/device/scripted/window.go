package scripted

import (
	"slices"

	"github.com/udapl/udapl/internal/device"
)

// window is a memory window. A bind takes effect when the test completes it.
type window struct {
	object
	kind   device.WindowType
	key    device.Key
	region *mr // nil while unbound
	qp     *QP // that a bound type 2 window serves
}

// bind is a posted bind, and the key that it was promised.
type bind struct {
	device.BindWR
	key device.Key
}

// opBind is verbs' value. The device interface has no name for it, as a bind has its own call.
const opBind device.Opcode = 8

func (p *pd) AllocWindow(kind device.WindowType) (device.Window, error) {
	w := &window{kind: kind}
	return w, p.use(AllocWindow, func() {
		p.dev.track(&w.object, "memory window")
		p.dev.windows = append(p.dev.windows, w)
	})
}

func (w *window) Dealloc() error { return w.free() }

func (d *Device) anyWindow(matches func(*window) bool) bool {
	return slices.ContainsFunc(d.windows, func(w *window) bool { return !w.freed && matches(w) })
}

// PostBind implements [device.QP].
func (qp *QP) PostBind(wr device.BindWR) (key device.Key, err error) {
	err = qp.use(PostBind, func() {
		if wr.Window.(*window).freed || wr.MR.(*mr).freed {
			qp.dev.breach("a bind of a destroyed window or region")
		}
		qp.dev.keys++
		key = qp.dev.keys
		qp.binds[wr.ID] = bind{wr, key}
		qp.addSends(device.SendWR{ID: wr.ID, Opcode: opBind, Flags: wr.Flags})
	})
	return key, err
}

// applyToWindows carries out a request that has succeeded, if it binds or invalidates.
func (qp *QP) applyToWindows(wr device.SendWR) {
	switch wr.Opcode {
	case opBind:
		b := qp.binds[wr.ID]
		w := b.Window.(*window)
		w.key, w.region = b.key, b.MR.(*mr)
		if b.Length == 0 {
			w.region = nil
		}
		if w.kind == device.WindowType2 {
			w.qp = qp
		}
	case device.OpLocalInvalidate:
		for _, w := range qp.dev.windows {
			if w.key == wr.RKey {
				w.region, w.qp = nil, nil
			}
		}
	}
}
