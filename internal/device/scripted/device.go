// Package scripted is a device for tests, on which nothing happens until the test
// says so. It makes the events and the orders that no real device can be made to,
// and records every breach of the rules of package device.
//
// It blocks only on channels, so it runs on the virtual time of testing/synctest.
package scripted

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"sync"

	"github.com/udapl/udapl/internal/device"
)

// Call names a method that [Device.FailNext] can fail.
type Call string

// The calls.
const (
	CreateID     Call = "CreateID"
	CreateQP     Call = "CreateQP"
	Listen       Call = "Listen"
	ResolveAddr  Call = "ResolveAddr"
	ResolveRoute Call = "ResolveRoute"
	Connect      Call = "Connect"
	Accept       Call = "Accept"
	Reject       Call = "Reject"
	Disconnect   Call = "Disconnect"
	PostSend     Call = "PostSend"
	PostRecv     Call = "PostRecv"
	PostBind     Call = "PostBind"
	AllocWindow  Call = "AllocWindow"
	Poll         Call = "Poll"
)

// Addr is the device's address. Nothing is ever sent to it or from it.
var Addr = netip.MustParseAddr("192.0.2.1")

// Device is a [device.Device]. One lock guards it and all of its objects.
type Device struct {
	attr  device.Attr
	ready chan struct{}

	mu       sync.Mutex
	closed   bool
	events   []device.Event
	failures map[Call]error
	objects  []*object
	ids      []*ID
	srqs     []*srq
	windows  []*window
	qps      device.QPNum
	keys     device.Key
	metered  bool
	breaches []error
}

// New returns a device with InfiniBand's limits.
func New(transport device.Transport, caps device.Caps) *Device {
	const plenty = 1 << 16
	return &Device{
		ready:    make(chan struct{}, 1),
		failures: make(map[Call]error),
		attr: device.Attr{
			Name: "scripted", Transport: transport, Addr: Addr, Caps: caps,
			MaxQP: plenty, MaxQPDepth: plenty, MaxSGE: 4, MaxReadSGE: 4, MaxReadsIn: 16, MaxReadsOut: 16,
			MaxCQ: plenty, MaxPD: plenty, MaxMR: plenty, MaxWindow: plenty, MaxSRQ: plenty, MaxSRQDepth: plenty, MaxSRQSGE: 4,
			MaxMRSize: 1 << 40, MaxMessage: 1 << 31,
			MaxConnectData: 56, MaxAcceptData: 196, MaxRejectData: 148,
		},
	}
}

// object is the life of anything that must be destroyed once.
type object struct {
	dev   *Device
	kind  string
	freed bool
}

func (d *Device) track(o *object, kind string) {
	if d.closed {
		d.breach("a %s was made on a closed device", kind)
	}
	o.dev, o.kind = d, kind
	d.objects = append(d.objects, o)
}

func (d *Device) breach(format string, args ...any) {
	d.breaches = append(d.breaches, fmt.Errorf(format, args...))
}

// use runs f under the lock for a live object, unless call is due to fail.
func (o *object) use(call Call, f func()) error {
	d := o.dev
	d.mu.Lock()
	defer d.mu.Unlock()
	if o.freed {
		d.breach("%s on a destroyed %s", call, o.kind)
	}
	if err := d.due(call); err != nil {
		return err
	}
	f()
	return nil
}

func (o *object) free() error { return o.use("Destroy", func() { o.freed = true }) }

func (d *Device) due(call Call) error {
	err := d.failures[call]
	delete(d.failures, call)
	return err
}

// FailNext makes the next such call, on any object, return err.
func (d *Device) FailNext(call Call, err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.failures[call] = err
}

// Meter makes each later queue pair a [device.MeteredQP], whose count [QP.Deliver] moves.
func (d *Device) Meter() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.metered = true
}

// Raise queues an event, however untimely.
func (d *Device) Raise(event device.Event) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.raise(event)
}

func (d *Device) raise(event device.Event) {
	d.events = append(d.events, event)
	signal(d.ready)
}

func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// Breaches returns the rules broken so far. Once the device is closed, they include
// every object that was not destroyed.
func (d *Device) Breaches() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	breaches := slices.Clone(d.breaches)
	for _, o := range d.objects {
		if d.closed && !o.freed {
			breaches = append(breaches, fmt.Errorf("a %s was never destroyed", o.kind))
		}
	}
	return errors.Join(breaches...)
}

// Attr implements [device.Device].
func (d *Device) Attr() *device.Attr { return &d.attr }

// NextEvent implements [device.Device].
func (d *Device) NextEvent() (device.Event, error) {
	for {
		d.mu.Lock()
		if d.closed {
			d.mu.Unlock()
			return device.Event{}, device.ErrClosed
		}
		if len(d.events) > 0 {
			event := d.events[0]
			d.events = d.events[1:]
			d.mu.Unlock()
			return event, nil
		}
		d.mu.Unlock()
		<-d.ready
	}
}

// Close implements [device.Device].
func (d *Device) Close() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.closed {
		d.breach("the device was closed twice")
	}
	d.closed = true
	for _, event := range d.events {
		if event.Kind == device.ConnectRequest {
			event.ID.(*ID).freed = true
		}
	}
	signal(d.ready)
	return nil
}
