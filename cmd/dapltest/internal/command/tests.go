package command

import (
	"errors"
	"math"
	"strings"

	"github.com/udapl/udapl/cmd/dapltest/internal/wire"
)

// syntaxes holds each test's command line, by what selects it.
var syntaxes = map[string]struct {
	test     Test
	synopsis string
	parse    func(*parser) error
}{
	"S": {Server, "-T S [OPTION...]", (*parser).server},
	"Q": {Quit, "-T Q -s HOST [OPTION...]", (*parser).quit},
	"T": {Transaction, `-T T -s HOST [OPTION...] OPERATION...

An OPERATION is: client|server SR|RR|RW [SIZE [SEGMENTS]] [-f]
That side sends (SR), reads (RR) or writes (RW) SEGMENTS (1) of SIZE (4096) bytes.
Each side needs an SR. -f on a client SR, and on a later server SR, puts off the
first one's completion until the second arrives.`, (*parser).transaction},
	"P": {Performance, "-T P -s HOST [OPTION...] RR|RW [SIZE [SEGMENTS]]", (*parser).performance},
	"L": {Limit, `-T L [OPTION...] [LIMIT...]

A LIMIT is limit_ and one of: ia pz cno evd ep rsp psp lmr rpost size_lmr`, (*parser).limit},
	"F": {Functional, "-T F [-f GROUP [case0 case1...]] [OPTION...]", (*parser).functional},
	"--regress": {Regress, `--regress [-s HOST] [OPTION...] [CASE...]

A CASE is a case's name, or the part of it before a slash.`, (*parser).regress},
}

func (p *parser) server() error {
	p.maxMemory("the most memory for all clients together", 1024)
	return noMore(p.operands(p.flags.Parse))
}

func (p *parser) quit() error {
	p.Remote = wire.Quit{}
	return noMore(p.clientOperands(p.flags.Parse))
}

func (p *parser) transaction() error {
	p.maxMemory("the most memory for the test", 1024)
	var t wire.Transaction
	p.count(&t.Iterations, 'i', "iterations", 1000)
	p.count(&t.Threads, 't', "threads", 1)
	p.count(&t.Width, 'w', "endpoints for each thread", 1)
	p.flags.Bool(&t.Validate, 'V', "", "check every byte moved, with three more sends an iteration")
	p.flags.Bool(&t.Poll, 'P', "", "poll for completions")
	p.flags.Bool(&t.Reserved, 'r', "", "have the server use reserved service points")
	// An operation's -f is no option, so the options end at the first operand.
	words, err := p.clientOperands(p.flags.ParseLeading)
	if err != nil {
		return err
	}
	// C joins the words again, so scripts may quote a whole operation.
	t.Ops, err = ParseOps(strings.Fields(strings.Join(words, " ")))
	if err != nil {
		return err
	}
	t.QoS = p.qos
	p.Remote = t
	return t.Check()
}

func (p *parser) performance() error {
	p.maxMemory("the most memory for the test", 1024)
	t := wire.Performance{Pipeline: math.MaxInt32}
	p.count(&t.Iterations, 'i', "operations", 1000)
	p.flags.Int(&t.Pipeline, 'p', "", "COUNT", "operations outstanding (default: all that the adapter allows)", 1, math.MaxInt32)
	p.flags.Func('m', "", "b|p", "block (the default) or poll for completions", func(value string) error {
		t.Poll = strings.HasPrefix(value, "p")
		if !t.Poll && !strings.HasPrefix(value, "b") {
			return errors.New("want b or p")
		}
		return nil
	})
	words, err := p.clientOperands(p.flags.Parse)
	if err != nil {
		return err
	}
	t.Transfer, words, err = parseTransfer(words)
	if err := noMore(words, err); err != nil {
		return err
	}
	t.Pipeline, t.QoS = min(t.Pipeline, t.Iterations), p.qos
	p.Remote = t
	return t.Check()
}

func (p *parser) limit() (err error) {
	p.count(&p.Width, 'w', "adapters to spread the objects over", 1)
	p.count(&p.Maximum, 'm', "the most objects of a kind", 1000)
	p.maxMemory("the most memory to use for a kind", 256)
	p.Names, err = p.operands(p.flags.Parse)
	return err
}

func (p *parser) functional() (err error) {
	p.flags.String(&p.Group, 'f', "", "GROUP", "hwconn, endpoint, pz, mem, connmgt or queryinfo (default: all)")
	// C takes these for groups that it never implemented.
	p.host("")
	for _, letter := range "itv" {
		p.flags.Int(new(int), letter, "", "COUNT", "", 0, math.MaxInt32)
	}
	p.Names, err = p.operands(p.flags.Parse)
	return err
}

func (p *parser) regress() (err error) {
	p.host("the server's name or address (default: run one in this process)")
	p.count(&p.Iterations, 'i', "iterations of each transaction", 20)
	p.flags.String(&p.JUnit, 0, "junit", "FILE", "also write the results to FILE, as JUnit XML")
	p.Names, err = p.operands(p.flags.Parse)
	return err
}
