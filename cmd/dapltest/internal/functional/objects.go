package functional

import (
	"context"
	"time"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/ep"
	"github.com/udapl/udapl/ia"
)

var adapterChecks = []check{
	{"an adapter opens and closes", func(f *fixture) { succeeds(f.CloseGraceful()) }},
	{"an unknown name is refused", func(*fixture) {
		refused(dat.ErrProviderNotFound, errorOf(ia.Open("no-such-adapter", ia.Config{})))
	}},
	{"a closed adapter cannot be closed again", func(f *fixture) {
		succeeds(f.Close())
		refused(dat.ErrInvalidHandle, f.Close())
	}},
	{"only an abrupt close ends an adapter that has an endpoint", func(f *fixture) {
		endpoint := f.endpoint(f.zone())
		refused(dat.ErrInvalidState, f.CloseGraceful())
		succeeds(errorOf(endpoint.Query()))
		succeeds(f.Close())
		refused(dat.ErrInvalidHandle, errorOf(endpoint.Query()))
	}},
}

var endpointChecks = []check{
	{"an endpoint with no EVD is made and freed", func(f *fixture) {
		endpoint := must(ep.New(f.zone(), ep.Config{}))
		equal("its state", endpoint.State(), dat.StateUnconnected)
		succeeds(endpoint.Close())
		equal("the count of endpoints", f.census().EPs, ia.Census{Made: 1})
	}},
	{"no endpoint is made in a closed zone", func(f *fixture) {
		zone := f.zone()
		succeeds(zone.Close())
		refused(dat.ErrInvalidHandle, errorOf(ep.New(zone, ep.Config{})))
	}},
	{"an endpoint is freed with a receive posted", func(f *fixture) {
		zone := f.zone()
		endpoint, memory := f.endpoint(zone), region(zone)
		succeeds(endpoint.PostRecv(0, memory.All()))
		succeeds(endpoint.Close())
		succeeds(memory.Close())
		succeeds(zone.Close())
	}},
}

var zoneChecks = []check{
	{"a zone is made and freed", func(f *fixture) {
		succeeds(f.zone().Close())
		succeeds(f.CloseGraceful())
	}},
	{"a zone outlasts its endpoint", func(f *fixture) {
		zone := f.zone()
		endpoint := f.endpoint(zone)
		refused(dat.ErrInvalidState, zone.Close())
		succeeds(endpoint.Close())
		succeeds(zone.Close())
	}},
	{"a zone outlasts its memory", func(f *fixture) {
		zone := f.zone()
		memory := region(zone)
		refused(dat.ErrInvalidState, zone.Close())
		succeeds(memory.Close())
		succeeds(zone.Close())
	}},
}

var memoryChecks = []check{
	{"memory is registered", func(f *fixture) {
		equal("its remote length", region(f.zone()).Remote().Length, 4096)
	}},
	{"memory is deregistered, and registered again", func(f *fixture) {
		zone := f.zone()
		memory := region(zone)
		succeeds(memory.Close())
		succeeds(errorOf(zone.Register(memory.Bytes(), dat.AllPrivileges)))
		equal("the count of regions", f.census().LMRs, ia.Census{Made: 2, Open: 1})
	}},
	{"an empty region is refused", func(f *fixture) {
		refused(dat.ErrInvalidParameter, errorOf(f.zone().Register(nil, dat.AllPrivileges)))
	}},
	{"no memory is registered in a closed zone", func(f *fixture) {
		zone := f.zone()
		succeeds(zone.Close())
		refused(dat.ErrInvalidHandle, errorOf(zone.Register(make([]byte, 1), dat.AllPrivileges)))
	}},
	{"a closed region cannot be closed again", func(f *fixture) {
		memory := region(f.zone())
		succeeds(memory.Close())
		refused(dat.ErrInvalidHandle, memory.Close())
	}},
}

var waitChecks = []check{
	{"a wait for a request ends at its time limit", func(f *fixture) { f.waitInVain(100 * time.Millisecond) }},
	{"a wait with no time does not block", func(f *fixture) { f.waitInVain(0) }},
}

func (f *fixture) waitInVain(limit time.Duration) {
	events := f.events()
	f.listen(events, ia.ListenOptions{})
	// A wait that ignores its limit ends in another error.
	defer time.AfterFunc(limit+f.Timeout, func() { _ = events.SetWaitable(false) }).Stop()
	start := time.Now()
	ctx, cancel := context.WithTimeout(f.ctx, limit)
	defer cancel()
	refused(dat.ErrTimeoutExpired, errorOf(events.Wait(ctx)))
	equal("whether it waited long enough", time.Since(start) >= limit, true)
}
