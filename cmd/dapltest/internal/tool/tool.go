// Package tool is dapltest itself: it runs the test that a command line names,
// and reports on it.
package tool

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"path"

	"github.com/udapl/udapl/cmd/dapltest/internal/client"
	"github.com/udapl/udapl/cmd/dapltest/internal/command"
	"github.com/udapl/udapl/cmd/dapltest/internal/functional"
	"github.com/udapl/udapl/cmd/dapltest/internal/limit"
	"github.com/udapl/udapl/cmd/dapltest/internal/link"
	"github.com/udapl/udapl/cmd/dapltest/internal/performance"
	"github.com/udapl/udapl/cmd/dapltest/internal/server"
	"github.com/udapl/udapl/cmd/dapltest/internal/suite"
	"github.com/udapl/udapl/cmd/dapltest/internal/transaction"
	"github.com/udapl/udapl/cmd/dapltest/internal/wire"
	"github.com/udapl/udapl/cmd/internal/cli"
)

// report is the output of --json.
type report struct {
	cli.Outcome
	Test    command.Test `json:"test"`
	Adapter string       `json:"adapter,omitempty"`
	Peer    netip.Addr   `json:"peer,omitzero"`

	Transaction transaction.Result `json:"transaction,omitzero"`
	Performance performance.Result `json:"performance,omitzero"`
	Clients     *server.Summary    `json:"clients,omitempty"`
	Limits      []limit.Result     `json:"limits,omitempty"`
	Cases       suite.Results      `json:"cases,omitempty"`
	System      suite.System       `json:"system,omitzero"`
}

// run is one use of the tool.
type run struct {
	command.Line
	console *cli.Console
	opener  link.Opener
	report  report
}

// Run is a [cli.Tool].
func Run(ctx context.Context, console *cli.Console, args []string) error {
	line, err := command.Parse(console, args)
	if err != nil {
		return err
	}
	opener := link.Opener{Name: line.Adapter, Timeout: line.Timeout, Observer: line.Observer}
	r := &run{Line: line, console: console, opener: opener, report: report{Test: line.Test}}
	err = r.test(ctx)
	if !line.JSON {
		return err
	}
	r.report.Outcome = cli.OutcomeOf(err)
	return errors.Join(err, console.JSON(r.report))
}

func (r *run) test(ctx context.Context) error {
	switch r.Test {
	case command.Server:
		return r.withAdapter(func(adapter *link.Adapter) error { return r.serve(ctx, adapter) })
	case command.Limit:
		return r.limit(ctx)
	case command.Functional:
		return r.functional(ctx)
	case command.Regress:
		return r.regress(ctx)
	}
	return r.withAdapter(func(adapter *link.Adapter) error { return r.runClient(ctx, adapter) })
}

func (r *run) withAdapter(use func(*link.Adapter) error) error {
	adapter, err := r.opener.Open()
	if err != nil {
		return err
	}
	r.announce(adapter)
	return errors.Join(use(adapter), adapter.Close())
}

// announce says which adapter is in use, since "auto" does not.
func (r *run) announce(adapter *link.Adapter) {
	r.report.Adapter = adapter.Name()
	r.console.Printf("%s", cli.DescribeAdapter(adapter.IA))
	if r.Debug {
		r.console.Printf("Attributes: %+v", adapter.Attr)
	}
}

// choosePrivately settles and announces the adapter of a test that opens its own.
func (r *run) choosePrivately() (err error) {
	r.opener, err = r.opener.Private()
	if err != nil {
		return err
	}
	return r.withAdapter(func(*link.Adapter) error { return nil })
}

func (r *run) serve(ctx context.Context, adapter *link.Adapter) error {
	s, err := server.Listen(adapter, r.Qualifier, r.MaxMemory, r.console)
	if err != nil {
		return err
	}
	r.console.Printf("Listening on %v, qualifier %d", adapter.Addr(), s.Qualifier())
	r.console.Printf("Dapltest: Service Point Ready - %s", adapter.Name())
	s.Debug = r.Debug
	summary, err := s.Serve(ctx)
	r.report.Clients = &summary
	r.console.Printf("Exiting: %d clients passed, %d failed, %d refused", summary.Passed, summary.Failed, summary.Refused)
	return err
}

// findServer points c at the server of -s and -n.
func (r *run) findServer(ctx context.Context, c *client.Client) (err error) {
	ctx, cancel := context.WithTimeout(ctx, r.Timeout)
	defer cancel()
	r.report.Peer, err = cli.ResolveHost(ctx, r.Host, c.Adapter.Addr())
	if err != nil {
		return err
	}
	c.Server = link.Target{Addr: r.report.Peer, First: r.Qualifier}
	r.console.Printf("Server: %v, qualifier %d", c.Server.Addr, c.Server.First)
	return nil
}

func (r *run) runClient(ctx context.Context, adapter *link.Adapter) error {
	c := &client.Client{Adapter: adapter, Console: r.console}
	if err := r.findServer(ctx, c); err != nil {
		return err
	}
	if r.Debug {
		r.console.Printf("Command: %v", r.Remote)
	}
	switch remote := r.Remote.(type) {
	case wire.Transaction:
		if err := r.checkMemory(transaction.Footprint(remote)); err != nil {
			return err
		}
		result, err := c.Transaction(ctx, remote)
		if err != nil {
			return err
		}
		r.report.Transaction = result
		result.Print(r.console)
	case wire.Performance:
		if err := r.checkMemory(performance.Footprint(remote)); err != nil {
			return err
		}
		result, err := c.Performance(ctx, remote)
		if err != nil {
			return err
		}
		r.report.Performance = result
		result.Print(r.console)
	default:
		if err := c.Quit(ctx); err != nil {
			return err
		}
		r.console.Printf("The server will exit when its other clients have finished.")
	}
	return nil
}

// checkMemory refuses a test before its buffers exhaust memory, which Go cannot survive.
func (r *run) checkMemory(bytes int64) error {
	if bytes > int64(r.MaxMemory) {
		return fmt.Errorf("the test needs %d bytes, above the limit of %d: make it smaller, or raise --max-memory on both sides", bytes, r.MaxMemory)
	}
	return nil
}

func (r *run) limit(ctx context.Context) (err error) {
	if err := limit.Check(r.Names); err != nil {
		return err
	}
	if err := r.choosePrivately(); err != nil {
		return err
	}
	bounds := limit.Bounds{Width: r.Width, Maximum: r.Maximum, Memory: r.MaxMemory}
	r.report.Limits, err = limit.Run(ctx, r.console, r.opener, bounds, r.Names)
	return err
}

func (r *run) functional(ctx context.Context) error {
	var names []string
	for _, name := range r.Names {
		names = append(names, path.Join(r.Group, name))
	}
	if len(names) == 0 && r.Group != "" {
		names = []string{r.Group}
	}
	cases, err := suite.Select(functional.Cases(&r.opener), names)
	if err != nil {
		return err
	}
	if err := r.choosePrivately(); err != nil {
		return err
	}
	r.report.Cases, err = suite.Run(ctx, r.console, cases)
	return err
}
