package scripted

import (
	"cmp"
	"net/netip"
	"slices"
	"syscall"
	"time"

	"github.com/udapl/udapl/internal/device"
)

// ID is a [device.ID] and a [device.RedirectingID] that only records what it is asked.
type ID struct {
	object
	record Record
}

// Record is what has been done with an [ID].
type Record struct {
	// Last is the latest step asked for: Listen, ResolveAddr, ResolveRoute, Connect,
	// Accept, Reject or Disconnect.
	Last                  Call
	Local, Remote         netip.AddrPort
	AddrTries, RouteTries int
	Timeout               time.Duration // of the latest try
	Path                  device.Path   // of ResolveRoute or ListenVia
	TOS                   uint8
	QP                    *QP
	Param                 device.ConnParam
	RejectData            []byte
	RejectInfo            []byte // of a Redirect
	Notified              bool
	Disconnects           int
	// SendsAtDisconnect is how many sends had not completed at the first Disconnect.
	// It leaves out the invalidation before a bind, which stays if the bind is refused.
	SendsAtDisconnect int
	Destroyed         bool
}

// CreateID implements [device.Device].
func (d *Device) CreateID() (device.ID, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if err := d.due(CreateID); err != nil {
		return nil, err
	}
	return d.newID(), nil
}

func (d *Device) newID() *ID {
	id := &ID{}
	d.track(&id.object, "CM identifier")
	d.ids = append(d.ids, id)
	return id
}

// IDs returns every identifier ever made, oldest first.
func (d *Device) IDs() []*ID {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.Clone(d.ids)
}

// Record returns what has been done with id.
func (id *ID) Record() Record {
	id.dev.mu.Lock()
	defer id.dev.mu.Unlock()
	record := id.record
	record.Destroyed = id.freed
	return record
}

// Raise queues event as one of id's.
func (id *ID) Raise(event device.Event) {
	event.ID = id
	id.dev.Raise(event)
}

// Request queues a connection request for the listener id, and returns its identifier.
func (id *ID) Request(from netip.AddrPort, privateData []byte) *ID {
	d := id.dev
	d.mu.Lock()
	defer d.mu.Unlock()
	request := d.newID()
	request.record.Local, request.record.Remote = id.record.Local, from
	reads := uint8(d.attr.MaxReadsIn)
	d.raise(device.Event{Kind: device.ConnectRequest, ID: request, Listener: id, PrivateData: privateData, ReadsIn: reads, ReadsOut: reads})
	return request
}

func (id *ID) step(call Call, f func(*Record)) error {
	return id.use(call, func() {
		id.record.Last = call
		f(&id.record)
	})
}

// Listen implements [device.ID].
func (id *ID) Listen(port uint16, backlog int) error {
	return id.ListenVia(device.Path{}, port, backlog)
}

// ListenVia implements [device.RedirectingID].
func (id *ID) ListenVia(via device.Path, port uint16, _ int) error {
	var taken error
	err := id.step(Listen, func(r *Record) {
		local := netip.AddrPortFrom(Addr, cmp.Or(port, id.freePort()))
		listensThere := func(other *ID) bool {
			return !other.freed && other.record.Last == Listen && other.record.Local == local && other.record.Path == via
		}
		if slices.ContainsFunc(id.dev.ids, listensThere) {
			taken = syscall.EADDRINUSE
			return
		}
		r.Local, r.Path = local, via
	})
	return cmp.Or(err, taken)
}

func (id *ID) freePort() uint16 { return uint16(40000 + slices.Index(id.dev.ids, id)) }

// ResolveAddr implements [device.ID].
func (id *ID) ResolveAddr(dst netip.AddrPort, timeout time.Duration) error {
	return id.step(ResolveAddr, func(r *Record) {
		r.Local, r.Remote, r.Timeout = netip.AddrPortFrom(Addr, id.freePort()), dst, timeout
		r.AddrTries++
	})
}

// ResolveRoute implements [device.ID].
func (id *ID) ResolveRoute(via device.Path, tos uint8, timeout time.Duration) error {
	return id.step(ResolveRoute, func(r *Record) {
		r.Path, r.TOS, r.Timeout = via, tos, timeout
		r.RouteTries++
	})
}

// Connect implements [device.ID].
func (id *ID) Connect(qp device.QP, param device.ConnParam) error {
	return id.join(Connect, unmetered(qp), param)
}

// Accept implements [device.ID].
func (id *ID) Accept(qp device.QP, param device.ConnParam) error {
	return id.join(Accept, unmetered(qp), param)
}

func (id *ID) join(call Call, qp *QP, param device.ConnParam) error {
	return id.step(call, func(r *Record) {
		if r.QP != nil || qp.id != nil || qp.stopped {
			id.dev.breach("%s with an identifier or a queue pair that has been used", call)
		}
		param.PrivateData = slices.Clone(param.PrivateData)
		r.QP, r.Param, qp.id = qp, param, id
	})
}

// Reject implements [device.ID].
func (id *ID) Reject(privateData []byte) error { return id.Redirect(nil, privateData) }

// Redirect implements [device.RedirectingID].
func (id *ID) Redirect(classPortInfo, privateData []byte) error {
	return id.step(Reject, func(r *Record) {
		if r.QP != nil {
			id.dev.breach("Reject after Accept")
		}
		r.RejectInfo, r.RejectData = slices.Clone(classPortInfo), slices.Clone(privateData)
	})
}

// Notify implements [device.ID].
func (id *ID) Notify() error { return id.use("Notify", func() { id.record.Notified = true }) }

// Disconnect implements [device.ID]. It counts even if it is due to fail.
func (id *ID) Disconnect() error {
	_ = id.use("disconnect", func() { // no failure is ever due under this name
		r := &id.record
		r.Disconnects++
		if r.Disconnects == 1 && r.QP != nil {
			r.SendsAtDisconnect = len(slices.DeleteFunc(slices.Clone(r.QP.sends), preparesBind))
		}
	})
	return id.step(Disconnect, func(*Record) {})
}

// LocalAddr implements [device.ID].
func (id *ID) LocalAddr() netip.AddrPort { return id.Record().Local }

// RemoteAddr implements [device.ID].
func (id *ID) RemoteAddr() netip.AddrPort { return id.Record().Remote }

// Destroy implements [device.ID].
func (id *ID) Destroy() error { return id.free() }

func preparesBind(wr device.SendWR) bool {
	return wr.Opcode == device.OpLocalInvalidate && wr.Flags&device.SendSignaled == 0
}
