package openibcma

// phase is where a connection stands. Each is a bit, so that a row of the table can name
// several. docs/connections.md draws the moves between them.
type phase uint32

const (
	idle phase = 1 << iota // just made

	resolvingAddr
	addrPaused // between two tries at the address
	resolvingRoute
	routePaused // between two tries at the route
	connecting  // the request is out
	backingOff  // between a stale request and the next

	pending   // a request waits for the application's answer
	abandoned // likewise, but its sender has gone
	accepting // the reply is out
	notified  // likewise, and the CM has been told that data has come

	connected
	stopped       // work was flushed, and no event has said why
	draining      // posted requests go before the disconnect request
	crossing      // posted requests go before the answer to the peer's request
	disconnecting // the peer's answer comes before the queue pair stops

	timewait // the final event has been reported
	released // nothing is left

	anyPhase = released<<1 - 1
)

// The groups of phases.
const (
	dialing    = resolvingAddr | addrPaused | resolvingRoute | routePaused | connecting | backingOff
	unanswered = pending | abandoned
	accepted   = accepting | notified
	attempting = dialing | accepted
	delivering = draining | crossing
	live       = connected | stopped | delivering | disconnecting
	over       = timewait | released
)

// same is the next phase of a row that makes no move.
const same phase = 0

func (p phase) is(group phase) bool { return p&group != 0 }

// String names a single phase.
func (p phase) String() string { return phaseNames[p] }

var phaseNames = map[phase]string{
	idle:           "idle",
	resolvingAddr:  "resolvingAddr",
	addrPaused:     "addrPaused",
	resolvingRoute: "resolvingRoute",
	routePaused:    "routePaused",
	connecting:     "connecting",
	backingOff:     "backingOff",
	pending:        "pending",
	abandoned:      "abandoned",
	accepting:      "accepting",
	notified:       "notified",
	connected:      "connected",
	stopped:        "stopped",
	draining:       "draining",
	crossing:       "crossing",
	disconnecting:  "disconnecting",
	timewait:       "timewait",
	released:       "released",
}
