package openibcma

import (
	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/internal/daterr"
	"github.com/udapl/udapl/internal/spi"
)

// request is a pending connection at one listener: an [spi.Request]. The manager's
// passive lock guards it, so the first answer wins.
type request struct {
	conn     *conn
	listener *listener
	data     []byte // the peer's private data
	dropped  func()
}

func (r *request) open() bool {
	_, ok := r.listener.pending[r]
	return ok
}

func (r *request) withdraw() {
	l := r.listener
	delete(l.pending, r)
	if len(l.pending) == 0 {
		delete(l.m.lingering, l)
	}
}

func (r *request) Pending() bool {
	r.conn.m.passive.Lock()
	defer r.conn.m.passive.Unlock()
	return r.open()
}

// Claim holds both locks while it changes which one decides the connection.
func (r *request) Claim(owner spi.Owner) (spi.Conn, error) {
	c := r.conn
	c.m.passive.Lock()
	defer c.m.passive.Unlock()
	if !r.open() {
		return nil, daterr.ErrAnswered
	}
	r.withdraw()
	c.owner = owner
	c.mu.Store(owner.Mutex())
	return c, nil
}

func (r *request) Reject(privateData []byte) error {
	return r.refuse(rejection(append([]byte(applicationWord), privateData...), nil))
}

// Redirect sends a plain rejection unless there is a path, because every release follows that.
func (r *request) Redirect(to dat.Redirect) error {
	record, err := encodeRedirect(to)
	if err != nil {
		return daterr.Refuse("CR.Redirect", dat.ErrInvalidParameter, "%w", err)
	}
	if to.Path == (dat.Path{}) {
		return r.refuse(rejection(record, nil))
	}
	return r.refuse(rejection(record, classPortInfoOf(record)))
}

func (r *request) refuse(in *input) error {
	return r.answer(func() error {
		r.conn.step(in)
		return nil
	})
}

// Handoff moves the connection to another listener, in whichever phase it is.
func (r *request) Handoff(port uint16) error {
	const op = "CR.Handoff"
	return r.answer(func() error {
		listeners := r.conn.m.byPort[port]
		switch {
		case len(listeners) == 0:
			return daterr.Refuse(op, dat.ErrInvalidParameter, "this adapter has no service point on port %d", port)
		case listeners[0].full():
			return daterr.Refuse(op, dat.ErrInsufficientResources, "%w", errBacklogFull)
		}
		return listeners[0].offer(r.conn, r.data)
	})
}

// answer ends the request by act, unless that fails.
func (r *request) answer(act func() error) error {
	err := daterr.ErrAnswered
	r.conn.m.passively(func() []func() {
		if r.open() {
			err = act()
		}
		if err != nil {
			return nil
		}
		r.withdraw()
		return []func(){r.dropped}
	})
	return err
}
