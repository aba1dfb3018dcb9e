// Package workq holds the work that has been posted and has not completed: an endpoint's
// [Requests] and [Receives], and the receives of a [Shared] queue. It checks each post,
// hands it to the device, and turns completions into events. It knows nothing of an
// endpoint's states, and its errors leave the call's name to [daterr.Wrap].
package workq

import (
	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/internal/daterr"
	"github.com/udapl/udapl/internal/device"
	"github.com/udapl/udapl/internal/eventq"
	"github.com/udapl/udapl/internal/handle"
	"github.com/udapl/udapl/internal/iacore"
	"github.com/udapl/udapl/internal/memreg"
	"github.com/udapl/udapl/internal/spi"
)

// Config is an endpoint's checked settings.
type Config struct {
	Zone               *memreg.Zone
	Requests, Receives QueueConfig
	Shared             *Shared // if set, it supplies the receives
}

// QueueConfig is the settings of one queue.
type QueueConfig struct {
	// EVD has the CQ that the queue completes on. A queue pair needs two, so a queue
	// with no EVD of its own has Borrowed another, and takes no posts.
	EVD      spi.Dispatcher
	Borrowed bool

	Depth, MaxSegments int
}

// Pair is an endpoint's two queues. Their posts may come from any goroutine, and the
// zero Pair refuses them as closed. Everything else needs the endpoint's lock.
type Pair struct {
	Requests Requests
	Receives Receives

	endpoint dat.EP
	member   *handle.Member
	adapter  *iacore.Adapter
	failures iacore.Failures
	counts   device.Counts // of its former queue pairs
}

// Init prepares the queues of a new endpoint.
func (p *Pair) Init(endpoint dat.EP, member *handle.Member, config Config) {
	p.endpoint, p.member, p.adapter = endpoint, member, config.Zone.Adapter
	p.Requests.pair, p.Receives.pair = p, p
	p.configure(config)
}

// Reconfigure replaces the settings of queues that have no link, if the posted receives
// would still be valid and commit then succeeds.
func (p *Pair) Reconfigure(config Config, commit func() error) error {
	p.Requests.mu.Lock()
	defer p.Requests.mu.Unlock()
	p.Receives.mu.Lock()
	defer p.Receives.mu.Unlock()
	if !p.Receives.fit(config) {
		return daterr.Refuse(daterr.Caller, dat.ErrInvalidState,
			"the posted receives need the present zone, a receive EVD, no SRQ, and room for themselves")
	}
	if err := commit(); err != nil {
		return err
	}
	p.configure(config)
	return nil
}

func (p *Pair) configure(config Config) {
	p.Requests.configure(config)
	p.Receives.configure(config)
}

// Refuse fails every later post with reason, until Reset.
func (p *Pair) Refuse(reason error) {
	p.Requests.refuse(reason)
	p.Receives.refuse(reason)
}

// Reset takes receives again, for another connection.
func (p *Pair) Reset() {
	p.Requests.refuse(errNotConnected)
	p.Receives.refuse(p.Receives.unusable())
}

// Purge removes the endpoint's events from an EVD. The queues have no link.
func (p *Pair) Purge(d spi.Dispatcher) {
	d.Update(func(events *eventq.Queue) {
		events.Remove(p.endpoint, func(srq dat.Handle) bool {
			shared, _ := handle.Inner[*Shared](srq)
			return shared.takeBack(d)
		})
	})
}

// Stats is the state of a Pair, and what it has done.
type Stats struct {
	Requests, Receives Level
	// Posted is by operation, with the receives under [dat.OpRecv].
	Posted                      [lastRequestOp + 1]Tally
	Received, ReceivedImmediate Tally
	// Unclaimed counts the messages that wait in the EVD.
	Unclaimed int
	Failures  dat.Failures
	Device    device.Counts
}

// Level is how full a queue is and has been.
type Level struct {
	Pending, Peak int
	Full          uint64 // posts that found too little room
}

// admit returns how many of want operations fit in the room that is left of depth, and
// fails if that is not all.
func (l *Level) admit(want, room, depth int) (n int, err error) {
	n = min(want, room)
	l.Peak = max(l.Peak, depth-room+n)
	if n < want {
		l.Full++
		err = dat.ErrInsufficientResources
	}
	return n, err
}

// Tally is a number of operations and their total size.
type Tally struct{ Ops, Bytes uint64 }

func (t *Tally) add(bytes uint32) {
	t.Ops++
	t.Bytes += uint64(bytes)
}

// Stats retires what has arrived, and describes the queues.
func (p *Pair) Stats() Stats {
	stats := Stats{Device: p.deviceCounts()}
	p.Requests.describe(&stats)
	p.Receives.describe(&stats)
	stats.Failures = p.failures.Load()
	return stats
}

// deviceCounts adds the present queue pair's counts to those of the former ones.
func (p *Pair) deviceCounts() device.Counts {
	link := p.Requests.link
	if link == nil {
		return p.counts
	}
	add := func(a, b device.Count) device.Count {
		return device.Count{Value: a.Value + b.Value, Present: a.Present || b.Present}
	}
	latest := device.CountsOf(link.QP)
	return device.Counts{
		ReceiveWaits:    add(p.counts.ReceiveWaits, latest.ReceiveWaits),
		Retransmissions: add(p.counts.Retransmissions, latest.Retransmissions),
	}
}
