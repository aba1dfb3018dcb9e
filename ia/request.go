package ia

import (
	"slices"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/ep"
	"github.com/udapl/udapl/internal/daterr"
	"github.com/udapl/udapl/internal/handle"
	"github.com/udapl/udapl/internal/reservation"
	"github.com/udapl/udapl/internal/spi"
)

// listenOwner is the side of a service point that the provider calls.
type listenOwner ServicePoint

func (owner *listenOwner) Requested(pending spi.Request, param dat.CRParam) (func(), error) {
	s := (*ServicePoint)(owner)
	endpoint, reserved, err := s.endpointForRequest()
	if err != nil {
		return nil, err
	}
	if endpoint != nil {
		param.EP = endpoint
	}
	r := &request{ticket: reservation.Ticket{Adapter: &s.adapter.inner, Request: pending, Reservation: reserved}, param: param}
	handle.SetInner(r, &r.ticket)
	s.adapter.counters.requests.Add(1)
	s.requests.Post(dat.Event{Number: dat.ConnectionRequest, CR: r, EP: param.EP, Source: s, PrivateData: slices.Clone(param.PrivateData)})
	return func() {
		s.adapter.counters.refused.Add(1)
		reserved.End()
		if s.options.Template != nil {
			_ = endpoint.Close() // it fails only if the adapter is closing it too
		}
	}, nil
}

// endpointForRequest returns the endpoint that a new request is tied to, if any.
func (s *ServicePoint) endpointForRequest() (*ep.EP, *reservation.Reservation, error) {
	switch {
	case s.reserved != nil && s.reserved.Take():
		return s.options.Reserved, s.reserved, nil
	case s.reserved != nil:
		return nil, nil, daterr.Refuse(opListen, dat.ErrInvalidState, "the reserved service point has had its one request")
	case s.options.Template == nil:
		return nil, nil, nil
	}
	// Nobody else knows this endpoint, so its lock cannot be out of order.
	endpoint, err := ep.New(s.options.Template.Zone, s.options.Template.Config)
	if err != nil {
		return nil, nil, err
	}
	reserved, err := s.reserve(endpoint, dat.StateTentativePending)
	return endpoint, reserved, err
}

func (owner *listenOwner) Failed(cause error) {
	s := (*ServicePoint)(owner)
	s.reserved.End()
	s.requests.Purge(s)
	s.requests.Post(dat.Event{Number: dat.AsyncIACatastrophic, Source: s, Err: cause})
}

// request is a [dat.CR].
type request struct {
	node
	ticket reservation.Ticket
	param  dat.CRParam
}

func (r *request) Query() (dat.CRParam, error) {
	if !r.ticket.Request.Pending() {
		return dat.CRParam{}, daterr.Wrap("CR.Query", daterr.ErrAnswered)
	}
	param := r.param
	param.PrivateData = slices.Clone(param.PrivateData)
	return param, nil
}

func (r *request) Reject(privateData []byte) error {
	const op = "CR.Reject"
	if err := daterr.CheckPrivateData(op, privateData, r.ticket.Adapter.CM.MaxRejectData()); err != nil {
		return err
	}
	return daterr.Wrap(op, r.ticket.Request.Reject(privateData))
}

func (r *request) Redirect(to dat.Redirect) error {
	const op = "CR.Redirect"
	if to.Addr.IsValid() {
		if err := daterr.CheckDestination(op, to.Addr.Unmap()); err != nil {
			return err
		}
	}
	return daterr.Wrap(op, r.ticket.Request.Redirect(to))
}

func (r *request) Handoff(to dat.Qualifier) error {
	return daterr.Wrap("CR.Handoff", r.ticket.Request.Handoff(to.Port()))
}
