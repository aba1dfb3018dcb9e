package openibcma

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"syscall"
	"time"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/internal/device"
	"github.com/udapl/udapl/internal/spi"
)

// busyPause spaces the retries of a query that fails at once, which would
// otherwise all be spent in the same busy moment.
const busyPause = 250 * time.Millisecond

const maxClashes = 8

// dialing is the active side's progress towards a request.
type dialing struct {
	policy  spi.RedirectPolicy
	hops    int
	clashes int  // local ports that were taken
	retries int  // of the present step
	paused  bool // between tries, when no answer is due

	// The latest redirect, and the rejection that brought it.
	redirect  *dat.Redirect
	rejection *device.Event
}

func (m *manager) NewConn(owner spi.Owner) spi.Conn {
	c := m.newConn(resolvingAddr, owner.Mutex())
	c.owner = owner
	return c
}

func (c *conn) Connect(to netip.AddrPort, terms spi.Terms, redirects spi.RedirectPolicy) {
	c.dial.policy = redirects
	c.start(terms)
	c.dialTo(to)
}

// dialTo starts the first hop or a later one. Neither an identifier nor a queue
// pair can be used for a second request.
func (c *conn) dialTo(to netip.AddrPort) {
	c.dropID()
	c.phase, c.remote, c.early, c.dial.retries = resolvingAddr, to, nil, 0
	if err := c.m.gone(); err != nil {
		c.step(happened(device.DeviceRemoval, err))
		return
	}
	qp, err := c.owner.NewQP()
	var id device.ID
	if err == nil {
		id, err = c.m.dev.CreateID()
	}
	if err != nil {
		c.step(happened(device.CallFailed, err))
		return
	}
	c.m.route(c, id, qp)
	c.resolve()
}

// resolve makes one try at the present step. A call that fails means what the
// step's error event would: the kernel reports "no route" by the call alone.
func (c *conn) resolve() {
	c.dial.paused = false
	config := &c.m.config
	if c.phase == resolvingAddr {
		if err := c.id.ResolveAddr(c.remote, config.AddrTimeout); err != nil {
			c.step(happened(device.AddrError, err))
		}
		return
	}
	switch err := c.id.ResolveRoute(devicePath(c.dial.redirect), c.terms.TOS, config.RouteTimeout); {
	case errors.Is(err, errors.ErrUnsupported) && c.dial.redirect != nil:
		c.step(happened(redirectRefused, fmt.Errorf("the redirect cannot be followed: %w", err)))
	case err != nil:
		c.step(happened(device.RouteError, err))
	}
}

// stepDial reports whether in only moved the attempt along. If not, it is the
// event map's to judge.
func (c *conn) stepDial(in *input) bool {
	switch {
	case c.phase == connecting && in.Kind == device.Rejected:
		return c.follow(in)
	case c.phase == connecting && in.Kind == device.CallFailed && errors.Is(in.Err, syscall.EADDRINUSE) && c.dial.clashes < maxClashes:
		// Soft iWARP picks its port without asking TCP. Another identifier gets another.
		c.dial.clashes++
		c.dialTo(c.remote)
	case !slices.Contains([]device.EventKind{device.AddrResolved, device.AddrError, device.RouteResolved, device.RouteError}, in.Kind):
		return false
	case c.dial.paused:
	case c.phase == resolvingAddr && in.Kind == device.AddrResolved:
		c.phase, c.dial.retries, c.local = resolvingRoute, 0, c.id.LocalAddr()
		c.resolve()
	case c.phase == resolvingAddr && in.Kind == device.AddrError:
		return c.retry(in, c.m.config.AddrRetries)
	case c.phase == resolvingRoute && in.Kind == device.RouteResolved:
		c.phase = connecting
		if err := c.id.Connect(c.qp, c.terms.ConnParam); err != nil {
			c.step(happened(device.CallFailed, err))
		}
	case c.phase == resolvingRoute && in.Kind == device.RouteError:
		return c.retry(in, c.m.config.RouteRetries)
	}
	return true // or it answered a step that is over
}

func (c *conn) retry(in *input, limit int) bool {
	if c.dial.retries >= limit || !timedOut(in) && !busy(in) {
		return false
	}
	c.dial.retries++
	c.m.log.Debug("resolving again", "event", in.Kind, "error", in.Err, "remote", c.remote)
	if in.ID != nil && timedOut(in) {
		c.resolve()
	} else {
		c.dial.paused = true
		c.tick.set(c, busyPause, c.resolve)
	}
	return true
}

// follow acts on a rejection that is a redirect, from whichever source.
func (c *conn) follow(in *input) bool {
	redirect, err := decodeRedirect(&in.Event)
	if redirect == nil && err == nil {
		return false
	}
	c.dial.redirect, c.dial.rejection = redirect, &in.Event
	var to netip.AddrPort
	if err == nil {
		to, err = c.dial.admit(c.remote)
	}
	if err != nil {
		c.step(happened(redirectRefused, err))
		return true
	}
	c.dial.hops++
	c.m.log.Debug("following a redirect", "from", c.remote, "to", to)
	c.dialTo(to)
	return true
}

// admit returns where the latest redirect leads, if the policy lets it be followed.
func (d *dialing) admit(from netip.AddrPort) (netip.AddrPort, error) {
	addr := cmp.Or(d.redirect.Addr, from.Addr())
	if addr.IsLinkLocalUnicast() {
		addr = addr.WithZone(from.Addr().Zone()) // a zone means nothing to another host
	}
	to := netip.AddrPortFrom(addr, cmp.Or(d.redirect.Qualifier.Port(), from.Port()))
	within, path := d.policy.Within, d.redirect.Path
	switch {
	case d.policy.MaxHops == 0:
		return to, fmt.Errorf("redirected to %v, and MaxRedirects allows none", to)
	case d.hops >= d.policy.MaxHops:
		return to, fmt.Errorf("redirected to %v after %d hops, the limit of MaxRedirects", to, d.hops)
	case addr.IsMulticast():
		return to, fmt.Errorf("redirected to %v, which is not a host", to)
	case len(within) == 0:
	case !slices.ContainsFunc(within, func(p netip.Prefix) bool { return p.Contains(addr.WithZone("")) }):
		return to, fmt.Errorf("redirected to %v, outside RedirectWithin", to)
	case path.GID != [16]byte{} || path.LID != 0:
		return to, errors.New("redirected to a GID or LID, which cannot be checked against RedirectWithin")
	}
	return to, nil
}

func devicePath(redirect *dat.Redirect) device.Path {
	if redirect == nil || redirect.Path == (dat.Path{}) {
		return device.Path{}
	}
	p := redirect.Path
	return device.Path{
		GID: p.GID, LID: p.LID, PKey: p.PKey,
		QP: cmp.Or(device.QPNum(p.QP), device.CMQueuePair), QKey: p.QKey,
		SL: p.SL, TrafficClass: p.TrafficClass, FlowLabel: p.FlowLabel,
	}
}
