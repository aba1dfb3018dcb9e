// Package link holds the connections of one side of a test, and their memory.
//
// A [Session] owns groups. A [Group] is a zone, an EVD and some connections, and
// belongs to one goroutine. A [Conn] keeps count of its events, so that a wait on
// one connection loses nothing that happens to another meanwhile.
package link

import (
	"context"
	"errors"
	"net/netip"
	"slices"
	"sync"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/ep"
)

// Target is where a client's connections go: the nth to qualifier First+n.
type Target struct {
	Addr  netip.Addr
	First dat.Qualifier
}

// Session owns all that one side makes for one test.
type Session struct {
	Adapter *Adapter
	ctx     context.Context
	cancel  context.CancelCauseFunc
	groups  []*Group
	conns   []*Conn
}

// NewSession returns an empty session, whose waits end with ctx.
func NewSession(ctx context.Context, adapter *Adapter) *Session {
	s := &Session{Adapter: adapter}
	s.ctx, s.cancel = context.WithCancelCause(ctx)
	return s
}

// Interrupt ends the session's waits. Any goroutine may call it.
func (s *Session) Interrupt() { s.cancel(nil) }

// Listen gives each connection a service point, on qualifiers from first. If it
// fails it leaves none, so it can be tried again elsewhere.
func (s *Session) Listen(first dat.Qualifier, reserved bool) error {
	for _, conn := range s.conns {
		if err := conn.listen(first, reserved); err != nil {
			for _, conn := range s.conns {
				err = errors.Join(err, conn.stopListening())
			}
			return err
		}
	}
	return nil
}

// Parallel calls work for each index below n, all at once. The first failure
// interrupts the others, and is the result.
func (s *Session) Parallel(n int, work func(index int) error) error {
	var running sync.WaitGroup
	for i := range n {
		running.Go(func() {
			if err := work(i); err != nil {
				s.cancel(err)
			}
		})
	}
	running.Wait()
	return context.Cause(s.ctx)
}

// Finished reports whether every group has come as far as [Group.Finish].
func (s *Session) Finished() bool {
	return !slices.ContainsFunc(s.groups, func(g *Group) bool { return !g.done })
}

// Show prints what --counters and --dump ask for.
func (s *Session) Show() {
	var endpoints []*ep.EP
	for _, conn := range s.conns {
		endpoints = append(endpoints, conn.EP)
	}
	s.Adapter.observer.Show(s.Adapter.IA, endpoints...)
}

// Close frees everything, and ends abruptly what is still connected.
func (s *Session) Close() error {
	s.Interrupt()
	var err error
	for _, group := range s.groups {
		err = errors.Join(err, group.close())
	}
	s.groups, s.conns = nil, nil
	return err
}
