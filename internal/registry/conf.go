package registry

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"
	"syscall"
)

const (
	overrideVariable = "DAT_OVERRIDE"
	maxFileSize      = 1 << 20
)

// conf is a loaded dat.conf.
type conf struct {
	file     string  // empty if there is none
	entries  []entry // for each name, the entry that it opens
	problems []Problem
	err      error // why the file could not be read
}

// load reads the file that DAT_OVERRIDE names, or else the first default that exists.
func (h *host) load() conf {
	if file := h.getenv(overrideVariable); file != "" {
		c := readConf(file)
		if c.err != nil {
			c.err = fmt.Errorf("%s: %w", overrideVariable, c.err)
		}
		return c
	}
	for _, file := range h.confFiles {
		if c := readConf(file); !errors.Is(c.err, fs.ErrNotExist) {
			return c
		}
	}
	return conf{}
}

func readConf(file string) conf {
	// Without O_NONBLOCK, a FIFO that nobody writes to would block for ever.
	f, err := os.OpenFile(file, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return conf{file: file, err: err}
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, maxFileSize+1))
	if err == nil && len(data) > maxFileSize {
		err = fmt.Errorf("%s is over the limit of 1 MiB for a dat.conf", file)
	}
	if err != nil {
		return conf{file: file, err: err}
	}
	entries, problems := parse(file, data)
	return conf{file: file, entries: choose(entries), problems: problems}
}

// choose keeps one entry of each name: as in C, the first default one for this
// API. Failing that it keeps the one that comes nearest, to explain itself.
func choose(entries []entry) []entry {
	var chosen []entry
	index := map[string]int{}
	for _, e := range entries {
		if i, seen := index[e.name]; !seen {
			index[e.name] = len(chosen)
			chosen = append(chosen, e)
		} else if e.rank() > chosen[i].rank() {
			chosen[i] = e
		}
	}
	return chosen
}

func (e entry) rank() int {
	switch {
	case !e.isOurAPI():
		return 0
	case !e.isDefault:
		return 1
	}
	return 2
}

func (e entry) isOurAPI() bool { return strings.HasPrefix(e.api, "u2.") }

// local returns the interface, address or host name that e is for, or why this
// library cannot open e on any machine.
func (e entry) local() (string, error) {
	library := e.library[strings.LastIndexAny(e.library, `/\`)+1:]
	stem, _, _ := strings.Cut(strings.ToLower(library), ".")
	params := strings.Fields(e.params)
	switch {
	case isBuiltIn(e.name):
		return "", errors.New("the name is built in, and hides this entry: rename it")
	case !e.isOurAPI():
		return "", fmt.Errorf("it is for API %s, and this library has u2.0", e.api)
	case !e.isDefault:
		return "", errors.New("it is marked nondefault: make it default to use it")
	case stem != "libdaplofa" && stem != "libdaplcma":
		return "", fmt.Errorf("it is for the provider %q, not libdaplofa (RDMA CM): open its interface or device by name instead", library)
	case len(params) == 0:
		return "", errors.New(`its parameters name no interface or address, as "ib0 0" does`)
	}
	return params[0], nil
}
