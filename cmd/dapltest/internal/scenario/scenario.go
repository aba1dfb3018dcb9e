// Package scenario has both sides of the regression cases that C's commands
// cannot express. Each is part of the protocol: a change needs a new name.
package scenario

import (
	"bytes"
	"errors"
	"fmt"

	"github.com/udapl/udapl/cmd/dapltest/internal/link"
	"github.com/udapl/udapl/cmd/dapltest/internal/wire"
	"github.com/udapl/udapl/cmd/internal/cli"
	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/ep"
)

// Footprint bounds the buffer memory of a scenario.
const Footprint = 512 << 10

// Scenario is a case with a part for each side.
type Scenario struct {
	Name wire.Scenario
	// Conns is the number of endpoints on each side, and of service points.
	Conns int

	needs          link.Feature // of both adapters
	sharedQueue    bool         // whether the server's endpoints use an SRQ
	client, server func(*side) error
}

// All lists the scenarios.
var All = []Scenario{
	{Name: "connection/reject", Conns: 1, client: getRejected, server: reject},
	{Name: "connection/timeout", Conns: 2, client: timeOut, server: ignoreFirst},
	{Name: "connection/redirect", Conns: 2, client: followRedirect, server: redirect},
	{Name: "connection/graceful-disconnect", Conns: 1, client: leaveGracefully, server: takeBurst},
	{Name: "connection/abrupt-disconnect", Conns: 1, client: leaveAbruptly, server: beLeft},
	{Name: "memory/access-violation", Conns: 1, client: writeToReadOnly, server: offerReadOnly},
	{Name: "memory/rmr", Conns: 1, needs: link.Windows, client: useWindow, server: lendWindow},
	{Name: "queue/srq", Conns: 3, sharedQueue: true, client: sendToSharedQueue, server: echoFromSharedQueue},
	{Name: "extension/immediate", Conns: 1, needs: link.Immediate, client: writeImmediate, server: takeImmediate},
	{Name: "extension/atomics", Conns: 1, needs: link.Atomics, client: useAtomics, server: lendCounter},
}

// Find returns the scenario called name.
func Find(name wire.Scenario) (Scenario, error) {
	for _, s := range All {
		if s.Name == name {
			return s, nil
		}
	}
	return Scenario{}, link.UnsupportedError(fmt.Sprintf("this version has no %v", name))
}

// side holds what the client or the server needs for its part.
type side struct {
	*link.Group
	conn   *link.Conn  // the first
	server link.Target // for the client
	shared *ep.SRQ
}

// PrepareClient makes the client's endpoints in session, and returns its part.
func (s Scenario) PrepareClient(session *link.Session) (func(link.Target) error, error) {
	st, err := s.prepare(session, false)
	return func(server link.Target) error {
		st.server = server
		return s.client(st)
	}, err
}

// PrepareServer makes the server's endpoints in session, and returns its part.
func (s Scenario) PrepareServer(session *link.Session) (func(wire.Peer) error, error) {
	st, err := s.prepare(session, s.sharedQueue)
	return func(wire.Peer) error { return s.server(st) }, err
}

func (s Scenario) prepare(session *link.Session, sharedQueue bool) (*side, error) {
	if sharedQueue {
		s.needs = link.SharedQueues
	}
	if err := session.Adapter.Has(s.needs); err != nil {
		return nil, err
	}
	group, err := session.NewGroup()
	if err != nil {
		return nil, err
	}
	st := &side{Group: group}
	if sharedQueue {
		st.shared, err = ep.NewSRQ(group.Zone, ep.SRQConfig{MaxRecvs: s.Conns})
		if err != nil {
			return nil, err
		}
		group.Own(st.shared)
	}
	for range s.Conns {
		if _, err := group.NewConn(ep.Config{SRQ: st.shared, MaxRequests: 2 * burst, MaxRecvs: 2 * burst}); err != nil {
			return nil, err
		}
	}
	st.conn = group.Conns[0]
	return st, nil
}

func (st *side) dial(conn *link.Conn) error {
	_, err := conn.Dial(st.server, ep.ConnectOptions{})
	return err
}

// dialForMemory connects to a server that has called lend.
func (st *side) dialForMemory() (dat.Remote, error) {
	data, err := st.conn.Dial(st.server, ep.ConnectOptions{})
	if err != nil {
		return dat.Remote{}, err
	}
	return dat.ParseRemote(data)
}

// lend accepts the client, and gives it access to a copy of content.
func (st *side) lend(content []byte, access dat.Privileges) ([]byte, error) {
	segment, remote, err := st.Expose(len(content), access)
	if err != nil {
		return nil, err
	}
	copy(segment.Bytes(), content)
	return segment.Bytes(), st.conn.Answer(ep.AcceptOptions{PrivateData: remote.Encode()})
}

// transfer reads or writes a copy of data, and returns the copy afterwards.
func (st *side) transfer(op dat.Op, data []byte, remote dat.Remote) ([]byte, error) {
	request, err := st.conn.Stage(op, data)
	if err != nil {
		return nil, err
	}
	request.Remote = remote
	return request.Segments[0].Bytes(), st.conn.Do(request)
}

// sample returns size bytes, none of them zero, that differ with seed.
func sample(seed, size int) []byte {
	data := make([]byte, size)
	for i := range data {
		data[i] = byte((seed*37+i)%255 + 1)
	}
	return data
}

func same(what string, got, want []byte) error {
	if !bytes.Equal(got, want) {
		return fmt.Errorf("%s is wrong: got %.32x, want %.32x (the first bytes of %d and %d)", what, got, want, len(got), len(want))
	}
	return nil
}

// samePrivateData allows for the zeros with which some transports pad it.
func samePrivateData(got, want []byte) error {
	return same("the private data", bytes.TrimRight(got, "\x00"), want)
}

// ExpectFailure checks that a connect, which returned err, ended in want.
func ExpectFailure(err error, want dat.EventNumber) (dat.Event, error) {
	var failure *cli.EventError
	switch {
	case err == nil:
		return dat.Event{}, fmt.Errorf("want %v, but the connection was established", want)
	case !errors.As(err, &failure) || failure.Event.Number != want:
		return dat.Event{}, fmt.Errorf("want %v, but got: %w", want, err)
	}
	return failure.Event, nil
}
