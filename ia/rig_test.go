package ia_test

import (
	"log/slog"
	"net/netip"
	"strings"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/ep"
	"github.com/udapl/udapl/evd"
	"github.com/udapl/udapl/ia"
	"github.com/udapl/udapl/internal/device"
	"github.com/udapl/udapl/internal/device/scripted"
	"github.com/udapl/udapl/provider/openibcma"
)

// peer is an address on the scripted device, which has no network.
var peer = netip.MustParseAddrPort("192.0.2.2:7")

// The words before reject data, written out because they are a wire format.
const (
	applicationWord = "\x02\x00\x02\x00"
	backlogWord     = "uDB\x01"
)

// rig is one endpoint on a scripted InfiniBand device, on virtual time.
type rig struct {
	t       *testing.T
	dev     *scripted.Device
	adapter *ia.IA
	zone    *ia.PZ
	memory  dat.Segment
	events  *evd.EVD
	ep      *ep.EP
	log     logBuffer // all that the adapter logged
}

// logBuffer is a log that can be read while it is written.
type logBuffer struct {
	mu   sync.Mutex
	text strings.Builder
}

func (b *logBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

func (b *logBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.String()
}

func onRig(t *testing.T, test func(t *testing.T, r *rig)) {
	onRigWith(t, infiniBand, openibcma.Config{}, test)
}

// model is a kind of device, since one must be made inside its test's bubble.
type model struct {
	transport device.Transport
	caps      device.Caps
}

var (
	infiniBand = model{device.InfiniBand, device.CapTimewait | device.CapSilentFaults | device.CapLateAnswer}
	iWARP      = model{device.IWARP, 0}
)

func onRigWith(t *testing.T, m model, config openibcma.Config, test func(t *testing.T, r *rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{t: t, dev: scripted.New(m.transport, m.caps)}
		var err error
		logger := slog.New(slog.NewJSONHandler(&r.log, &slog.HandlerOptions{Level: slog.LevelDebug}))
		r.adapter, err = ia.OpenOn(r.dev, ia.Config{Provider: openibcma.New(config), Logger: logger})
		require.NoError(t, err)
		defer func() {
			require.NoError(t, r.adapter.Close())
			require.NoError(t, r.dev.Breaches())
			require.NotContains(t, r.log.String(), "impossible")
		}()
		r.zone, err = r.adapter.NewPZ()
		require.NoError(t, err)
		region, err := r.zone.Register(make([]byte, 8), dat.LocalAccess)
		require.NoError(t, err)
		r.memory = region.All()
		r.events, err = evd.New(r.adapter, evd.Config{})
		require.NoError(t, err)
		r.ep, err = ep.New(r.zone, ep.Config{EVD: r.events})
		require.NoError(t, err)
		test(t, r)
	})
}

// another gives the rig a new endpoint, and leaves the former one as it is.
func (r *rig) another() {
	var err error
	r.ep, err = ep.New(r.zone, ep.Config{EVD: r.events})
	require.NoError(r.t, err)
}

// id returns the newest identifier.
func (r *rig) id() *scripted.ID {
	ids := r.dev.IDs()
	return ids[len(ids)-1]
}

func (r *rig) qp() *scripted.QP { return r.id().Record().QP }

// raise gives the newest identifier an event, and lets it take effect.
func (r *rig) raise(event device.Event) {
	if event.Kind == device.QPError {
		event.QP = r.qp()
		r.dev.Raise(event)
	} else {
		r.id().Raise(event)
	}
	synctest.Wait()
}

func (r *rig) connect(options ep.ConnectOptions) {
	require.NoError(r.t, r.ep.Connect(peer.Addr(), dat.Qualifier(peer.Port()), options))
}

func (r *rig) resolve() {
	r.raise(device.Event{Kind: device.AddrResolved})
	r.raise(device.Event{Kind: device.RouteResolved})
}

func (r *rig) establish(options ep.ConnectOptions) {
	r.connect(options)
	r.resolve()
	r.raise(device.Event{Kind: device.Established, ReadsOut: 16})
	r.next(dat.Established)
}

// request makes a service point, and returns its first request.
func (r *rig) request(options ia.ListenOptions) (listener *scripted.ID, request dat.CR) {
	_, err := r.adapter.Listen(dat.AnyQualifier, r.events, options)
	require.NoError(r.t, err)
	listener = r.id()
	listener.Request(peer, nil)
	return listener, r.next(dat.ConnectionRequest).CR
}

// next returns the next event, which must be there without any time passing.
func (r *rig) next(want dat.EventNumber) dat.Event {
	r.t.Helper()
	synctest.Wait()
	event, err := r.events.Dequeue()
	require.NoError(r.t, err, "expected %v", want)
	require.Equal(r.t, want, event.Number, "with error %v", event.Err)
	return event
}

func (r *rig) failure(want dat.EventNumber) *openibcma.Cause {
	r.t.Helper()
	var cause *openibcma.Cause
	require.ErrorAs(r.t, r.next(want).Err, &cause)
	require.Equal(r.t, want, cause.Number)
	return cause
}

func (r *rig) quiet() {
	r.t.Helper()
	synctest.Wait()
	event, err := r.events.Dequeue()
	require.ErrorIs(r.t, err, dat.ErrQueueEmpty, "got %v: %v", event.Number, event.Err)
}
