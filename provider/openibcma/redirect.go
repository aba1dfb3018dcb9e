package openibcma

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/internal/device"
)

// This file decides whether a redirect is followed. Its wire format is in reject.go.

func isRedirect(_ *conn, in *input) bool { return carriesRedirect(&in.Event) }

func checkRedirect(c *conn, in *input) *input {
	redirect, err := decodeRedirect(&in.Event)
	c.dial.redirect, c.dial.rejection = redirect, in
	if err == nil {
		err = c.dial.admit(c.dial.destination(c.remote))
	}
	if err != nil {
		return happened(redirectRefused, err)
	}
	return happened(redirectAllowed, nil)
}

func followRedirect(c *conn, in *input) *input {
	c.dial.hops++
	c.remote = c.dial.destination(c.remote)
	c.m.outcomes.redirects.Add(1)
	return dial(c, in)
}

// destination returns where the latest redirect leads.
func (d *dialState) destination(from netip.AddrPort) netip.AddrPort {
	addr := cmp.Or(d.redirect.Addr, from.Addr())
	if addr.IsLinkLocalUnicast() {
		addr = addr.WithZone(from.Addr().Zone()) // a zone means nothing to another host
	}
	return netip.AddrPortFrom(addr, cmp.Or(d.redirect.Qualifier.Port(), from.Port()))
}

// admit says why the policy does not let the latest redirect be followed, or returns nil.
func (d *dialState) admit(to netip.AddrPort) error {
	within, path := d.policy.Within, d.redirect.Path
	holdsAddr := func(network netip.Prefix) bool { return network.Contains(to.Addr().WithZone("")) }
	switch {
	case d.policy.MaxHops == 0:
		return fmt.Errorf("redirected to %v, and MaxRedirects allows none", to)
	case d.hops >= d.policy.MaxHops:
		return fmt.Errorf("redirected to %v after %d hops, the limit of MaxRedirects", to, d.hops)
	case to.Addr().IsMulticast():
		return fmt.Errorf("redirected to %v, which is not a host", to)
	case len(within) == 0:
		return nil
	case !slices.ContainsFunc(within, holdsAddr):
		return fmt.Errorf("redirected to %v, outside RedirectWithin", to)
	case path.GID != [16]byte{} || path.LID != 0:
		return errors.New("redirected to a GID or LID, which cannot be checked against RedirectWithin")
	}
	return nil
}

// path returns what the latest redirect, if any, changes in the route.
func (d *dialState) path() device.Path {
	if d.redirect == nil {
		return device.Path{}
	}
	return devicePath(d.redirect.Path)
}

func devicePath(p dat.Path) device.Path {
	if p == (dat.Path{}) {
		return device.Path{}
	}
	return device.Path{
		GID: p.GID, LID: p.LID, PKey: p.PKey,
		QP: cmp.Or(device.QPNum(p.QP), device.CMQueuePair), QKey: p.QKey,
		SL: p.SL, TrafficClass: p.TrafficClass, FlowLabel: p.FlowLabel,
	}
}
