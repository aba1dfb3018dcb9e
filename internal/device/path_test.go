package device

import (
	"errors"
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestPathFieldsAreHonouredOrNamed(t *testing.T) {
	dst := netip.MustParseAddr("192.0.2.2")
	for _, test := range []struct {
		via                  Path
		infiniBand, ethernet string
	}{
		{via: Path{}},
		{via: Path{QP: CMQueuePair, QKey: CMQKey, PKey: DefaultPKey, GID: dst.As16(), TrafficClass: 32}},
		{Path{QP: 7}, "RedirectQP", "RedirectQP"},
		{Path{QKey: 7}, "RedirectQ_Key", "RedirectQ_Key"},
		{Path{LID: 7}, "", "RedirectLID"},
		{Path{PKey: 0x8001}, "", "RedirectP_Key"},
		{Path{GID: dst.Next().As16()}, "", "RedirectGID"},
		{Path{SL: 1}, "", "RedirectSL"},
		{Path{FlowLabel: 1}, "", "RedirectFL"},
	} {
		for transport, field := range map[Transport]string{InfiniBand: test.infiniBand, RoCE: test.ethernet, IWARP: test.ethernet} {
			err := test.via.Check(transport, dst)
			if field == "" {
				assert.NoError(t, err, "%+v on %v", test.via, transport)
			} else if assert.ErrorIs(t, err, errors.ErrUnsupported, "%+v on %v", test.via, transport) {
				assert.ErrorContains(t, err, field)
			}
		}
	}
}
