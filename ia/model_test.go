package ia_test

import (
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/ep"
	"github.com/udapl/udapl/evd"
	"github.com/udapl/udapl/ia"
	"github.com/udapl/udapl/internal/device"
	"github.com/udapl/udapl/internal/device/scripted"
)

var (
	schedules = flag.Uint64("schedules", 2000, "how many schedules TestModel runs")
	firstSeed = flag.Uint64("seed", 1, "the seed of its first schedule")
)

// TestModel drives random interleavings of API calls, completions and CM events
// (timely, duplicated, late and lost) on virtual time, and checks the rules of the
// life cycle after every step. Each step runs to quiescence, so a seed replays.
//
// The steps are in model_steps_test.go, the rules in model_rules_test.go, and both for
// RMRs in model_rmr_test.go.
func TestModel(t *testing.T) {
	seen := make(map[dat.EventNumber]int)
	for seed := *firstSeed; seed < *firstSeed+*schedules && !t.Failed(); seed++ {
		synctest.Test(t, func(t *testing.T) { runSchedule(t, seed, seen) })
	}
	if *schedules >= 1000 && !t.Failed() {
		for number := dat.Established; number <= dat.Unreachable; number++ {
			require.Positive(t, seen[number], "no schedule led to %v", number)
		}
		require.Positive(t, seen[dat.RMRBindCompletion], "no schedule bound an RMR")
		t.Logf("%d schedules: %v", *schedules, seen)
	}
}

// world is one schedule's adapter, and what the model expects of it.
type world struct {
	t      *testing.T
	seed   uint64
	rand   *rand.Rand
	trace  []string
	errors logBuffer // what the adapter logged
	seen   map[dat.EventNumber]int

	dev      *scripted.Device
	timewait bool // the device has one
	adapter  *ia.IA
	zone     *ia.PZ
	memory   *ia.LMR
	srq      *ep.SRQ
	shared   map[dat.Cookie]bool // posted to srq, and not yet returned
	// In some schedules both are one EVD, which shows the order between the streams.
	control, data *evd.EVD
	cookies       dat.Cookie
	raised        []device.Event // for duplicates
	removed       bool
	fellSilent    bool

	endpoints []*endpoint
	listeners []*listener
	requests  []request
	rmrs      []*rmr
}

type endpoint struct {
	*ep.EP
	closed bool
	recvs  []dat.Cookie
	sends  []send
	now    *attempt // nil while unconnected
	past   []*attempt
}

type send struct {
	cookie     dat.Cookie
	suppressed bool
	rmr        *rmr // of a bind
}

type attempt struct {
	id          *scripted.ID // of the latest hop; nil if none could be made
	passive     bool
	established bool
	graceful    bool
	// disturbed means that something other than a graceful disconnect may end it.
	disturbed bool
	final     dat.EventNumber
	endedAt   time.Time
	exited    bool          // TIMEWAIT_EXIT came after the final event
	waited    chan struct{} // closed when WaitTimewait returns
}

type listener struct {
	*ia.ServicePoint
	id     *scripted.ID
	closed bool
}

type request struct {
	dat.CR
	id       *scripted.ID
	endpoint *endpoint // if it is tied to one
}

func runSchedule(t *testing.T, seed uint64, seen map[dat.EventNumber]int) {
	w := &world{t: t, seed: seed, rand: rand.New(rand.NewPCG(seed, 0)), seen: seen, shared: make(map[dat.Cookie]bool)}
	finished := false
	defer func() {
		if !finished {
			// Not t.Log, which a panic inside the bubble would lose.
			fmt.Printf("%s\nseed %d failed; replay with -run TestModel -seed %[2]d -schedules 1\n", strings.Join(w.trace, "\n"), seed)
		}
	}()
	w.open()
	defer w.adapter.Close()
	for range 20 + w.rand.IntN(80) {
		w.step()
		w.observe()
	}
	if w.chance(2) {
		w.log("fall silent")
		w.fellSilent = true
		time.Sleep(10 * time.Minute)
		w.observe()
		w.checkSettled()
	} else if len(w.listeners) > 0 {
		w.log("queue a request, and do not wait")
		pick(w, w.listeners).id.Request(peer, nil)
	}
	w.log("close the adapter")
	w.ok(w.adapter.Close())
	synctest.Wait()
	w.checkReleased()
	finished = true
}

func (w *world) open() {
	const windows = device.CapWindowType1 | device.CapWindowType2
	kind := pick(w, []model{iWARP, infiniBand})
	w.dev = scripted.New(kind.transport, kind.caps|windows)
	w.timewait = kind.caps.Has(device.CapTimewait)
	var err error
	w.adapter, err = ia.OpenOn(w.dev, ia.Config{Logger: slog.New(slog.NewTextHandler(&w.errors, &slog.HandlerOptions{Level: slog.LevelError}))})
	w.ok(err)
	w.zone, err = w.adapter.NewPZ()
	w.ok(err)
	w.memory, err = w.zone.Register(make([]byte, 8), dat.LocalAccess)
	w.ok(err)
	w.srq, err = ep.NewSRQ(w.zone, ep.SRQConfig{})
	w.ok(err)
	w.control, err = evd.New(w.adapter, evd.Config{})
	w.ok(err)
	if w.data = w.control; w.chance(3) {
		w.data, err = evd.New(w.adapter, evd.Config{})
		w.ok(err)
	}
	w.newEndpoint()
	w.newRMR()
}

func (w *world) log(format string, args ...any) {
	w.trace = append(w.trace, fmt.Sprintf(format, args...))
}

func (w *world) chance(oneIn int) bool { return w.rand.IntN(oneIn) == 0 }

func pick[T any](w *world, from []T) T { return from[w.rand.IntN(len(from))] }

// must fails the schedule. It spares the hot loop testify's cost until then.
func (w *world) must(holds bool, rule string) {
	if !holds {
		require.FailNow(w.t, rule)
	}
}

// ok fails the schedule unless err is nil or has one of the codes. It reports
// whether err is nil.
func (w *world) ok(err error, allowed ...dat.Return) bool {
	for _, code := range allowed {
		if errors.Is(err, code) {
			return false
		}
	}
	if err != nil {
		require.NoError(w.t, err)
	}
	return true
}
