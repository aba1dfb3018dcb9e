package iwarp

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/ep"
	"github.com/udapl/udapl/evd"
	"github.com/udapl/udapl/ia"
	"github.com/udapl/udapl/internal/testenv"
)

// Together these sends are far more than two sockets hold.
const (
	largeSends = 16
	largeSend  = 8 << 20
)

// program is one endpoint of a DAT program.
type program struct {
	t        *testing.T
	adapter  *ia.IA
	zone     *ia.PZ
	events   *evd.EVD
	endpoint *ep.EP
}

func newProgram(t *testing.T, name string, config ia.SoftConfig) *program {
	adapter, err := ia.Open(name, ia.Config{Soft: config})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, adapter.Close()) })
	p := &program{t: t, adapter: adapter}
	p.zone, err = adapter.NewPZ()
	require.NoError(t, err)
	p.events, err = evd.New(adapter, evd.Config{})
	require.NoError(t, err)
	p.endpoint, err = ep.New(p.zone, ep.Config{EVD: p.events, MaxReadsIn: 1, MaxReadsOut: 1})
	require.NoError(t, err)
	return p
}

func (p *program) register(size int) *ia.LMR {
	region, err := p.zone.Register(make([]byte, size), dat.AllPrivileges)
	require.NoError(p.t, err)
	return region
}

func (p *program) next() dat.Event {
	p.t.Helper()
	ctx, cancel := context.WithTimeout(p.t.Context(), testenv.Patience)
	defer cancel()
	event, err := p.events.Wait(ctx)
	require.NoError(p.t, err)
	return event
}

func (p *program) await(want dat.EventNumber) dat.Event {
	p.t.Helper()
	event := p.next()
	require.NoError(p.t, event.Err)
	require.Equal(p.t, want, event.Number)
	return event
}

// outcomes counts the completions before the disconnect.
func (p *program) outcomes() map[dat.Status]int {
	p.t.Helper()
	counts := map[dat.Status]int{}
	event := p.next()
	for ; event.Number == dat.DTOCompletion; event = p.next() {
		counts[event.Status]++
	}
	require.Equal(p.t, dat.Disconnected, event.Number, "%v", event.Err)
	return counts
}

func connect(t *testing.T, dialler, listener testenv.Adapter) (active, passive *program) {
	config := ia.SoftConfig{ReceiveWait: testenv.Patience}
	passive, active = newProgram(t, listener.Name, config), newProgram(t, dialler.Name, config)
	point, err := passive.adapter.Listen(dat.AnyQualifier, passive.events, ia.ListenOptions{})
	require.NoError(t, err)
	require.NoError(t, active.endpoint.Connect(listener.Addr, point.Qualifier(), ep.ConnectOptions{}))
	require.NoError(t, passive.endpoint.Accept(passive.await(dat.ConnectionRequest).CR, ep.AcceptOptions{}))
	active.await(dat.Established)
	passive.await(dat.Established)
	return active, passive
}

func TestAbruptDisconnectFlushesSuppressedSendsThatNeverLeft(t *testing.T) {
	a, b := connect(t, testenv.Soft, testenv.Soft)
	source := a.register(largeSends * largeSend)
	for range largeSends {
		require.NoError(t, a.endpoint.PostSend(0, dat.CompletionSuppress, source.All()))
	}
	require.NoError(t, a.endpoint.Disconnect(dat.Abrupt))
	assert.Equal(t, map[dat.Status]int{dat.StatusFlushed: largeSends}, a.outcomes())
	require.NoError(t, b.endpoint.Close())
}

func TestGracefulDisconnectOnBothSidesDeliversEverySend(t *testing.T) {
	a, b := connect(t, testenv.Soft, testenv.Soft)
	source, inbox := a.register(largeSend), b.register(largeSend)
	for range largeSends {
		require.NoError(t, b.endpoint.PostRecv(0, inbox.All()))
	}
	for range largeSends {
		require.NoError(t, a.endpoint.PostSend(0, 0, source.All()))
	}
	for _, p := range []*program{a, b} {
		require.NoError(t, p.endpoint.Disconnect(dat.Graceful))
	}
	for _, p := range []*program{a, b} {
		assert.Equal(t, map[dat.Status]int{dat.StatusSuccess: largeSends}, p.outcomes())
	}
}
