package conformance

import (
	"context"
	"io"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/ep"
	"github.com/udapl/udapl/evd"
	"github.com/udapl/udapl/ia"
	"github.com/udapl/udapl/test/internal/rig"
)

// objects is one handle of each kind.
type objects struct {
	*rig.Host
	region   *ia.LMR
	rmr      *ia.RMR // nil if the device has none
	cno      *evd.CNO
	events   *evd.EVD
	srq      *ep.SRQ
	endpoint *ep.EP
	point    *ia.ServicePoint
	request  dat.CR
}

func newObjects(t *testing.T, h *rig.Host) objects {
	l, end := h.Listen(ia.ListenOptions{}), h.NewEnd(ep.Config{})
	h.Peer().NewEnd(ep.Config{}).Dial(l, ep.ConnectOptions{})
	o := objects{
		Host: h, region: h.Zeros(8), cno: newCNO(t, h), events: end.EVD, srq: newSRQ(t, h, ep.SRQConfig{}),
		endpoint: end.EP, point: l.ServicePoint, request: l.Request(),
	}
	if h.Attr.ScopeEP {
		o.rmr = newRMR(t, h, dat.ScopeEP)
	}
	return o
}

// callEverything makes every call that can fail, with good arguments.
func (o objects) callEverything(ctx context.Context) map[string]error {
	one, segment, e := make([]dat.Event, 1), o.region.All(), o.endpoint
	results := map[string]error{
		"LMR.Query": rig.Err(o.region.Query()), "LMR.Close": o.region.Close(),

		"PZ.Register": rig.Err(o.Zone.Register(make([]byte, 8), dat.LocalAccess)), "PZ.Sync": o.Zone.Sync(), "PZ.Close": o.Zone.Close(),
		"EP.Unacknowledged": rig.Err(e.Unacknowledged()),
		"ep.New":            rig.Err(ep.New(o.Zone, ep.Config{})), "ep.NewSRQ": rig.Err(ep.NewSRQ(o.Zone, ep.SRQConfig{})),

		"CNO.Wait": rig.Err(o.cno.Wait(ctx)), "CNO.Triggered": rig.Err(o.cno.Triggered()), "CNO.Query": rig.Err(o.cno.Query()),
		"CNO.SetAgent": o.cno.SetAgent(nil), "CNO.Close": o.cno.Close(),

		"EVD.Wait": rig.Err(o.events.Wait(ctx)), "EVD.WaitBatch": rig.Err(o.events.WaitBatch(ctx, one, 1)),
		"EVD.Dequeue": rig.Err(o.events.Dequeue()), "EVD.DequeueBatch": rig.Err(o.events.DequeueBatch(one)),
		"EVD.Query": rig.Err(o.events.Query()), "EVD.Resize": o.events.Resize(8), "EVD.PostSoftware": o.events.PostSoftware(1),
		"EVD.SetWaitable": o.events.SetWaitable(true), "EVD.SetEnabled": o.events.SetEnabled(true),
		"EVD.SetCNO": o.events.SetCNO(nil), "EVD.Close": o.events.Close(),

		"SRQ.PostRecv": o.srq.PostRecv(1, segment), "SRQ.PostRecvs": rig.Err(o.srq.PostRecvs([]dat.Receive{{}})),
		"SRQ.Resize": o.srq.Resize(8), "SRQ.SetLowWatermark": o.srq.SetLowWatermark(1),
		"SRQ.Query": rig.Err(o.srq.Query()), "SRQ.Close": o.srq.Close(),

		"EP.Connect": e.Connect(o.Addr, rig.Deaf, ep.ConnectOptions{}), "EP.DupConnect": e.DupConnect(e, ep.ConnectOptions{}),
		"EP.Accept": e.Accept(o.request, ep.AcceptOptions{}), "EP.Disconnect": e.Disconnect(dat.Abrupt),
		"EP.Post": rig.Err(e.Post([]dat.Request{{}})), "EP.PostSend": e.PostSend(1, 0),
		"EP.PostWrite": e.PostWrite(1, 0, dat.Remote{}), "EP.PostRead": e.PostRead(1, 0, dat.Remote{}),
		"EP.PostRecv": e.PostRecv(1), "EP.PostRecvs": rig.Err(e.PostRecvs([]dat.Receive{{}})),
		"EP.Modify": e.Modify(o.Zone, ep.Config{}), "EP.Reset": e.Reset(), "EP.SetWatermarks": e.SetWatermarks(1, 2),
		"EP.WaitTimewait": rig.Err(e.WaitTimewait(ctx)), "EP.Query": rig.Err(e.Query()), "EP.Close": e.Close(),

		"ServicePoint.Query": rig.Err(o.point.Query()), "ServicePoint.Close": o.point.Close(),

		"CR.Query": rig.Err(o.request.Query()), "CR.Reject": o.request.Reject(nil),
		"CR.Redirect": o.request.Redirect(dat.Redirect{Qualifier: rig.Deaf}), "CR.Handoff": o.request.Handoff(rig.Deaf),

		"IA.Listen": rig.Err(o.IA.Listen(dat.AnyQualifier, o.events, ia.ListenOptions{})),
	}
	if o.rmr != nil {
		results["PZ.NewRMR"] = rig.Err(o.Zone.NewRMR(ia.RMRConfig{}))
		results["EP.PostBind"] = rig.Err(e.PostBind(1, 0, o.rmr, segment, dat.RemoteRead))
		results["RMR.Query"], results["RMR.Close"] = rig.Err(o.rmr.Query()), o.rmr.Close()
	}
	return results
}

func allInvalid(t *testing.T, results map[string]error) {
	t.Helper()
	for call, err := range results {
		refused(t, dat.ErrInvalidHandle, err, call)
	}
}

func TestClosedHandlesGiveAnError(t *testing.T) {
	rig.Each(t, func(t *testing.T, h *rig.Host) {
		o := newObjects(t, h)
		if o.rmr != nil {
			require.NoError(t, o.rmr.Close())
		}
		for _, handle := range []io.Closer{o.point, o.endpoint, o.srq, o.events, o.cno, o.region, o.Zone} {
			require.NoError(t, handle.Close())
		}
		allInvalid(t, o.callEverything(rig.Context(t)))
		assert.Equal(t, dat.StateDisconnected, o.endpoint.State())
	})
}

func TestHandlesOfAClosedAdapterGiveAnError(t *testing.T) {
	rig.Each(t, func(t *testing.T, h *rig.Host) {
		o := newObjects(t, h)
		require.NoError(t, h.IA.Close())
		allInvalid(t, o.callEverything(rig.Context(t)))
		allInvalid(t, map[string]error{
			"NewPZ": rig.Err(h.IA.NewPZ()), "Query": rig.Err(h.IA.Query()), "Close": h.IA.Close(), "CloseGraceful": h.IA.CloseGraceful(),
			"evd.New": rig.Err(evd.New(h.IA, evd.Config{})), "evd.NewCNO": rig.Err(evd.NewCNO(h.IA, evd.CNOConfig{})),
			"AsyncEVD": rig.Err(h.IA.AsyncEVD().Dequeue()),
		})
	})
}

func TestNilArgumentsGiveAnError(t *testing.T) {
	rig.Each(t, func(t *testing.T, h *rig.Host) {
		client, _ := h.Pair()
		idle := h.NewEnd(ep.Config{})
		// An interface can be nil, hold nil, or hold what no constructor made.
		for _, adapter := range []dat.IA{nil, (*ia.IA)(nil), new(ia.IA)} {
			allInvalid(t, map[string]error{
				"evd.New": rig.Err(evd.New(adapter, evd.Config{})), "evd.NewCNO": rig.Err(evd.NewCNO(adapter, evd.CNOConfig{})),
			})
		}
		for _, zone := range []dat.PZ{nil, (*ia.PZ)(nil), new(ia.PZ)} {
			allInvalid(t, map[string]error{
				"ep.New": rig.Err(ep.New(zone, ep.Config{})), "ep.NewSRQ": rig.Err(ep.NewSRQ(zone, ep.SRQConfig{})),
				"Modify": idle.Modify(zone, ep.Config{}),
			})
		}
		for _, region := range []dat.LMR{nil, (*ia.LMR)(nil), new(ia.LMR)} {
			segment := dat.Segment{LMR: region, Length: 1}
			allInvalid(t, map[string]error{
				"PostSend": client.PostSend(1, 0, segment), "PostRecv": client.PostRecv(1, segment), "Sync": h.Zone.Sync(segment),
			})
		}
		allInvalid(t, map[string]error{
			"Accept":     idle.Accept(nil, ep.AcceptOptions{}),
			"DupConnect": idle.DupConnect((*ep.EP)(nil), ep.ConnectOptions{}),
			"PostBind":   rig.Err(client.PostBind(1, 0, (*ia.RMR)(nil), dat.Segment{}, 0)),
			"Listen":     rig.Err(h.IA.Listen(dat.AnyQualifier, nil, ia.ListenOptions{})),
			"Template":   rig.Err(h.IA.Listen(dat.AnyQualifier, idle.EVD, ia.ListenOptions{Template: &ia.Template{}})),
		})
	})
}

func TestHandlesOfAnotherAdapterAreRefused(t *testing.T) {
	rig.Each(t, func(t *testing.T, h *rig.Host) {
		foreign, own := newObjects(t, h.Peer()), h.NewEnd(ep.Config{})
		allInvalid(t, map[string]error{
			"ep.New":   rig.Err(ep.New(h.Zone, ep.Config{EVD: foreign.events})),
			"evd.New":  rig.Err(evd.New(h.IA, evd.Config{CNO: foreign.cno})),
			"SetCNO":   own.EVD.SetCNO(foreign.cno),
			"Modify":   own.Modify(foreign.Zone, ep.Config{}),
			"Accept":   own.Accept(foreign.request, ep.AcceptOptions{}),
			"Listen":   rig.Err(h.IA.Listen(dat.AnyQualifier, foreign.events, ia.ListenOptions{})),
			"Reserved": rig.Err(h.IA.Listen(dat.AnyQualifier, own.EVD, ia.ListenOptions{Reserved: foreign.endpoint})),
			"Template": rig.Err(h.IA.Listen(dat.AnyQualifier, own.EVD, ia.ListenOptions{Template: &ia.Template{Zone: foreign.Zone}})),
		})
		refused(t, dat.ErrInvalidParameter, rig.Err(ep.New(h.Zone, ep.Config{EVD: own.EVD, SRQ: foreign.srq})))
		refused(t, dat.ErrProtectionViolation, own.PostRecv(1, foreign.region.All()))
	})
}

func TestEveryHandleCarriesAConsumerContext(t *testing.T) {
	rig.Each(t, func(t *testing.T, h *rig.Host) {
		o := newObjects(t, h)
		handles := []dat.Handle{o.IA, o.Zone, o.region, o.cno, o.events, o.srq, o.endpoint, o.point, o.request}
		if o.rmr != nil {
			handles = append(handles, o.rmr)
		}
		for i, handle := range handles {
			assert.Nil(t, handle.ConsumerContext())
			handle.SetConsumerContext(i)
		}
		require.NoError(t, h.IA.Close())
		for i, handle := range handles {
			assert.Equal(t, i, handle.ConsumerContext(), "%T", handle)
		}
	})
}
