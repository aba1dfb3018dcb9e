// Package registry turns an adapter's name into a device and an address. It
// reads dat.conf afresh on every call, and keeps no state. The kinds of device
// are the rows of the table in kinds.go.
package registry

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"

	"github.com/udapl/udapl/internal/device"
	"github.com/udapl/udapl/internal/device/verbs"
	"github.com/udapl/udapl/internal/textfile"
)

const (
	nameSoft = "soft"
	nameAuto = "auto"
)

// ErrUnknown means that nothing has the name.
var ErrUnknown = errors.New("no such adapter")

// errNoMatch sends a search on to the next place where a name may be.
var errNoMatch = errors.New("no match")

// Target is what a name stands for.
type Target struct {
	// Name is the name to report: for "auto", the one that was chosen.
	Name string
	// Device is the kernel's name for the device, or the embedded kind's.
	Device string
	// Addr is the local address. It is invalid for a device that uses them all.
	Addr netip.Addr

	kind kind
}

// Embedded reports whether the device runs in the process.
func (t Target) Embedded() bool {
	_, is := t.kind.(embedded)
	return is
}

// Open opens the device of a target that [Resolve] returned with no error.
func (t Target) Open(settings Settings) (device.Device, error) { return t.kind.open(t.Addr, settings) }

// Resolve finds the adapter called name. It tries "auto" and the reserved names,
// then dat.conf, then each kind of device. Only "auto" falls back to another name.
//
// An error that does not wrap [ErrUnknown] says why a known adapter is unusable.
func Resolve(name string) (Target, error) { return thisHost.search().resolve(plain(name)) }

// search is the state of one call. It asks the host each costly question once.
type search struct {
	*host
	conf  func() conf
	ports func() ([]verbs.Port, error)
	// chain holds the names that have led to the one being resolved.
	chain []string
}

func (h *host) search() *search {
	return &search{host: h, conf: sync.OnceValue(h.load), ports: sync.OnceValues(h.listPorts)}
}

func isReserved(name string) bool {
	return name == nameAuto || slices.ContainsFunc(kinds, func(k kind) bool { return k.reserves(name) })
}

func (s *search) resolve(name string) (Target, error) {
	if name == nameAuto {
		return s.auto()
	}
	for _, k := range kinds {
		if k.reserves(name) {
			return k.match(s, name)
		}
	}
	if name == "" || len(name) > maxName {
		return Target{}, fmt.Errorf("%w: a name has 1 to %d bytes, and %q picks one for you", ErrUnknown, maxName, nameAuto)
	}

	c := s.conf()
	if outOfDescriptors(c.err) {
		return Target{}, c.err
	}
	if e, found := c.find(name); found {
		target, err := s.entryTarget(e)
		return target, unusable(fmt.Sprintf("%q (%s:%d)", name, c.file, e.line), err)
	}

	target, err := s.matchKind(name)
	matched := !errors.Is(err, errNoMatch)
	// A mistake in an entry must not open an embedded device of the same name instead.
	problem, malformed := c.findProblem(name)
	switch {
	case malformed && (!matched || target.Embedded()):
		return Target{}, unusable(strconv.Quote(name), problem)
	case !matched:
		return Target{}, s.unknown(name)
	}
	return target, err
}

func (s *search) matchKind(name string) (Target, error) {
	for _, k := range kinds {
		target, err := k.match(s, name)
		if !errors.Is(err, errNoMatch) {
			return target, err
		}
	}
	return Target{}, errNoMatch
}

// auto finds hardware, or else "soft". It prefers a dat.conf name, which a C
// program can open too.
func (s *search) auto() (Target, error) {
	ports, err := s.ports()
	if outOfDescriptors(err) {
		return Target{}, err
	}
	if len(ports) == 0 {
		return s.resolve(nameSoft)
	}
	for _, e := range s.conf().entries {
		if isReserved(e.name) {
			continue
		}
		target, err := s.follow(nameAuto, e.name)
		if err == nil && !target.Embedded() || outOfDescriptors(err) {
			return target, err
		}
	}
	for _, adapter := range (hardware{}).list(s) {
		if adapter.Err == nil || outOfDescriptors(adapter.Err) {
			return adapter.Target, adapter.Err
		}
	}
	return s.resolve(nameSoft)
}

// outOfDescriptors reports whether err means that a search could not look, which
// differs from finding nothing.
func outOfDescriptors(err error) bool {
	return errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE)
}

func unusable(what string, cause error) error {
	if cause == nil {
		return nil
	}
	return fmt.Errorf("%s is unusable: %w", what, cause)
}

// unknown explains a name that nothing has.
func (s *search) unknown(name string) error {
	_, noDevices := s.ports()
	if outOfDescriptors(noDevices) {
		return noDevices
	}
	c := s.conf()
	text := "it is no network interface or RDMA device, and "
	switch {
	case c.err != nil:
		text += "dat.conf cannot be read: " + c.err.Error()
	case c.file == "":
		text += "there is no dat.conf"
	default:
		text += "is not in " + c.file
	}
	// The name may well be on a line that cannot be read.
	unreadable := slices.IndexFunc(c.problems, func(p Problem) bool { return errors.Is(p.Err, textfile.ErrEncoding) })
	if unreadable >= 0 {
		text += " (" + c.problems[unreadable].Error() + ")"
	}
	for _, e := range slices.Concat(c.entries, []entry{{name: nameSoft}, {name: nameAuto}}) {
		if strings.EqualFold(e.name, strings.TrimSpace(name)) {
			return fmt.Errorf("%w %q: %s; did you mean %q?", ErrUnknown, name, text, e.name)
		}
	}
	if noDevices != nil {
		text += "; " + noDevices.Error()
	}
	return fmt.Errorf("%w %q: %s", ErrUnknown, name, text)
}
