package ia

import (
	"errors"
	"math"
	"net/netip"
	"syscall"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/ep"
	"github.com/udapl/udapl/evd"
	"github.com/udapl/udapl/internal/daterr"
	"github.com/udapl/udapl/internal/handle"
	"github.com/udapl/udapl/internal/reservation"
	"github.com/udapl/udapl/internal/spi"
)

const opListen = "ia.Listen"

// ListenOptions hold a service point's settings. The zero value makes DAT's public
// service point, where the application brings an endpoint to each request.
type ListenOptions struct {
	// Backlog is how many requests may be unanswered; the EVD's length by default.
	// Beyond it, a peer gets [dat.NonPeerRejected].
	Backlog int
	// Reserved makes a reserved service point, which takes one request only, for this
	// unconnected endpoint.
	Reserved *ep.EP
	// Template has an endpoint made for each request. It is the application's once it
	// has accepted, and is closed if the request ends otherwise.
	Template *Template
	// Path, unless it is zero, is the CM queue pair to listen on, with its Q_Key and
	// P_Key; no other field may be set. Only a request that was redirected along the same
	// path arrives there. An adapter whose CM is Linux's, or that speaks iWARP, refuses
	// any but the usual values with [dat.ErrModelNotSupported].
	Path dat.Path
}

// Template holds the arguments with which a service point calls [ep.New]. Its
// handles must stay open, or requests are refused.
type Template struct {
	Zone   *PZ
	Config ep.Config
}

// ServicePoint listens for connection requests, and is a [dat.Handle] with a
// consumer context.
type ServicePoint struct {
	node
	member   handle.Member
	adapter  *IA
	addr     netip.Addr
	evd      *evd.EVD
	requests spi.Dispatcher
	options  ListenOptions
	reserved *reservation.Reservation
	// These are set before Listen returns, which a request can precede.
	listener  spi.Listener
	qualifier dat.Qualifier
}

// Listen makes a service point on qualifier, or on a free one for
// [dat.AnyQualifier]. It does not block. Each request gives events a
// [dat.ConnectionRequest], which the application must answer.
func (a *IA) Listen(qualifier dat.Qualifier, events *evd.EVD, options ListenOptions) (*ServicePoint, error) {
	requests, err := a.inner.EVD(opListen, "service point's", events, dat.StreamCR)
	if err != nil {
		return nil, err
	}
	if options.Backlog, err = daterr.Count(opListen, "Backlog", options.Backlog, requests.Length(), math.MaxInt32); err != nil {
		return nil, err
	}
	if options.Template != nil {
		if options.Template, err = a.checkTemplate(options); err != nil {
			return nil, err
		}
	}
	s := &ServicePoint{adapter: a, addr: a.Addr(), evd: events, requests: requests, options: options, qualifier: qualifier}
	if err := a.inner.Tree.Join(s, &s.member, handle.ServicePoint, s.listen, s.destroy, requests.Member()); err != nil {
		return nil, daterr.Wrap(opListen, err)
	}
	return s, nil
}

// checkTemplate tries the template once, so that a bad one fails here and not in
// silence at each request. It returns a copy.
func (a *IA) checkTemplate(options ListenOptions) (*Template, error) {
	template := *options.Template
	switch {
	case options.Reserved != nil:
		return nil, daterr.Refuse(opListen, dat.ErrInvalidParameter, "Reserved and Template are both set; choose one")
	case template.Zone == nil || template.Zone.adapter != a:
		return nil, daterr.Refuse(opListen, dat.ErrInvalidHandle, "the template's zone is nil or belongs to another adapter")
	}
	trial, err := ep.New(template.Zone, template.Config)
	if err != nil {
		return nil, err
	}
	return &template, trial.Close()
}

func (s *ServicePoint) listen() (err error) {
	if s.options.Reserved != nil {
		if s.reserved, err = s.reserve(s.options.Reserved, dat.StateReserved); err != nil {
			return err
		}
	}
	s.listener, err = s.adapter.inner.CM.Listen(s.qualifier.Port(), s.options.Path, s.options.Backlog, (*listenOwner)(s))
	if err != nil {
		s.reserved.End()
		if errors.Is(err, syscall.EACCES) || errors.Is(err, syscall.EADDRNOTAVAIL) {
			return daterr.Refuse(opListen, dat.ErrQualifierUnavailable, "%w", err)
		}
		return err
	}
	if s.qualifier == dat.AnyQualifier {
		s.qualifier = dat.Qualifier(s.listener.Port())
	}
	return nil
}

func (s *ServicePoint) reserve(endpoint *ep.EP, state dat.EPState) (*reservation.Reservation, error) {
	inner, ok := handle.Inner[reservation.Endpoint](endpoint)
	if !ok {
		return nil, daterr.Refuse(opListen, dat.ErrInvalidHandle, "the endpoint was not made by ep.New")
	}
	return inner.Reserve(opListen, &s.adapter.inner, state)
}

// Close stops listening. Unanswered requests are rejected, their queued events are
// removed, and none comes later. Accepted connections go on.
func (s *ServicePoint) Close() error { return daterr.Wrap("ia.ServicePoint.Close", s.member.Close()) }

func (s *ServicePoint) destroy() error {
	if s.adapter.inner.KeepPending {
		s.listener.Stop()
		if s.reserved.State() == dat.StateReserved { // otherwise a request has it
			s.reserved.End()
		}
		s.requests.Disown(s)
		return nil
	}
	s.listener.Close()
	s.reserved.End()
	s.requests.Purge(s)
	return nil
}

// Qualifier returns the qualifier that the service point listens on.
func (s *ServicePoint) Qualifier() dat.Qualifier { return s.qualifier }

// Addr returns the adapter's address, and the port of the qualifier.
func (s *ServicePoint) Addr() netip.AddrPort {
	return netip.AddrPortFrom(s.addr, s.qualifier.Port())
}

// ServicePointParam describes a service point.
type ServicePointParam struct {
	// ListenOptions holds the settings in force, with no default left as zero.
	ListenOptions
	Qualifier dat.Qualifier
	EVD       *evd.EVD
}

// Query describes the service point.
func (s *ServicePoint) Query() (ServicePointParam, error) {
	if s.member.Closed() {
		return ServicePointParam{}, daterr.Closed("ia.ServicePoint.Query")
	}
	param := ServicePointParam{ListenOptions: s.options, Qualifier: s.qualifier, EVD: s.evd}
	if template := s.options.Template; template != nil {
		param.Template = new(*template)
	}
	return param, nil
}
