package functional

import (
	"context"
	"strings"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/ep"
	"github.com/udapl/udapl/evd"
	"github.com/udapl/udapl/ia"
)

var queryChecks = []check{
	{"an adapter is queried", func(f *fixture) {
		param := must(f.Query())
		equal("its name", param.Name, f.Name())
		equal("its address", param.Addr, f.Addr())
		equal("whether it can connect", param.MaxEPs > 0 && param.MaxRequests > 0 && param.MaxConnectData > 0, true)
	}},
	{"a CNO is queried", func(f *fixture) {
		cno := must(evd.NewCNO(f.IA, evd.CNOConfig{}))
		equal("its count of triggered EVDs", must(cno.Query()).Triggered, 0)
		succeeds(must(evd.New(f.IA, evd.Config{CNO: cno})).PostSoftware(0))
		equal("its count of triggered EVDs", must(cno.Query()).Triggered, 1)
	}},
	{"an EVD is queried", func(f *fixture) {
		param := must(must(evd.New(f.IA, evd.Config{Length: 7, Streams: dat.StreamCR})).Query())
		equal("its length", param.Length, 7)
		equal("its streams", param.Streams, dat.StreamCR)
	}},
	{"a public service point is queried", func(f *fixture) {
		events := f.events()
		point := f.listen(events, ia.ListenOptions{})
		param := must(point.Query())
		equal("its qualifier", param.Qualifier, point.Qualifier())
		equal("whether it names its EVD", param.EVD == events, true)
	}},
	{"a reserved service point is queried", func(f *fixture) {
		endpoint := f.endpoint(f.zone())
		param := must(f.listen(f.events(), ia.ListenOptions{Reserved: endpoint}).Query())
		equal("whether it names its endpoint", param.Reserved == endpoint, true)
		equal("the endpoint's state", endpoint.State(), dat.StateReserved)
	}},
	{"a connection request is queried", (*fixture).queryRequest},
	{"an endpoint is queried", func(f *fixture) {
		zone := f.zone()
		param := must(must(ep.New(zone, ep.Config{EVD: f.events(), MaxRecvs: 5})).Query())
		equal("its state", param.State, dat.StateUnconnected)
		equal("its most receives", param.MaxRecvs, 5)
		equal("whether it names its zone", param.Zone == zone, true)
	}},
	{"a zone is queried", func(f *fixture) {
		equal("whether it names its adapter", f.zone().Adapter() == f.IA, true)
	}},
	{"an LMR is queried", func(f *fixture) {
		zone := f.zone()
		memory := region(zone)
		equal("its description", must(memory.Query()), ia.LMRParam{Zone: zone, Privileges: dat.AllPrivileges, Remote: memory.Remote()})
	}},
	{"an RMR is queried, or refused as the attributes say", func(f *fixture) {
		zone := f.zone()
		for scope, supported := range map[dat.RMRScope]bool{dat.ScopeEP: f.Attr.ScopeEP, dat.ScopePZ: f.Attr.ScopePZ} {
			config := ia.RMRConfig{Scope: scope}
			if supported {
				equal("its description", must(must(zone.NewRMR(config)).Query()), ia.RMRParam{RMRConfig: config, Zone: zone})
			} else {
				refused(dat.ErrModelNotSupported, errorOf(zone.NewRMR(config)))
			}
		}
	}},
	{"an adapter refuses a bad parameter", func(f *fixture) {
		refused(dat.ErrInvalidParameter, errorOf(ia.Open(f.opener.Name, ia.Config{MaxInline: -2})))
	}},
	{"a closed adapter cannot be queried", func(f *fixture) {
		succeeds(f.Close())
		refused(dat.ErrInvalidHandle, errorOf(f.Query()))
	}},
	{"a CNO refuses another adapter's EVD", func(f *fixture) {
		other := must(f.opener.Open())
		defer other.Close()
		refused(dat.ErrInvalidHandle, f.events().SetCNO(must(evd.NewCNO(other.IA, evd.CNOConfig{}))))
	}},
	{"a closed CNO cannot be queried", func(f *fixture) {
		cno := must(evd.NewCNO(f.IA, evd.CNOConfig{}))
		succeeds(cno.Close())
		refused(dat.ErrInvalidHandle, errorOf(cno.Query()))
	}},
	{"an EVD refuses a bad parameter, and is unchanged", func(f *fixture) {
		events := f.events()
		before := must(events.Query())
		refused(dat.ErrInvalidParameter, events.Resize(-1))
		equal("its description", must(events.Query()), before)
	}},
	{"a closed EVD cannot be queried", func(f *fixture) {
		events := f.events()
		succeeds(events.Close())
		refused(dat.ErrInvalidHandle, errorOf(events.Query()))
	}},
	{"a service point refuses a bad parameter", func(f *fixture) {
		refused(dat.ErrInvalidParameter, errorOf(f.Listen(dat.AnyQualifier, f.events(), ia.ListenOptions{Backlog: -2})))
	}},
	{"a closed service point cannot be queried", func(f *fixture) {
		point := f.listen(f.events(), ia.ListenOptions{})
		succeeds(point.Close())
		refused(dat.ErrInvalidHandle, errorOf(point.Query()))
	}},
}

func (f *fixture) queryRequest() {
	const data = "queryinfo"
	events := f.events()
	point := f.listen(events, ia.ListenOptions{})
	succeeds(f.endpoint(f.zone()).Connect(f.Addr(), point.Qualifier(), ep.ConnectOptions{PrivateData: []byte(data)}))
	ctx, cancel := context.WithTimeout(f.ctx, f.Timeout)
	defer cancel()
	event := must(events.Wait(ctx))
	equal("the event", event.Number, dat.ConnectionRequest)
	param := must(event.CR.Query())
	equal("its private data", strings.TrimRight(string(param.PrivateData), "\x00"), data)
	equal("its local address", param.Local, point.Addr())
	succeeds(event.CR.Reject(nil))
}
