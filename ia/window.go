package ia

import (
	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/internal/daterr"
	"github.com/udapl/udapl/internal/device"
	"github.com/udapl/udapl/internal/memreg"
)

// window is the side of an RMR that endpoints bind: an [memreg.Window].
type window RMR

func (w *window) Bind(request memreg.BindRequest) (dat.Remote, func(bool), error) {
	r := (*RMR)(w)
	if err := r.member.Hold(); err != nil {
		return dat.Remote{}, nil, err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	next, access, err := r.prepare(&request)
	if err == nil {
		err = r.post(&request, next, access)
	}
	if err != nil {
		next.release()
		r.member.Release()
		return dat.Remote{}, nil, err
	}
	previous := r.current
	r.current, r.binder = next, request.Binder
	r.pending++
	var remote dat.Remote
	if next != nil {
		remote = next.Remote
	}
	return remote, func(ok bool) { r.settle(previous, ok) }, nil
}

// prepare checks a request, and returns its binding, which is nil for an unbind.
func (r *RMR) prepare(request *memreg.BindRequest) (*binding, device.Access, error) {
	zone := &r.zone.inner
	switch {
	case request.Zone != zone:
		return nil, 0, daterr.Refuse(daterr.Caller, dat.ErrProtectionViolation, "the RMR is in another protection zone")
	case r.pending > 0 && r.binder != request.Binder:
		return nil, 0, daterr.Refuse(daterr.Caller, dat.ErrInvalidState, "a bind of the RMR on another endpoint has not completed")
	case request.Segment.Length == 0:
		return nil, 0, nil
	}
	// DAT lets local privileges be named here, where they mean nothing.
	privileges := request.Privileges &^ dat.LocalAccess
	access, err := remoteAccess(zone.Adapter, privileges)
	if err != nil {
		return nil, 0, err
	}
	var need dat.Privileges
	if privileges&dat.RemoteRead != 0 {
		need |= dat.LocalRead
	}
	if privileges&(dat.RemoteWrite|dat.RemoteAtomic) != 0 {
		need |= dat.LocalWrite
	}
	segment := request.Segment
	region, err := zone.Locate(&segment, need)
	if err != nil {
		return nil, 0, err
	}
	// Ask now, since the former binding is ended before the device sees this one.
	if mr, ok := region.MR.(device.UnbindableMR); ok && mr.BindRefusal() != nil {
		return nil, 0, daterr.Refuse(daterr.Caller, dat.ErrPrivilegesViolation, "%w", mr.BindRefusal())
	}
	if err := region.Hold(); err != nil {
		return nil, 0, err
	}
	remote := dat.Remote{Addr: region.Addr + uint64(segment.Offset), Length: segment.Length}
	return &binding{RMRParam: RMRParam{Segment: segment, Privileges: privileges, Remote: remote}, region: region}, access, nil
}

func (r *RMR) post(request *memreg.BindRequest, next *binding, access device.Access) error {
	if r.current != nil && r.current.binder != nil && r.current.binder != request.Binder {
		// Only the queue pair that bound it could invalidate it.
		if err := r.revoke(); err != nil {
			return err
		}
	}
	if r.window == nil {
		if err := r.allocate(); err != nil {
			return err
		}
	}
	qp := request.Binder.QP
	if r.scope == dat.ScopeEP || r.current == nil {
		if err := r.postInvalidate(request, next == nil); err != nil || next == nil {
			return err
		}
	}
	wr := device.BindWR{ID: request.ID, Window: r.window, Flags: request.Flags}
	if next != nil {
		wr.MR, wr.Addr, wr.Length, wr.Access = next.region.MR, next.Remote.Addr, uint64(next.Remote.Length), access
	} else {
		wr.MR, wr.Addr = r.current.region.MR, r.current.Remote.Addr
	}
	key, err := qp.PostBind(wr)
	if err != nil || next == nil {
		return err
	}
	next.Remote.Key = dat.RemoteKey(key)
	if r.scope == dat.ScopeEP {
		next.binder = request.Binder
		next.binder.Add(key, (*window)(r))
	}
	return nil
}

// postInvalidate ends the current binding, if there is one, of a type 2 window. An
// unbind must complete even when there is none, so it is then an empty write.
func (r *RMR) postInvalidate(request *memreg.BindRequest, alone bool) error {
	wr := device.SendWR{ID: request.Spare, Opcode: device.OpWrite, RKey: device.EmptyKey, RemoteAddr: device.EmptyAddr, Flags: request.Flags & device.SendFence}
	if alone {
		wr.ID, wr.Flags = request.ID, request.Flags
	}
	if r.current != nil {
		wr.Opcode, wr.RKey = device.OpLocalInvalidate, device.Key(r.current.Remote.Key)
	} else if !alone {
		return nil
	}
	_, err := request.Binder.QP.PostSend([]device.SendWR{wr}, nil)
	return err
}

// settle follows the completion of the bind that replaced previous.
func (r *RMR) settle(previous *binding, ok bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !ok {
		// Either binding may be in force, so end both.
		r.noteRevoke()
	}
	previous.release()
	r.pending--
	if r.pending == 0 {
		r.binder = nil
	}
	r.member.Release()
}

func (w *window) Invalidated(key device.Key) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.current != nil && w.current.Remote.Key == dat.RemoteKey(key) {
		w.current.release()
		w.current = nil
	}
}

func (w *window) Revoke(b *memreg.Binder) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.binder == b || w.current != nil && w.current.binder == b {
		(*RMR)(w).noteRevoke()
	}
}

// noteRevoke is revoke where no caller could act on its error.
func (r *RMR) noteRevoke() {
	if err := r.revoke(); err != nil {
		r.zone.inner.Adapter.Log.Warn("could not free a memory window", "error", err)
	}
}
