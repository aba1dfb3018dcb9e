package openibcma

import (
	"errors"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/internal/daterr"
	"github.com/udapl/udapl/internal/device"
	"github.com/udapl/udapl/internal/spi"
)

// request is a pending connection at one listener: an [spi.Request]. The manager's
// passive lock guards it, so the first answer wins.
type request struct {
	conn     *conn
	listener *listener
	event    device.Event
	dropped  func()
}

func (r *request) open() bool {
	_, ok := r.listener.pending[r]
	return ok
}

func (r *request) withdraw() { delete(r.listener.pending, r) }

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
	c.owner, c.phase = owner, accepting
	c.mu.Store(owner.Mutex())
	return c, nil
}

func (c *conn) Accept(terms spi.Terms) {
	offer := c.request.event
	c.request = nil
	terms.ReadsIn, terms.ReadsOut = min(terms.ReadsIn, offer.ReadsIn), min(terms.ReadsOut, offer.ReadsOut)
	c.start(terms)
	if gone := c.early; gone != nil {
		c.step(*gone)
		return
	}
	qp, err := c.owner.NewQP()
	if err == nil {
		c.m.route(c, c.id, qp)
		err = c.id.Accept(qp, c.terms.ConnParam)
	}
	if err != nil {
		c.step(happened(device.CallFailed, err))
	}
}

func (r *request) Reject(privateData []byte) error {
	return r.refuse(append([]byte(applicationWord), privateData...))
}

func (r *request) Redirect(to dat.Redirect) error {
	record, err := encodeRedirect(to)
	if err != nil {
		return daterr.Refuse("CR.Redirect", dat.ErrInvalidParameter, "%w", err)
	}
	return r.refuse(record)
}

func (r *request) refuse(data []byte) error {
	return r.answer(func() error {
		r.conn.refuse(data)
		return nil
	})
}

func (r *request) Handoff(port uint16) error {
	const op = "CR.Handoff"
	return r.answer(func() error {
		for _, l := range r.conn.m.listeners {
			if l.port != port {
				continue
			}
			err := l.offer(r.conn, r.event)
			if errors.Is(err, errBacklogFull) {
				return daterr.Refuse(op, dat.ErrInsufficientResources, "%w", err)
			}
			return err
		}
		return daterr.Refuse(op, dat.ErrInvalidParameter, "this adapter has no service point on port %d", port)
	})
}

// answer ends the request by act, unless that fails.
func (r *request) answer(act func() error) (err error) {
	r.conn.m.passively(func() []func() {
		if !r.open() {
			err = daterr.ErrAnswered
		} else if err = act(); err == nil {
			r.withdraw()
			return []func(){r.dropped}
		}
		return nil
	})
	return err
}

// refuse ends a pending connection. Sending fails if the peer has given up, which
// changes nothing here.
func (c *conn) refuse(data []byte) {
	c.m.note("rejecting", c.id.Reject(data))
	c.release()
}
