package ia_test

import (
	"math"
	"reflect"
	"syscall"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/ep"
	"github.com/udapl/udapl/evd"
	"github.com/udapl/udapl/ia"
	"github.com/udapl/udapl/internal/device"
	"github.com/udapl/udapl/internal/device/scripted"
)

// hardware is a stand-in for an adapter with every option. It records what it is asked
// for, and shows nothing about a real one.
type hardware struct {
	*scripted.Device
	vectors       []int
	registrations []registration
}

type registration struct {
	fd     int // 0 for a slice
	offset uint64
	length int
	access device.Access
}

const hardwareCaps = device.CapOnDemand | device.CapRelaxedOrdering | device.CapWindowType2

func (h *hardware) CreateCQ(config device.CQConfig) (device.CQ, error) {
	h.vectors = append(h.vectors, config.Vector)
	return h.Device.CreateCQ(config)
}

func (h *hardware) AllocPD() (device.PD, error) {
	pd, err := h.Device.AllocPD()
	return hardwarePD{pd, h}, err
}

type hardwarePD struct {
	device.PD
	dev *hardware
}

// hardwareMR has an address and a key of its own, and takes no window.
type hardwareMR struct {
	device.MR
	serial int
}

func (m hardwareMR) Addr() uint64     { return uint64(m.serial) << 32 }
func (m hardwareMR) LKey() device.Key { return device.Key(m.serial) }
func (hardwareMR) BindRefusal() error { return syscall.EACCES }

func (p hardwarePD) Register(buf []byte, access device.Access) (device.MR, error) {
	return p.RegisterDMABuf(0, 0, len(buf), access)
}

func (p hardwarePD) RegisterDMABuf(fd int, offset uint64, length int, access device.Access) (device.MR, error) {
	p.dev.registrations = append(p.dev.registrations, registration{fd, offset, length, access})
	mr, err := p.PD.Register(nil, access)
	return hardwareMR{mr, len(p.dev.registrations)}, err
}

func (hardwarePD) MaxSendDepth(sges int) int { return 1000 / sges }

func onHardware(t *testing.T, test func(t *testing.T, r *rig, h *hardware)) {
	synctest.Test(t, func(t *testing.T) {
		h := &hardware{Device: scripted.New(device.InfiniBand, hardwareCaps)}
		attr := h.Attr()
		attr.Vectors, attr.NUMANode, attr.HasNUMANode = 4, 0, true
		attr.Driver, attr.Library, attr.Habits = "stand-in", "65", []string{"one", "two"}
		r := &rig{t: t, dev: h.Device}
		var err error
		r.adapter, err = ia.OpenOn(h, ia.Config{})
		require.NoError(t, err)
		defer func() {
			require.NoError(t, r.adapter.Close())
			require.NoError(t, h.Breaches())
		}()
		r.zone, err = r.adapter.NewPZ()
		require.NoError(t, err)
		r.useEVD(evd.Config{})
		test(t, r, h)
	})
}

// useEVD gives the rig a new EVD, and a new endpoint on it.
func (r *rig) useEVD(config evd.Config) {
	var err error
	r.events, err = evd.New(r.adapter, config)
	require.NoError(r.t, err)
	r.ep, err = ep.New(r.zone, ep.Config{EVD: r.events})
	require.NoError(r.t, err)
}

func errOf[T any](_ T, err error) error { return err }

func TestAttributesDescribeTheHardware(t *testing.T) {
	onHardware(t, func(t *testing.T, r *rig, _ *hardware) {
		a := r.adapter.Attributes()
		assert.Equal(t, []any{"stand-in", "65", "one, two", 0, 4, true, true},
			[]any{a.Driver, a.Library, a.Habits, a.NUMANode, a.CompletionVectors, a.OnDemand, a.RelaxedOrdering})
		assert.True(t, reflect.TypeFor[ia.Param]().Comparable())
	})
	onRig(t, func(t *testing.T, r *rig) { assert.Equal(t, dat.None, r.adapter.Attributes().NUMANode) })
}

func TestOptionsThatTheDeviceLacksAreRefused(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		for cause, err := range map[string]error{
			"relaxed ordering":   errOf(r.zone.RegisterWith(make([]byte, 8), dat.LocalRead, ia.RegisterOptions{RelaxedOrdering: true})),
			"on-demand paging":   errOf(r.zone.RegisterWith(make([]byte, 8), dat.LocalRead, ia.RegisterOptions{OnDemand: true})),
			"dma-buf":            errOf(r.zone.RegisterDMABuf(3, 0, 8, dat.LocalRead, ia.RegisterOptions{})),
			"completion vectors": errOf(evd.New(r.adapter, evd.Config{CompletionVector: 1})),
		} {
			require.ErrorIs(t, err, dat.ErrModelNotSupported, cause)
			require.ErrorContains(t, err, cause)
		}
	})
}

func TestEVDsSpreadOverTheVectors(t *testing.T) {
	onHardware(t, func(t *testing.T, r *rig, h *hardware) {
		for _, vector := range []int{1, 4, 0, 0, 0, 0} {
			r.useEVD(evd.Config{}) // one that never connects takes no turn
			r.useEVD(evd.Config{CompletionVector: vector})
			connected(r)
			param, err := r.events.Query()
			require.NoError(t, err)
			assert.Equal(t, h.vectors[len(h.vectors)-1]+1, param.CompletionVector)
		}
		assert.Equal(t, []int{0, 3}, h.vectors[:2])
		assert.ElementsMatch(t, []int{0, 1, 2, 3}, h.vectors[2:])
		for _, vector := range []int{-1, 5} {
			require.ErrorIs(t, errOf(evd.New(r.adapter, evd.Config{CompletionVector: vector})), dat.ErrInvalidParameter)
		}
	})
}

func TestRegionOptionsReachTheDevice(t *testing.T) {
	onHardware(t, func(t *testing.T, r *rig, h *hardware) {
		for options, want := range map[ia.RegisterOptions]device.Access{
			{}:                      0,
			{RelaxedOrdering: true}: device.AccessRelaxedOrdering,
			{OnDemand: true}:        device.AccessOnDemand,
		} {
			region, err := r.zone.RegisterWith(make([]byte, 8), dat.LocalRead, options)
			require.NoError(t, err)
			assert.Equal(t, want|device.AccessBindWindow, h.registrations[len(h.registrations)-1].access)
			param, err := region.Query()
			require.NoError(t, err)
			assert.Equal(t, options, param.Options)
		}
	})
}

func TestDMABufHasNoBytesAndIsNeverInline(t *testing.T) {
	onHardware(t, func(t *testing.T, r *rig, h *hardware) {
		gpu, err := r.zone.RegisterDMABuf(7, 4096, 16, dat.LocalAccess, ia.RegisterOptions{RelaxedOrdering: true})
		require.NoError(t, err)
		access := device.AccessLocalWrite | device.AccessBindWindow | device.AccessRelaxedOrdering
		assert.Equal(t, []registration{{7, 4096, 16, access}}, h.registrations)
		assert.Nil(t, gpu.Bytes())
		assert.Equal(t, 16, gpu.All().Length)
		assert.Equal(t, 16, gpu.Remote().Length)

		host, err := r.zone.Register(make([]byte, 16), dat.LocalAccess)
		require.NoError(t, err)
		connected(r)
		send := func(segments ...dat.Segment) dat.Request { return dat.Request{Segments: segments} }
		require.NoError(t, r.ep.PostSend(1, 0, gpu.All()))
		require.NoError(t, errOf(r.ep.Post([]dat.Request{
			send(host.All()), send(gpu.All()), send(gpu.All()), send(host.All(), gpu.All()), send(host.All()),
		})))
		var inline []bool
		for _, wr := range r.qp().Sends() {
			inline = append(inline, wr.Flags&device.SendInline != 0)
		}
		assert.Equal(t, []bool{false, true, false, false, false, true}, inline)

		for _, bad := range []registration{{fd: -1, length: 1}, {fd: 7}, {fd: 7, length: -1}, {fd: 7, offset: math.MaxUint64, length: 1}} {
			err := errOf(r.zone.RegisterDMABuf(bad.fd, bad.offset, bad.length, dat.LocalRead, ia.RegisterOptions{}))
			require.ErrorIs(t, err, dat.ErrInvalidParameter, "%+v", bad)
		}
		require.ErrorIs(t, errOf(r.zone.RegisterDMABuf(7, 0, 1, dat.LocalRead, ia.RegisterOptions{OnDemand: true})), dat.ErrModelNotSupported)
	})
}

func TestBindToARegionThatTakesNoWindowPostsNothing(t *testing.T) {
	onHardware(t, func(t *testing.T, r *rig, _ *hardware) {
		region, err := r.zone.Register(make([]byte, 8), dat.LocalRead)
		require.NoError(t, err)
		rmr, err := r.zone.NewRMR(ia.RMRConfig{})
		require.NoError(t, err)
		connected(r)
		require.ErrorIs(t, errOf(r.ep.PostBind(1, 0, rmr, region.All(), dat.RemoteRead)), dat.ErrPrivilegesViolation)
		assert.Empty(t, r.qp().Sends())
		require.NoError(t, region.Close())
	})
}

func TestDepthThatTheDeviceCannotHoldIsRefusedAtOnce(t *testing.T) {
	onHardware(t, func(t *testing.T, r *rig, _ *hardware) {
		require.NoError(t, errOf(ep.New(r.zone, ep.Config{MaxRequests: 248, MaxRequestSegments: 4})))
		require.NoError(t, errOf(ep.New(r.zone, ep.Config{MaxRequests: 249, MaxRequestSegments: 1})))
		deep := ep.Config{MaxRequests: 249, MaxRequestSegments: 4}
		for _, err := range []error{errOf(ep.New(r.zone, deep)), r.ep.Modify(r.zone, deep)} {
			require.ErrorIs(t, err, dat.ErrInvalidParameter)
			require.ErrorContains(t, err, "248 requests of 4 segments")
		}
	})
}
