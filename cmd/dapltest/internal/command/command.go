// Package command reads dapltest's command line.
package command

import (
	"errors"
	"fmt"
	"math"
	"os"
	"strings"

	"github.com/udapl/udapl/cmd/dapltest/internal/wire"
	"github.com/udapl/udapl/cmd/internal/cli"
	"github.com/udapl/udapl/dat"
)

// Test is what dapltest is asked to do. Its value names it in JSON.
type Test string

// The tests.
const (
	Server      Test = "server"
	Quit        Test = "quit"
	Transaction Test = "transaction"
	Performance Test = "performance"
	Limit       Test = "limit"
	Functional  Test = "functional"
	Regress     Test = "regress"
)

// Line is a checked command line. Each test sets only its own fields.
type Line struct {
	Test Test
	cli.Common
	Observer  cli.Observer
	Adapter   string
	Host      string
	Qualifier dat.Qualifier
	Debug     bool
	// MaxMemory bounds a server's clients together, or one test.
	MaxMemory int

	// Remote is what a client asks of its server.
	Remote wire.Command
	// Names selects limits, or functional or regression cases. None means all.
	Names []string
	// Width and Maximum are the limit test's -w and -m.
	Width, Maximum int
	// Group is the functional test's -f.
	Group string
	// Iterations and JUnit belong to the regression suite.
	Iterations int
	JUnit      string
}

const overview = `usage: dapltest -T TEST [OPTION...] [OPERAND...]
       dapltest --regress [OPTION...] [CASE...]
       dapltest -f FILE

  -T S       serve clients; also what dapltest does with no arguments
  -T T       transaction test: run a list of operations against a server
  -T P       performance test: measure RDMA reads or writes against a server
  -T Q       ask a server to exit
  -T L       limit test: make objects until the adapter refuses
  -T F       functional tests of the API
  --regress  run the regression suite
  -f FILE    read the arguments from FILE

Add --help to a test for its options, as in dapltest -T T --help.`

// Parse reads args, which exclude the program's name. Its error is a
// [cli.UsageError] or [cli.ErrHelp].
func Parse(console *cli.Console, args []string) (Line, error) {
	line, err := parse(console, args)
	var usage *cli.UsageError
	if err != nil && !errors.Is(err, cli.ErrHelp) && !errors.As(err, &usage) {
		err = &cli.UsageError{Err: err}
	}
	return line, err
}

func parse(console *cli.Console, args []string) (Line, error) {
	args, err := expandScript(args)
	if err != nil {
		return Line{}, err
	}
	letter, args, err := cutTest(args)
	if err != nil {
		return Line{}, err
	}
	syntax, ok := syntaxes[letter]
	switch {
	case ok:
	case letter != "":
		return Line{}, fmt.Errorf("-T %q: want S, T, P, Q, L or F", letter)
	case args[0] == "--help" || args[0] == "-h" || args[0] == "-?":
		return Line{}, cli.NewFlags(console, overview).Help()
	default:
		return Line{}, errors.New("name a test with -T, or give --regress")
	}
	p := parser{flags: cli.NewFlags(console, "usage: dapltest "+syntax.synopsis), args: args}
	p.Test = syntax.test
	err = syntax.parse(&p)
	return p.Line, err
}

// expandScript replaces -f FILE by the file's arguments.
func expandScript(args []string) ([]string, error) {
	if len(args) == 0 || !strings.HasPrefix(args[0], "-f") {
		return args, nil
	}
	name, rest := cutValue(args)
	if name == "" || len(rest) > 0 {
		return nil, errors.New("-f takes one file, which holds all the arguments")
	}
	return readScript(name)
}

// cutValue takes a one-letter option and its value from the front of args.
func cutValue(args []string) (value string, rest []string) {
	if len(args[0]) > 2 || len(args) == 1 {
		return args[0][2:], args[1:]
	}
	return args[1], args[2:]
}

// cutTest removes the choice of test, on which the other options' meanings depend.
func cutTest(args []string) (letter string, rest []string, err error) {
	if len(args) == 0 {
		return "S", nil, nil
	}
	for i, arg := range args {
		switch {
		case arg == "--regress":
			return arg, append(args[:i:i], args[i+1:]...), nil
		case strings.HasPrefix(arg, "-T"):
			value, after := cutValue(args[i:])
			if value == "" {
				return "", nil, errors.New("-T needs a test: S, T, P, Q, L or F")
			}
			// C reads only the first letter, so scripts may say -T Server.
			return string([]rune(value)[:1]), append(args[:i:i], after...), nil
		}
	}
	return "", args, nil
}

// parser reads the options of one test.
type parser struct {
	Line
	flags *cli.Flags
	args  []string
	qos   wire.QoS
}

var qualities = map[string]wire.QoS{"BE": 0, "HT": 1, "LL": 2, "EC": 4, "PM": 8}

// operands adds the options that every test has, and applies them all with parse.
func (p *parser) operands(parse func([]string) ([]string, error)) ([]string, error) {
	p.Adapter, p.Qualifier = cli.DefaultAdapter, wire.DefaultQualifier
	p.flags.String(&p.Adapter, 'D', "", "ADAPTER", cli.AdapterHelp)
	p.flags.Func('n', "", "QUALIFIER", "the server's port (default 62000)", func(value string) error {
		least := 1
		if p.Test == Server {
			least = int(dat.AnyQualifier)
		}
		n, err := cli.ParseInt(value, least, math.MaxInt32)
		p.Qualifier = dat.Qualifier(n)
		return err
	})
	p.flags.Func('R', "", "QOS", "BE, HT, LL, EC or PM; it has no effect, as in C", func(value string) error {
		var ok bool
		p.qos, ok = qualities[value]
		if !ok {
			return errors.New("want BE, HT, LL, EC or PM")
		}
		return nil
	})
	p.flags.Bool(&p.Debug, 'd', "", "also print the adapter's attributes and the command")
	p.flags.Common(&p.Common)
	if p.Test != Limit && p.Test != Functional {
		p.flags.Observer(&p.Observer)
	}
	return parse(p.args)
}

// count adds an option whose value is a positive number.
func (p *parser) count(value *int, letter rune, help string, preset int) {
	*value = preset
	p.flags.Int(value, letter, "", "COUNT", fmt.Sprintf("%s (default %d)", help, preset), 1, math.MaxInt32)
}

func (p *parser) maxMemory(help string, presetMiB int) {
	p.MaxMemory = presetMiB << 20
	p.flags.Int(&p.MaxMemory, 0, "max-memory", "BYTES", fmt.Sprintf("%s (default %dM)", help, presetMiB), 1<<20, machineMemory())
}

// machineMemory is the size of the machine's memory where Linux tells it, else 1 TiB.
func machineMemory() int {
	kibibytes := int64(1 << 30)
	if info, err := os.ReadFile("/proc/meminfo"); err == nil {
		_, _ = fmt.Sscanf(string(info), "MemTotal: %d", &kibibytes) // which changes nothing if it fails
	}
	return int(min(kibibytes<<10, math.MaxInt))
}

// clientOperands is operands for a test that needs a server.
func (p *parser) clientOperands(parse func([]string) ([]string, error)) ([]string, error) {
	p.host("the server's name or address")
	operands, err := p.operands(parse)
	if err == nil && p.Host == "" {
		err = errors.New("name the server with -s HOST")
	}
	return operands, err
}

func (p *parser) host(help string) {
	p.flags.Func('s', "", "HOST", help, func(value string) error {
		if value == "" || value[0] == '-' {
			return errors.New("want a host's name or address")
		}
		p.Host = value
		return nil
	})
}

func noMore(operands []string, err error) error {
	if err == nil && len(operands) > 0 {
		return fmt.Errorf("unexpected argument %q", operands[0])
	}
	return err
}
