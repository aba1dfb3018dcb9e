package evd

import (
	"context"
	"errors"
	"sync"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/internal/daterr"
	"github.com/udapl/udapl/internal/handle"
	"github.com/udapl/udapl/internal/iacore"
)

// CNO is a consumer notification object, and a [dat.Handle] with a consumer context.
// It tells which of its EVDs to dequeue from, and consumes no event itself.
//
// An EVD keeps its CNO triggered from the arrival of an event until it is empty,
// unless it is disabled or has a waiter of its own. So no wake-up is lost by
// taking only some of the events.
type CNO struct {
	node
	member  handle.Member
	adapter *iacore.Adapter
	ready   chan struct{}

	mu        sync.Mutex // a leaf
	triggered turns      // in the order in which they get their turn
	agent     func(*EVD)
}

// CNOConfig holds a CNO's settings.
type CNOConfig struct {
	// Agent is as for [CNO.SetAgent].
	Agent func(*EVD)
}

// NewCNO makes a CNO on adapter. EVDs join it by [Config] or [EVD.SetCNO].
func NewCNO(adapter dat.IA, config CNOConfig) (*CNO, error) {
	const op = "evd.NewCNO"
	inner, ok := handle.Inner[*iacore.Adapter](adapter)
	if !ok {
		return nil, daterr.Refuse(op, dat.ErrInvalidHandle, "the adapter is nil")
	}
	c := &CNO{adapter: inner, ready: make(chan struct{}, 1), agent: config.Agent}
	if err := inner.Tree.Join(c, &c.member, handle.CNO, func() error { return nil }, c.destroy); err != nil {
		return nil, daterr.Wrap(op, err)
	}
	return c, nil
}

// Close frees the CNO; waiters get [dat.ErrAbort]. It fails with
// [dat.ErrInvalidState] while an EVD is attached.
func (c *CNO) Close() error { return daterr.Wrap("evd.CNO.Close", c.member.Close()) }

func (c *CNO) destroy() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.agent = nil
	close(c.ready)
	return nil
}

// Ready returns a channel that yields while the CNO is triggered, and is closed
// with it. After a receive, call [CNO.Triggered] or dequeue from the EVDs: either
// has the channel yield again if events remain.
func (c *CNO) Ready() <-chan struct{} { return c.ready }

// Triggered returns an EVD that has events, or [dat.ErrQueueEmpty], without
// blocking. EVDs take turns.
func (c *CNO) Triggered() (*EVD, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case c.member.Closed():
		return nil, daterr.Closed("evd.CNO.Triggered")
	case c.triggered.len == 0:
		return nil, dat.ErrQueueEmpty
	}
	next := c.triggered.first
	c.triggered.rotate()
	c.announce()
	return next, nil
}

// Wait blocks until it can return an EVD that has events. It fails as
// [EVD.Wait] does, but any number of goroutines may wait.
func (c *CNO) Wait(ctx context.Context) (*EVD, error) {
	const op = "evd.CNO.Wait"
	if c.member.Closed() {
		return nil, daterr.Closed(op)
	}
	for ctx.Err() == nil {
		e, err := c.Triggered()
		if err == nil {
			return e, nil
		}
		if !errors.Is(err, dat.ErrQueueEmpty) {
			return nil, daterr.Refuse(op, dat.ErrAbort, "the CNO was closed")
		}
		select {
		case <-c.ready:
		case <-ctx.Done():
		}
		if ctx.Err() != nil {
			c.reannounce()
		}
	}
	return nil, daterr.Wrap(op, ctx.Err())
}

// SetAgent has agent called in a goroutine of its own, with an EVD that has
// events, as soon as there is one. As in DAT it is called once, and may set itself
// again. Nil removes it.
func (c *CNO) SetAgent(agent func(*EVD)) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.member.Closed() {
		return daterr.Closed("evd.CNO.SetAgent")
	}
	c.agent = agent
	c.announce()
	return nil
}

// CNOParam describes a CNO.
type CNOParam struct {
	// CNOConfig holds the agent, if that has yet to be called.
	CNOConfig
	// Triggered is the number of EVDs that have events.
	Triggered int
}

// Query describes the CNO.
func (c *CNO) Query() (CNOParam, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.member.Closed() {
		return CNOParam{}, daterr.Closed("evd.CNO.Query")
	}
	return CNOParam{CNOConfig: CNOConfig{Agent: c.agent}, Triggered: c.triggered.len}, nil
}

// members returns what an EVD of adapter uses by joining c, which may be nil.
func (c *CNO) members(op string, adapter *iacore.Adapter) ([]*handle.Member, error) {
	switch {
	case c == nil:
		return nil, nil
	case c.adapter != adapter:
		return nil, daterr.Refuse(op, dat.ErrInvalidHandle, "the CNO belongs to another adapter")
	}
	return []*handle.Member{&c.member}, nil
}

// announce makes the channel and the agent agree with the list.
func (c *CNO) announce() {
	if c.triggered.len == 0 {
		select {
		case <-c.ready:
		default:
		}
		return
	}
	select {
	case c.ready <- struct{}{}:
	default:
	}
	if agent := c.agent; agent != nil {
		c.agent = nil
		go agent(c.triggered.first)
	}
}

// reannounce gives back a token that a departing waiter may have taken.
func (c *CNO) reannounce() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.member.Closed() {
		c.announce()
	}
}

// setTriggered puts e on its CNO's list, or takes it off.
func (e *EVD) setTriggered(triggered bool) {
	c := e.cno
	if c == nil {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case triggered && !e.turn.listed():
		c.triggered.add(e)
	case !triggered && e.turn.listed():
		c.triggered.remove(e)
	}
	c.announce()
}
