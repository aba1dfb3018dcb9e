// Package evd has DAT's event dispatchers and consumer notification objects.
//
// An [EVD] is one ordered queue of events, which may merge completions,
// connection events and connection requests from any number of endpoints and
// service points. Wait for them with [EVD.Wait], which parks in Go's netpoller,
// or poll with [EVD.Dequeue]. Neither allocates.
//
// A [CNO] says which of several EVDs has events, and has a channel for a select.
package evd

import (
	"sync"
	"time"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/internal/daterr"
	"github.com/udapl/udapl/internal/device"
	"github.com/udapl/udapl/internal/eventq"
	"github.com/udapl/udapl/internal/handle"
	"github.com/udapl/udapl/internal/iacore"
	"github.com/udapl/udapl/internal/spi"
)

const (
	defaultLength = 1024

	// MaxLength is the greatest length of an EVD, on every device.
	MaxLength = 1 << 24
)

// Config holds an EVD's settings.
type Config struct {
	// Length is how many events the application expects to leave queued; 1024 by
	// default. Memory is taken as it is needed. Beyond its length an EVD reports
	// [dat.AsyncEVDOverflow], but loses nothing.
	Length int
	// Streams are the kinds of event that it takes; all by default.
	Streams dat.Streams
	// CNO, if set, is triggered by its events.
	CNO *CNO
	// SolicitedOnly lets a parked waiter, or the CNO, sleep through successful
	// completions until a message comes that was sent with
	// [dat.CompletionSolicitedWait].
	SolicitedOnly bool
	// Spin is how long a wait polls before it parks. Polling answers sooner, and
	// keeps a core busy.
	Spin time.Duration
	// KeepThread lets a waiter, or a CNO's watcher, sleep on its thread as a C
	// program's does, and park only after 10 ms of silence. On Linux that answers
	// sooner when completions follow each other closely; elsewhere it does nothing.
	//
	// A sleeper counts against GOMAXPROCS, and the one that would take the last
	// processor parks at once. As with any blocking system call, a goroutine that
	// comes to it straight from a network read can delay the process's other network
	// I/O until it wakes. So use it for a goroutine that serves the EVD alone.
	KeepThread bool
	// CompletionVector is the adapter's interrupt that wakes a waiter, from 1 to
	// CompletionVectors in its attributes; verbs counts them from 0. By default EVDs take
	// them in turn, as each gets its first connection.
	CompletionVector int
}

type node = handle.Node

// EVD is an event dispatcher. As a [dat.Handle] it has a consumer context.
type EVD struct {
	node
	member        handle.Member
	adapter       *iacore.Adapter
	streams       dat.Streams
	solicitedOnly bool
	spin          time.Duration
	keepThread    bool
	signal        chan struct{} // wakes a waiter that is not parked on the CQ

	mu         sync.Mutex
	changed    sync.Cond // the waiter left the CQ or its wait, or the pump ended
	events     eventq.Queue
	software   *eventq.Origin
	length     int
	overflowed bool // and reported, until the queue is within its length again
	counters   Counters
	shrinker   *time.Timer
	shrinking  bool // the timer is running

	cq     device.CQ // nil until an endpoint needs it
	vector int       // as in Config
	cqLost bool      // polling it failed, which was reported
	polled *[pollBatch]device.Completion
	routes routes

	waiter     waiter
	unwaitable bool

	cno       *CNO
	disabled  bool
	turn      turn   // guarded by the CNO's lock
	announced uint64 // see spi.CDispatcher.Announce
	demand    int    // see spi.Dispatcher.Demand
	pumping   bool

	watched  []spi.Watched
	watchdog *time.Timer
}

// New makes an EVD on adapter.
func New(adapter dat.IA, config Config) (*EVD, error) {
	const op = "evd.New"
	inner, ok := handle.Inner[*iacore.Adapter](adapter)
	if !ok {
		return nil, daterr.Refuse(op, dat.ErrInvalidHandle, "the adapter is nil")
	}
	length, err := daterr.Count(op, "Length", config.Length, defaultLength, MaxLength)
	switch {
	case err != nil:
		return nil, err
	case config.Streams&^dat.AllStreams != 0:
		return nil, daterr.Refuse(op, dat.ErrInvalidParameter, "unknown streams %v", config.Streams&^dat.AllStreams)
	case config.Spin < 0:
		return nil, daterr.Refuse(op, dat.ErrInvalidParameter, "Spin is negative")
	case config.CompletionVector > 0 && inner.Attr.Vectors == 0:
		return nil, daterr.Refuse(op, dat.ErrModelNotSupported, "device %s has no completion vectors; leave CompletionVector at 0", inner.Attr.Name)
	case config.CompletionVector < 0 || config.CompletionVector > inner.Attr.Vectors:
		return nil, daterr.Refuse(op, dat.ErrInvalidParameter, "CompletionVector is %d, but device %s has %d; use 0 for the default",
			config.CompletionVector, inner.Attr.Name, inner.Attr.Vectors)
	case config.Streams == 0:
		config.Streams = dat.AllStreams
	}
	uses, err := config.CNO.members(op, inner)
	if err != nil {
		return nil, err
	}
	e := &EVD{
		adapter:       inner,
		streams:       config.Streams,
		solicitedOnly: config.SolicitedOnly,
		spin:          config.Spin,
		keepThread:    config.KeepThread,
		vector:        config.CompletionVector,
		signal:        make(chan struct{}, 1),
		length:        length,
		cno:           config.CNO,
	}
	e.changed.L = &e.mu
	e.software = &e.events.Owner(nil).Origin
	handle.SetInner(e, (*dispatcher)(e))
	if err := inner.Tree.Join(e, &e.member, handle.EVD, func() error { return nil }, e.destroy, uses...); err != nil {
		return nil, daterr.Wrap(op, err)
	}
	return e, nil
}

// Close frees the EVD and discards its events; a waiter gets [dat.ErrAbort]. It
// fails with [dat.ErrInvalidState] while an endpoint or a service point uses the
// EVD, and for the adapter's asynchronous one.
func (e *EVD) Close() error {
	const op = "evd.Close"
	if !e.member.Closed() && e.adapter.Async == (*dispatcher)(e) {
		return daterr.Refuse(op, dat.ErrInvalidState, "the asynchronous EVD closes only with its adapter")
	}
	return daterr.Wrap(op, e.member.Close())
}

func (e *EVD) destroy() error {
	e.mu.Lock()
	e.events.Discard()
	e.setTriggered(false)
	e.wakeWaiter()
	e.steerPump()
	for e.waiter.present || e.pumping {
		e.changed.Wait()
	}
	e.waiter.forgetContext()
	for _, timer := range []*time.Timer{e.watchdog, e.shrinker} {
		if timer != nil {
			timer.Stop()
		}
	}
	cq := e.cq
	e.cq, e.cno, e.watched = nil, nil, nil
	e.mu.Unlock()

	if async := e.adapter.Async; async != nil {
		async.Purge(e)
	}
	if cq == nil {
		return nil
	}
	return cq.Destroy()
}

// Param describes an EVD.
type Param struct {
	// Config holds the settings in force, with no default left as zero.
	Config
	// Queued is the number of events that are ready.
	Queued int
	// Enabled and Waitable are as [EVD.SetEnabled] and [EVD.SetWaitable] left them.
	Enabled, Waitable bool
	// Waiting reports whether a goroutine is in a wait.
	Waiting  bool
	Counters Counters
}

// Counters count what an EVD has done since it was made.
type Counters struct {
	Waits         uint64
	Parks         uint64 // times that a waiter went to sleep
	Dequeues      uint64
	EmptyDequeues uint64
	Events        uint64 // queued, of every stream
	Peak          int    // the most that were queued at once
	Overflows     uint64 // times that it grew beyond its length
}

// Query describes the EVD.
func (e *EVD) Query() (param Param, err error) {
	err = e.modify("evd.Query", func() error {
		e.drain()
		param = Param{
			Config: Config{
				Length: e.length, Streams: e.streams, CNO: e.cno, SolicitedOnly: e.solicitedOnly,
				Spin: e.spin, KeepThread: e.keepThread, CompletionVector: e.vector,
			},
			Queued:   e.events.Len(),
			Enabled:  !e.disabled,
			Waitable: !e.unwaitable,
			Waiting:  e.waiter.present,
			Counters: e.counters,
		}
		param.Counters.Events, param.Counters.Peak = e.events.Added(), e.events.Peak()
		return nil
	})
	return param, err
}

// Resize changes the EVD's length, on every device. It fails with
// [dat.ErrInvalidState], and changes nothing, if more events are queued or
// awaited than would fit.
func (e *EVD) Resize(length int) error {
	const op = "evd.Resize"
	if length < 1 || length > MaxLength {
		return daterr.Refuse(op, dat.ErrInvalidParameter, "length is %d; use 1 to %d", length, MaxLength)
	}
	return e.modify(op, func() error {
		e.drain()
		if need := max(e.events.Len(), e.waiter.threshold); need > length {
			return daterr.Refuse(op, dat.ErrInvalidState, "%d events are queued or awaited, more than the new length of %d", need, length)
		}
		e.length = length
		return nil
	})
}

// PostSoftware queues a [dat.SoftwareEvent] with cookie. It returns
// [dat.ErrQueueFull] if the EVD holds its length of events.
func (e *EVD) PostSoftware(cookie dat.Cookie) error {
	const op = "evd.PostSoftware"
	return e.modify(op, func() error {
		if e.streams&dat.StreamSoftware == 0 {
			return daterr.Refuse(op, dat.ErrInvalidParameter, "the EVD must be made with %v", dat.StreamSoftware)
		}
		e.drain()
		if e.events.Len() >= e.length {
			return dat.ErrQueueFull
		}
		e.events.Add(e.software, eventq.Plain, true).Work = eventq.Work{Cookie: cookie}
		return nil
	})
}

// SetWaitable with false ends the current wait, and refuses later ones, with
// [dat.ErrInvalidState]. Events are still queued, and can be dequeued.
func (e *EVD) SetWaitable(waitable bool) error {
	return e.modify("evd.SetWaitable", func() error {
		e.unwaitable = !waitable
		if e.unwaitable && e.waiter.present {
			e.waiter.evicted = true
			e.wakeWaiter()
		}
		return nil
	})
}

// SetEnabled says whether the EVD triggers its CNO, as a new one does.
func (e *EVD) SetEnabled(enabled bool) error {
	return e.modify("evd.SetEnabled", func() error {
		e.disabled = !enabled
		return nil
	})
}

// SetCNO attaches the EVD to cno, or to none if that is nil.
func (e *EVD) SetCNO(cno *CNO) error {
	const op = "evd.SetCNO"
	uses, err := cno.members(op, e.adapter)
	if err != nil {
		return err
	}
	return e.modify(op, func() error {
		// Leave the old CNO's list first: it can be closed as soon as it is let go.
		e.setTriggered(false)
		if err := e.member.Use(uses...); err != nil {
			return daterr.Wrap(op, err)
		}
		e.cno = cno
		e.steerPump()
		return nil
	})
}

// modify runs change under the lock of an open EVD.
func (e *EVD) modify(op string, change func() error) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.member.Closed() {
		return daterr.Closed(op)
	}
	defer e.settle()
	return change()
}
