package ia_test

import (
	"errors"
	"fmt"
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/ep"
	"github.com/udapl/udapl/ia"
	"github.com/udapl/udapl/internal/device"
	"github.com/udapl/udapl/internal/device/scripted"
)

var gid = [16]byte{0xfe, 0x80, 15: 9}

// classPortInfo lays the record out by hand, from InfiniBand's table.
func classPortInfo(qp byte) []byte {
	info := make([]byte, 72)
	info[0], info[1] = 1, 2
	copy(info[8:], gid[:])
	copy(info[24:], []byte{0x20, 0x31, 0x23, 0x45, 0x01, 0x02, 0x80, 0x03, 0, 0, 0, qp, 0x80, 0x01, 0, 0})
	return info
}

func carried(info []byte, to netip.AddrPort) device.Event {
	addr := to.Addr().As16()
	data := append(append([]byte("uDR\x01"), info...), addr[:]...)
	return device.Event{Kind: device.Rejected, Reason: device.RejectConsumer, PrivateData: append(data, byte(to.Port()>>8), byte(to.Port()))}
}

// byCM gives a rejection the CM's own reason for a redirect, and its information.
func byCM(info []byte, event device.Event) device.Event {
	event.Reason, event.RejectInfo = device.RejectPortCMRedirect, info
	return event
}

var elsewhere = netip.MustParseAddrPort("192.0.2.3:4660")

func TestRedirectIsFollowed(t *testing.T) {
	path := func(qp device.QPNum) device.Path {
		return device.Path{GID: gid, LID: 0x102, PKey: 0x8003, QP: qp, QKey: device.CMQKey, TrafficClass: 0x20, SL: 3, FlowLabel: 0x12345}
	}
	for name, c := range map[string]struct {
		event device.Event
		path  device.Path
		to    netip.AddrPort
	}{
		"reason 24":          {device.Event{Kind: device.Rejected, Reason: 24, RejectInfo: classPortInfo(5)}, path(5), peer},
		"reason 24, no QP":   {device.Event{Kind: device.Rejected, Reason: 24, RejectInfo: classPortInfo(0)}, path(1), peer},
		"reason 25":          {device.Event{Kind: device.Rejected, Reason: 25, RejectInfo: gid[:]}, device.Path{GID: gid, QP: 1}, peer},
		"reason 24, both":    {byCM(classPortInfo(5), carried(classPortInfo(9), elsewhere)), path(5), elsewhere},
		"reason 24, record":  {byCM(nil, carried(classPortInfo(5), elsewhere)), path(5), elsewhere},
		"carried, with path": {carried(classPortInfo(5), elsewhere), path(5), elsewhere},
		"carried":            {carried(make([]byte, 72), elsewhere), device.Path{}, elsewhere},
	} {
		t.Run(name, func(t *testing.T) {
			onRig(t, func(t *testing.T, r *rig) {
				require.NoError(t, r.ep.PostRecv(1, r.memory))
				r.connect(ep.ConnectOptions{PrivateData: []byte("mine")})
				r.resolve()
				first := r.id()
				r.qp().CompleteRecv(device.StatusFlushed) // as a rejection does on soft iWARP
				r.raise(c.event)
				r.resolve()
				r.quiet()

				retried := r.id().Record()
				assert.True(t, first.Record().Destroyed)
				assert.NotSame(t, first.Record().QP, retried.QP)
				assert.Equal(t, c.path, retried.Path)
				assert.Equal(t, c.to, retried.Remote)
				assert.Equal(t, []byte("mine"), retried.Param.PrivateData)

				r.raise(device.Event{Kind: device.Established})
				r.next(dat.Established)
				param, err := r.ep.Query()
				require.NoError(t, err)
				assert.Equal(t, c.to, param.Remote)
				require.True(t, r.qp().CompleteRecv(device.StatusSuccess), "the early receive moves to the new queue pair")
				assert.Equal(t, dat.StatusSuccess, r.next(dat.DTOCompletion).Status)
			})
		})
	}
}

func TestRedirectWireFormat(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		_, request := r.request(ia.ListenOptions{})
		path := dat.Path{GID: gid, LID: 0x102, PKey: 0x8003, QP: 5, QKey: device.CMQKey, TrafficClass: 0x20, SL: 3, FlowLabel: 0x12345}
		require.ErrorIs(t, request.Redirect(dat.Redirect{}), dat.ErrInvalidParameter)
		require.ErrorIs(t, request.Redirect(dat.Redirect{Path: dat.Path{SL: 16}}), dat.ErrInvalidParameter)
		require.NoError(t, request.Redirect(dat.Redirect{Addr: elsewhere.Addr(), Qualifier: 0x1234, Path: path}))
		assert.Equal(t, carried(classPortInfo(5), elsewhere).PrivateData, r.id().Record().RejectData)
		assert.Equal(t, classPortInfo(5), r.id().Record().RejectInfo)

		_, request = r.request(ia.ListenOptions{})
		require.NoError(t, request.Redirect(dat.Redirect{Qualifier: 9}))
		assert.Nil(t, r.id().Record().RejectInfo, "with no path it is a plain rejection")
	})
}

func TestListenerServesAnotherCMQueuePair(t *testing.T) {
	for path, want := range map[dat.Path]device.Path{
		{}:                                  {},
		{QP: 1, QKey: device.CMQKey}:        {},
		{QP: 5, QKey: 0x1234, PKey: 0x8003}: {QP: 5, QKey: 0x1234, PKey: 0x8003},
		{PKey: 0x8003}:                      {QP: 1, PKey: 0x8003},
	} {
		onRig(t, func(t *testing.T, r *rig) {
			listener, _ := r.request(ia.ListenOptions{Path: path})
			assert.Equal(t, want, listener.Record().Path)
		})
	}
	onRig(t, func(t *testing.T, r *rig) {
		for _, path := range []dat.Path{{QP: 1 << 24}, {QP: 5, LID: 1}, {GID: gid}} {
			_, err := r.adapter.Listen(7, r.events, ia.ListenOptions{Path: path})
			require.ErrorIs(t, err, dat.ErrInvalidParameter)
		}
	})
}

func TestRedirectKeepsTheDeadline(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		r.connect(ep.ConnectOptions{Timeout: 3 * time.Second})
		r.resolve()
		time.Sleep(2 * time.Second)
		r.raise(carried(make([]byte, 72), elsewhere))
		time.Sleep(time.Second)
		assert.Equal(t, elsewhere, r.failure(dat.TimedOut).Remote)
	})
}

func TestRedirectThatIsNotFollowed(t *testing.T) {
	plain := carried(make([]byte, 72), elsewhere)
	within := func(prefix string) ep.ConnectOptions {
		return ep.ConnectOptions{RedirectWithin: []netip.Prefix{netip.MustParsePrefix(prefix)}}
	}
	for text, c := range map[string]struct {
		options ep.ConnectOptions
		event   device.Event
		hops    int
	}{
		"allows none":            {ep.ConnectOptions{MaxRedirects: dat.None}, plain, 0},
		"after 4 hops":           {ep.ConnectOptions{}, plain, 4},
		"outside RedirectWithin": {within("192.0.2.2/32"), plain, 0},
		"cannot be checked":      {within("192.0.2.0/24"), carried(classPortInfo(0), elsewhere), 0},
		"does not pass up":       {ep.ConnectOptions{}, device.Event{Kind: device.Rejected, Reason: 24}, 0},
		"newer format":           {ep.ConnectOptions{}, device.Event{Kind: device.Rejected, PrivateData: []byte("uDR\x02")}, 0},
		"4 bytes of 94":          {ep.ConnectOptions{}, device.Event{Kind: device.Rejected, PrivateData: []byte("uDR\x01")}, 0},
	} {
		t.Run(text, func(t *testing.T) {
			onRig(t, func(t *testing.T, r *rig) {
				r.connect(c.options)
				for range c.hops + 1 {
					r.quiet()
					r.resolve()
					r.raise(c.event)
				}
				assert.ErrorContains(t, r.failure(dat.NonPeerRejected), text)
			})
		})
	}
}

func TestRedirectFieldThatTheDeviceCannotHonour(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		connecting(r)
		r.raise(carried(classPortInfo(5), elsewhere))
		r.dev.FailNext(scripted.ResolveRoute, fmt.Errorf("RedirectQP 5: %w", errors.ErrUnsupported))
		r.raise(device.Event{Kind: device.AddrResolved})
		cause := r.failure(dat.NonPeerRejected)
		require.ErrorContains(t, cause, "RedirectQP 5")
		assert.EqualValues(t, 5, cause.Redirect.Path.QP)
	})
}

func TestApplicationDataCannotPassForARedirect(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		connecting(r)
		forged := carried(make([]byte, 72), elsewhere).PrivateData
		r.raise(device.Event{Kind: device.Rejected, PrivateData: append([]byte(applicationWord), forged...)})
		assert.Equal(t, forged, r.next(dat.PeerRejected).PrivateData)
	})
}
