package cli

import (
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/pborman/getopt/v2"
)

// Flags parses a command line as GNU getopt does: clustered letters, a value in
// the same argument or the next, long names, and options after operands. Flags
// take effect in the order given. Each has a letter (or 0) and a long name (or "").
type Flags struct {
	console  *Console
	synopsis string
	set      *getopt.Set
	help     [][2]string
	wantHelp bool
}

// NewFlags returns a set that has only --help, which prints synopsis and then
// the flags in the order in which they were added.
func NewFlags(console *Console, synopsis string) *Flags {
	f := &Flags{console: console, synopsis: synopsis, set: getopt.New()}
	f.set.FlagLong(&f.wantHelp, "help", '?')
	return f
}

type setter func(string) error

func (s setter) Set(text string, _ getopt.Option) error { return s(text) }
func (s setter) String() string                         { return "" }

// Func adds a flag whose value, called arg in the help, goes to set. If arg is
// empty the flag takes no value. A flag with no help is accepted but not listed.
func (f *Flags) Func(short rune, long, arg, help string, set func(value string) error) {
	var names []string
	if short != 0 {
		names = append(names, "-"+string(short))
	}
	if long != "" {
		names = append(names, "--"+long)
	}
	if help != "" {
		f.help = append(f.help, [2]string{strings.TrimSpace(strings.Join(names, ", ") + " " + arg), help})
	}
	option := f.set.FlagLong(setter(func(value string) error {
		if arg == "" && value != "" {
			return fmt.Errorf("%s takes no value", names[len(names)-1])
		}
		if err := set(value); err != nil {
			return fmt.Errorf("%s %q: %w", names[0], value, err)
		}
		return nil
	}), long, short)
	if arg == "" {
		option.SetFlag()
	}
}

// Bool adds a flag that sets *p.
func (f *Flags) Bool(p *bool, short rune, long, help string) {
	f.Func(short, long, "", help, func(string) error { *p = true; return nil })
}

// String adds a flag whose value may not be empty.
func (f *Flags) String(p *string, short rune, long, arg, help string) {
	f.Func(short, long, arg, help, func(value string) error {
		if value == "" {
			return errors.New("the value is empty")
		}
		*p = value
		return nil
	})
}

// Int adds a flag whose value is a whole number from least to most.
func (f *Flags) Int(p *int, short rune, long, arg, help string, least, most int) {
	f.Func(short, long, arg, help, func(value string) (err error) {
		*p, err = ParseInt(value, least, most)
		return err
	})
}

// Duration adds a flag whose value is a positive time, such as 500ms. A bare
// number counts seconds.
func (f *Flags) Duration(p *time.Duration, short rune, long, help string) {
	f.Func(short, long, "DURATION", help, func(value string) error {
		if _, err := strconv.ParseFloat(value, 64); err == nil {
			value += "s"
		}
		d, err := time.ParseDuration(value)
		if err != nil || d <= 0 {
			return errors.New("want a positive time, such as 500ms, 30s or 2m")
		}
		*p = d
		return nil
	})
}

// Common holds the flags that every tool has.
type Common struct {
	// Timeout bounds a connect, and each wait for the peer.
	Timeout time.Duration
	// JSON asks for the results as JSON, alone on standard output.
	JSON bool
}

// DefaultTimeout is the default of --timeout.
const DefaultTimeout = 30 * time.Second

// Common adds --timeout and --json.
func (f *Flags) Common(p *Common) {
	p.Timeout = DefaultTimeout
	f.Duration(&p.Timeout, 0, "timeout", fmt.Sprintf("limit for the connect and for each wait (default %v)", p.Timeout))
	f.Func(0, "json", "", "print the results as JSON, and all else on standard error", func(string) error {
		p.JSON = true
		f.console.ReserveStdout()
		return nil
	})
}

// Parse applies the flags in args and returns the operands. Its error is a
// [UsageError] or [ErrHelp].
func (f *Flags) Parse(args []string) ([]string, error) {
	var operands []string
	for {
		rest, err := f.ParseLeading(args)
		if err != nil {
			return nil, err
		}
		if len(rest) == 0 || f.set.State() == getopt.DashDash {
			return append(operands, rest...), nil
		}
		operands, args = append(operands, rest[0]), rest[1:]
	}
}

// ParseLeading is like [Flags.Parse], but stops at the first operand and returns
// everything from there on.
func (f *Flags) ParseLeading(args []string) ([]string, error) {
	err := f.set.Getopt(append([]string{f.console.name}, args...), nil)
	switch {
	case f.wantHelp:
		return nil, f.Help()
	case err != nil:
		return nil, &UsageError{err}
	}
	return f.set.Args(), nil
}

// Seen reports whether the flag with this letter was given.
func (f *Flags) Seen(short rune) bool { return f.set.IsSet(short) }

// SeenLong reports whether the flag with this long name was given.
func (f *Flags) SeenLong(long string) bool { return f.set.IsSet(long) }

// Help prints the help and returns [ErrHelp].
func (f *Flags) Help() error {
	width := 0
	for _, row := range f.help {
		width = max(width, len(row[0]))
	}
	text := strings.TrimSpace(f.synopsis) + "\n"
	for _, row := range f.help {
		text += fmt.Sprintf("\n  %-*s  %s", width, row[0], row[1])
	}
	f.console.Printf("%s", text)
	return ErrHelp
}

// ParseInt reads a whole number from least to most: decimal even with leading
// zeros, or hexadecimal after 0x. K, M or G after it multiplies by a power of 1024.
func ParseInt(text string, least, most int) (int, error) {
	digits, base, unit := strings.ToLower(strings.TrimSpace(text)), 10, int64(1)
	for i, suffix := range []string{"k", "m", "g"} {
		if rest, ok := strings.CutSuffix(digits, suffix); ok {
			digits, unit = rest, 1<<(10*(i+1))
			break
		}
	}
	if rest, ok := strings.CutPrefix(digits, "0x"); ok {
		digits, base = rest, 16
	}
	n, err := strconv.ParseInt(digits, base, 64)
	if err != nil || n > math.MaxInt64/unit || n < math.MinInt64/unit || n*unit < int64(least) || n*unit > int64(most) {
		return 0, fmt.Errorf("want a whole number from %d to %d", least, most)
	}
	return int(n * unit), nil
}
