package registry

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

// Library is the file name of this project's provider for C programs. An entry
// that names it may lead to any adapter.
const Library = libraryStem + ".so.2"

const (
	libraryStem = "libdaplgo"
	// maxChain is how many names may lead one to the next.
	maxChain = 8
)

func (e entry) isOurAPI() bool { return strings.HasPrefix(e.api, "u2.") }

func (e entry) libraryFile() string { return e.library[strings.LastIndexAny(e.library, `/\`)+1:] }

func (e entry) libraryStem() string {
	stem, _, _ := strings.Cut(strings.ToLower(e.libraryFile()), ".")
	return stem
}

// check says why this library cannot open e on any machine.
func (e entry) check() error {
	switch {
	case isReserved(e.name):
		return errors.New("the name is built in, and hides this entry: rename it")
	case !e.isOurAPI():
		return fmt.Errorf("it is for API %s, and this library has u2.0", e.api)
	case !e.isDefault:
		return errors.New("it is marked nondefault: make it default to use it")
	case !slices.Contains([]string{"libdaplofa", "libdaplcma", libraryStem}, e.libraryStem()):
		return fmt.Errorf("it is for the provider %q, not libdaplofa (RDMA CM) or %s: open its interface or device by name instead", e.libraryFile(), libraryStem)
	case strings.TrimSpace(e.params) == "":
		return errors.New(`its parameters name no interface or address, as "ib0 0" does`)
	}
	return nil
}

// entryTarget finds what e opens.
func (s *search) entryTarget(e entry) (Target, error) {
	target, err := s.parameterTarget(e)
	target.Name = e.name
	return target, err
}

func (s *search) parameterTarget(e entry) (Target, error) {
	if err := e.check(); err != nil {
		return Target{}, err
	}
	fields := strings.Fields(e.params)
	ours := e.libraryStem() == libraryStem

	// An adapter's name is one word, unless it is another entry's.
	name := strings.TrimSpace(e.params)
	_, isEntry := s.conf().find(name)
	if ours && (len(fields) == 1 || isEntry) {
		target, err := s.follow(e.name, name)
		if !errors.Is(err, ErrUnknown) {
			return target, err
		}
	}

	// C's form is an interface, an address or a host name, and a port that it ignores.
	port, err := s.localPort(fields[0])
	if !errors.Is(err, errNoMatch) {
		return portTarget(e.name, port), err
	}
	if !ours {
		return Target{}, fmt.Errorf("this machine has no network interface %q", fields[0])
	}

	// C's other providers take a device and its port. After any other name, the port is ignored.
	name = fields[0]
	if len(fields) > 1 {
		ports, _ := s.ports()
		port, found := devicePort(ports, name+":"+fields[1])
		if found && port.Number != 0 {
			return portTarget(e.name, port), port.Err
		}
	}
	target, err := s.follow(e.name, name)
	if errors.Is(err, ErrUnknown) {
		// The entry exists, so its error must not say that nothing has its name.
		return Target{}, errors.New(err.Error())
	}
	return target, err
}

// follow resolves the name to which another leads, and refuses a loop.
func (s *search) follow(from, to string) (Target, error) {
	s.chain = append(s.chain, from)
	defer func() { s.chain = s.chain[:len(s.chain)-1] }()

	if start := slices.Index(s.chain, to); start >= 0 {
		loop := append(slices.Clone(s.chain[start:]), to)
		return Target{}, fmt.Errorf("it leads back to itself, by way of %q: give it another name or parameter", loop)
	}
	if len(s.chain) > maxChain {
		return Target{}, fmt.Errorf("it leads through more than %d other entries: name the adapter directly", maxChain)
	}
	return s.resolve(to)
}
