package registry

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"syscall"
)

const (
	overrideVariable = "DAT_OVERRIDE"
	maxFileSize      = 1 << 20
)

// conf is a loaded dat.conf.
type conf struct {
	file     string         // empty if there is none
	entries  []entry        // for each name, the entry that it opens
	index    map[string]int // into entries, by name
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
		c := readConf(file)
		if !errors.Is(c.err, fs.ErrNotExist) {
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
	chosen, index := choose(entries)
	return conf{file: file, entries: chosen, index: index, problems: problems}
}

// choose keeps one entry of each name: as in C, the first default one for this
// API. Failing that it keeps the one that comes nearest, to explain itself.
func choose(entries []entry) (chosen []entry, index map[string]int) {
	index = map[string]int{}
	for _, e := range entries {
		i, seen := index[e.name]
		if !seen {
			index[e.name] = len(chosen)
			chosen = append(chosen, e)
		} else if e.rank() > chosen[i].rank() {
			chosen[i] = e
		}
	}
	return chosen, index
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

// find returns the entry that a name opens.
func (c conf) find(name string) (entry, bool) {
	i, found := c.index[name]
	if !found {
		return entry{}, false
	}
	return c.entries[i], true
}

// findProblem returns the first malformed line that starts with a name.
func (c conf) findProblem(name string) (Problem, bool) {
	for _, problem := range c.problems {
		if problem.name == name {
			return problem, true
		}
	}
	return Problem{}, false
}
