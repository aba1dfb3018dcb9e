package conformance

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/ep"
	"github.com/udapl/udapl/evd"
	"github.com/udapl/udapl/ia"
	"github.com/udapl/udapl/test/internal/rig"
)

func TestServicePointHoldsItsQualifier(t *testing.T) {
	rig.Each(t, func(t *testing.T, h *rig.Host) {
		l := h.Listen(ia.ListenOptions{Backlog: 3})
		assert.NotZero(t, l.Qualifier())
		assert.Equal(t, ia.ServicePointParam{ListenOptions: ia.ListenOptions{Backlog: 3}, Qualifier: l.Qualifier(), EVD: l.EVD}, rig.Get(t, l.Query))
		refused(t, dat.ErrQualifierInUse, rig.Err(h.IA.Listen(l.Qualifier(), l.EVD, ia.ListenOptions{})))
		refused(t, dat.ErrQualifierInUse, rig.Err(h.Peer().IA.Listen(l.Qualifier(), h.Peer().Async.EVD, ia.ListenOptions{})))
		refused(t, dat.ErrInvalidState, l.EVD.Close())
		assert.NotEqual(t, l.Qualifier(), h.Listen(ia.ListenOptions{}).Qualifier())
	})
}

// listenOnOneOf takes the first free qualifier from first on, since another program
// may hold any one.
func listenOnOneOf(t *testing.T, h *rig.Host, first dat.Qualifier) rig.Listener {
	requests := h.NewQueue(evd.Config{})
	for qualifier := first; ; qualifier++ {
		point, err := h.IA.Listen(qualifier, requests.EVD, ia.ListenOptions{})
		if !errors.Is(err, dat.ErrQualifierInUse) {
			require.NoError(t, err)
			require.Equal(t, qualifier, point.Qualifier())
			return rig.Listener{ServicePoint: point, Queue: requests}
		}
	}
}

func TestLargeQualifierIsFoldedIntoAPort(t *testing.T) {
	rig.Each(t, func(t *testing.T, h *rig.Host) {
		l := listenOnOneOf(t, h.Peer(), 1<<40)
		assert.EqualValues(t, l.Qualifier()%32001+33534, l.Addr().Port())
		h.NewEnd(ep.Config{}).Dial(l, ep.ConnectOptions{})
		assert.Equal(t, l.Addr(), rig.Get(t, l.Request().Query).Local)
	})
}

func TestListenRefusesBadSettings(t *testing.T) {
	rig.Each(t, func(t *testing.T, h *rig.Host) {
		end := h.NewEnd(ep.Config{})
		for _, options := range []ia.ListenOptions{
			{Backlog: -1},
			{Reserved: end.EP, Template: &ia.Template{Zone: h.Zone}},
			{Template: &ia.Template{Zone: h.Zone, Config: ep.Config{MaxRecvs: -1}}},
		} {
			refused(t, dat.ErrInvalidParameter, rig.Err(h.IA.Listen(dat.AnyQualifier, end.EVD, options)))
		}
		refused(t, dat.ErrInvalidHandle, rig.Err(h.IA.Listen(dat.AnyQualifier, h.NewQueue(evd.Config{Streams: dat.StreamDTO}).EVD, ia.ListenOptions{})))

		taken := h.Listen(ia.ListenOptions{})
		refused(t, dat.ErrQualifierInUse, rig.Err(h.IA.Listen(taken.Qualifier(), end.EVD, ia.ListenOptions{Reserved: end.EP})))
		assert.Equal(t, dat.StateUnconnected, end.State(), "a failed call keeps no endpoint")
	})
}

func TestFirstAnswerToARequestWins(t *testing.T) {
	rig.Each(t, func(t *testing.T, h *rig.Host) {
		l := h.Peer().Listen(ia.ListenOptions{})
		client, server, late := h.NewEnd(ep.Config{}), h.Peer().NewEnd(ep.Config{}), h.Peer().NewEnd(ep.Config{})
		client.Dial(l, ep.ConnectOptions{})
		request := l.Request()
		server.Take(request)
		allInvalid(t, map[string]error{
			"Accept": late.Accept(request, ep.AcceptOptions{}), "Reject": request.Reject(nil), "Query": rig.Err(request.Query()),
		})
		assert.Equal(t, dat.StateUnconnected, late.State())
		client.Expect(dat.Established)

		h.NewEnd(ep.Config{}).Dial(l, ep.ConnectOptions{})
		request = l.Request()
		refused(t, dat.ErrInvalidState, server.Accept(request, ep.AcceptOptions{}), "a connected endpoint")
		late.Take(request)
	})
}

func TestReservedServicePoint(t *testing.T) {
	rig.Each(t, func(t *testing.T, h *rig.Host) {
		server := h.Peer().NewEnd(ep.Config{})
		l := h.Peer().Listen(ia.ListenOptions{Reserved: server.EP})
		assert.Equal(t, dat.StateReserved, server.State())
		refused(t, dat.ErrInvalidState, server.Connect(h.Addr, rig.Deaf, ep.ConnectOptions{}))
		refused(t, dat.ErrInvalidState, rig.Err(h.Peer().IA.Listen(dat.AnyQualifier, l.EVD, ia.ListenOptions{Reserved: server.EP})))

		client, second := h.NewEnd(ep.Config{}), h.NewEnd(ep.Config{})
		client.Dial(l, ep.ConnectOptions{})
		event := l.Expect(dat.ConnectionRequest)
		assert.Same(t, server.EP, event.EP)
		assert.Same(t, server.EP, rig.Get(t, event.CR.Query).EP)
		assert.Equal(t, dat.StatePassivePending, server.State())
		refused(t, dat.ErrInvalidState, server.Close())
		refused(t, dat.ErrInvalidParameter, h.Peer().NewEnd(ep.Config{}).Accept(event.CR, ep.AcceptOptions{}))

		second.Dial(l, ep.ConnectOptions{})
		second.Expect(dat.NonPeerRejected)
		l.Empty()

		server.Take(event.CR)
		client.Expect(dat.Established)
		client.Tell(server)
		require.NoError(t, server.Close())
	})
}

func TestReservedEndpointIsGivenBack(t *testing.T) {
	rig.Each(t, func(t *testing.T, h *rig.Host) {
		client, server := h.NewEnd(ep.Config{}), h.Peer().NewEnd(ep.Config{})
		require.NoError(t, h.Peer().Listen(ia.ListenOptions{Reserved: server.EP}).Close())
		assert.Equal(t, dat.StateUnconnected, server.State(), "after the service point's close")

		l := h.Peer().Listen(ia.ListenOptions{Reserved: server.EP})
		client.Dial(l, ep.ConnectOptions{})
		require.NoError(t, l.Request().Reject(nil))
		assert.Equal(t, dat.StateUnconnected, server.State(), "after a rejection")
		rig.Join(h.NewEnd(ep.Config{}), server)
	})
}

func TestServicePointMakesEndpoints(t *testing.T) {
	rig.Each(t, func(t *testing.T, h *rig.Host) {
		events := h.NewQueue(evd.Config{})
		l := h.Listen(ia.ListenOptions{Template: &ia.Template{Zone: h.Zone, Config: ep.Config{EVD: events.EVD, MaxRecvs: 5}}})
		offer := func() (client, server *rig.End, request dat.CR) {
			client = h.Peer().NewEnd(ep.Config{})
			client.Dial(l, ep.ConnectOptions{})
			event := l.Expect(dat.ConnectionRequest)
			require.IsType(t, &ep.EP{}, event.EP)
			assert.Equal(t, dat.StateTentativePending, event.EP.State())
			return client, &rig.End{EP: ep.Of(event), Queue: events, Host: h}, event.CR
		}

		client, server, request := offer()
		param := rig.Get(t, server.Query)
		assert.Equal(t, 5, param.MaxRecvs)
		param.MaxRecvs = 9
		require.NoError(t, server.Modify(h.Zone, param.Config))
		server.Take(request)
		client.Expect(dat.Established)

		_, rejected, request := offer()
		require.NoError(t, request.Reject(nil))
		_, unanswered, _ := offer()
		require.NoError(t, l.Close())
		allInvalid(t, map[string]error{"rejected": rig.Err(rejected.Query()), "unanswered": rig.Err(unanswered.Query())})
		assert.EqualValues(t, 1, rig.Get(t, h.IA.Query).Counters.EPs.Open)
		client.Tell(server)
	})
}

func TestHandoffMovesARequest(t *testing.T) {
	rig.Each(t, func(t *testing.T, h *rig.Host) {
		front, back := h.Peer().Listen(ia.ListenOptions{Backlog: 1}), h.Peer().Listen(ia.ListenOptions{Backlog: 1})
		client, server := h.NewEnd(ep.Config{}), h.Peer().NewEnd(ep.Config{})
		client.Dial(front, ep.ConnectOptions{PrivateData: []byte("hello")})
		request := front.Request()
		refused(t, dat.ErrInvalidParameter, request.Handoff(rig.Deaf))
		require.NoError(t, request.Handoff(back.Qualifier()))
		refused(t, dat.ErrInvalidHandle, request.Reject(nil))

		h.NewEnd(ep.Config{}).Dial(front, ep.ConnectOptions{})
		refused(t, dat.ErrInsufficientResources, front.Request().Handoff(back.Qualifier()), "a full backlog")
		require.NoError(t, front.Close())

		event := back.Expect(dat.ConnectionRequest)
		assert.Same(t, back.ServicePoint, event.Source)
		carries(t, h, []byte("hello"), event.PrivateData)
		server.Take(event.CR)
		client.Expect(dat.Established)
		client.Tell(server)
	})
}
