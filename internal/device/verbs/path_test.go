//go:build linux && cgo

package verbs

import (
	"errors"
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/udapl/udapl/internal/device"
)

func TestPathFieldsAreHonouredOrNamed(t *testing.T) {
	dst := netip.MustParseAddr("192.0.2.2")
	for _, test := range []struct {
		via                     device.Path
		infiniBand, roce, iwarp string
	}{
		{via: device.Path{}},
		{via: device.Path{QP: device.CMQueuePair, QKey: device.CMQKey, GID: dst.As16()}},
		{device.Path{QP: 7}, "RedirectQP", "RedirectQP", "RedirectQP"},
		{device.Path{QKey: 7}, "RedirectQ_Key", "RedirectQ_Key", "RedirectQ_Key"},
		{device.Path{LID: 7}, "", "RedirectLID", "RedirectLID"},
		{device.Path{PKey: 0x8001}, "", "RedirectP_Key", "RedirectP_Key"},
		{device.Path{PKey: defaultPKey}, "", "", "RedirectP_Key"},
		{device.Path{GID: dst.Next().As16()}, "", "RedirectGID", "RedirectGID"},
		{device.Path{SL: 1}, "", "RedirectSL", "RedirectSL"},
		{device.Path{FlowLabel: 1}, "", "RedirectFL", "RedirectFL"},
		{device.Path{TrafficClass: 32}, "", "", "RedirectTC"},
	} {
		refused := map[device.Transport]string{device.InfiniBand: test.infiniBand, device.RoCE: test.roce, device.IWARP: test.iwarp}
		for transport, field := range refused {
			err := checkPath(test.via, transport, dst)
			if field == "" {
				assert.NoError(t, err, "%+v on %v", test.via, transport)
			} else if assert.ErrorIs(t, err, errors.ErrUnsupported, "%+v on %v", test.via, transport) {
				assert.ErrorContains(t, err, field)
			}
		}
	}
}

func TestLoopbackIsRefused(t *testing.T) {
	for _, addr := range []string{"127.0.0.1", "::1", "::ffff:127.0.0.1"} {
		_, err := Open(Config{Addr: netip.MustParseAddr(addr)})
		assert.ErrorContains(t, err, "is a loopback address: RDMA needs")
	}
}
