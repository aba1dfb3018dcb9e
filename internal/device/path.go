package device

import (
	"errors"
	"fmt"
	"net/netip"
)

// Path overrides parts of an InfiniBand route, as a redirect asks. A zero field
// keeps what resolution finds.
type Path struct {
	GID  [16]byte
	LID  uint16
	PKey uint16
	// QP is where the peer's CM listens. It is 0 in the zero Path only; CMQueuePair
	// is the usual one.
	QP   QPNum
	QKey uint32
	// SL, TrafficClass and FlowLabel are the redirected path's service class.
	SL           uint8
	TrafficClass uint8
	FlowLabel    uint32
}

// Where a CM listens unless it redirects.
const (
	CMQueuePair QPNum  = 1
	CMQKey      uint32 = 0x80010000
	DefaultPKey uint16 = 0xffff
)

// Check names the first field of p that cannot be honoured on the way to dst, in an
// error that wraps [errors.ErrUnsupported]. It is for the ResolveRoute of every device
// whose IDs are not [RedirectingID]s. A traffic class serves as the type of service.
func (p Path) Check(transport Transport, dst netip.Addr) error {
	refuse := func(field string, value any, reason string) error {
		return fmt.Errorf("cannot use %s %v: %s: %w", field, value, reason, errors.ErrUnsupported)
	}
	const notInfiniBand = "only InfiniBand can set it"
	switch {
	case p.QP != 0 && p.QP != CMQueuePair:
		return refuse("RedirectQP", p.QP, "this device's CM cannot choose a queue pair")
	case p.QKey != 0 && p.QKey != CMQKey:
		return refuse("RedirectQ_Key", fmt.Sprintf("%#x", p.QKey), "this device's CM cannot choose a Q_Key")
	case transport == InfiniBand:
		return nil
	case p.LID != 0:
		return refuse("RedirectLID", p.LID, notInfiniBand)
	case p.PKey != 0 && p.PKey != DefaultPKey:
		return refuse("RedirectP_Key", fmt.Sprintf("%#x", p.PKey), notInfiniBand)
	case p.GID != [16]byte{} && p.GID != dst.As16():
		return refuse("RedirectGID", netip.AddrFrom16(p.GID), "on Ethernet it must be the destination, "+dst.String())
	case p.SL != 0:
		return refuse("RedirectSL", p.SL, notInfiniBand)
	case p.FlowLabel != 0:
		return refuse("RedirectFL", p.FlowLabel, notInfiniBand)
	}
	return nil
}
