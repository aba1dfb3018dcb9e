package ia

import (
	"bytes"
	"fmt"
	"io"
	"time"

	"github.com/udapl/udapl/ep"
	"github.com/udapl/udapl/evd"
	"github.com/udapl/udapl/internal/daterr"
	"github.com/udapl/udapl/internal/handle"
)

// Dump writes a line for the adapter, and one for each of its open handles with its age,
// its state and the handles that it uses. It may be called at any time, as from a debug
// page or on a signal, and shows no key and no data. The text is for people, and may change.
func (a *IA) Dump(w io.Writer) error {
	const op = "ia.Dump"
	param, err := a.Query()
	if err != nil {
		return daterr.Closed(op)
	}
	now := time.Now()
	age := func(made time.Time) time.Duration { return now.Sub(made).Round(time.Millisecond) }
	var text bytes.Buffer
	fmt.Fprintf(&text, "adapter %q, %v old: device %q at %v, %d bytes registered\n",
		param.Name, age(a.opened), param.Device, param.Addr, param.Counters.RegisteredBytes)
	for _, listing := range a.inner.Tree.List() {
		state, err := stateOf(listing.Handle)
		if err != nil {
			continue // it has closed meanwhile
		}
		fmt.Fprintf(&text, "%v, %v old: %s", listing.Name, age(listing.Made), state)
		separator := "; uses "
		for _, used := range listing.Uses {
			fmt.Fprintf(&text, "%s%v", separator, used)
			separator = ", "
		}
		text.WriteByte('\n')
	}
	_, err = text.WriteTo(w)
	return daterr.Wrap(op, err)
}

// stateOf fails if h is closed.
func stateOf(h handle.Sealed) (string, error) {
	switch h := h.(type) {
	case *ServicePoint:
		p, err := h.Query()
		return fmt.Sprintf("listening on %v, backlog %d", h.Addr(), p.Backlog), err
	case *ep.EP:
		p, err := h.Query()
		return endpointState(&p), err
	case *ep.SRQ:
		p, err := h.Query()
		return fmt.Sprintf("%d of %d receives posted", p.PendingRecvs, p.MaxRecvs), err
	case *RMR:
		p, err := h.Query()
		if p.Segment.Length == 0 {
			return "unbound", err
		}
		return fmt.Sprintf("bound to %d bytes, %v", p.Segment.Length, p.Privileges), err
	case *LMR:
		p, err := h.Query()
		return fmt.Sprintf("%d bytes, %v", p.Remote.Length, p.Privileges), err
	case *evd.EVD:
		p, err := h.Query()
		waiter := "no waiter"
		if p.Waiting {
			waiter = "a waiter"
		}
		return fmt.Sprintf("%d of %d events queued, %s", p.Queued, p.Length, waiter), err
	case *evd.CNO:
		p, err := h.Query()
		return fmt.Sprintf("%d EVDs have events", p.Triggered), err
	}
	return "open", nil
}

func endpointState(p *ep.Param) string {
	state := p.State.String()
	if p.Remote.IsValid() {
		state += fmt.Sprintf(", %v to %v", p.Local, p.Remote)
	}
	state += fmt.Sprintf(", %d of %d requests pending", p.PendingRequests, p.MaxRequests)
	if p.SRQ == nil {
		state += fmt.Sprintf(", %d of %d receives posted", p.PendingRecvs, p.MaxRecvs)
	}
	state += fmt.Sprintf(", %d messages unclaimed", p.UnclaimedRecvs)
	if waits := p.Counters.ReceiveWaits.Value; waits > 0 {
		state += fmt.Sprintf(", %d waits for a receive", waits)
	}
	return state
}
