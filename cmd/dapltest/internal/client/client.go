// Package client asks a server for a test, and runs the client's side of it.
package client

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/udapl/udapl/cmd/dapltest/internal/link"
	"github.com/udapl/udapl/cmd/dapltest/internal/performance"
	"github.com/udapl/udapl/cmd/dapltest/internal/scenario"
	"github.com/udapl/udapl/cmd/dapltest/internal/transaction"
	"github.com/udapl/udapl/cmd/dapltest/internal/wire"
	"github.com/udapl/udapl/cmd/internal/cli"
	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/ep"
)

// explanationTime is how long a failed test waits for the server's account.
const explanationTime = 2 * time.Second

// Client runs tests against one server, one at a time.
type Client struct {
	Adapter *link.Adapter
	// Server is the control connection's target.
	Server link.Target
	// Console, if set, shows the progress of long tests.
	Console *cli.Console
	// Welcome is the server's latest.
	Welcome wire.Welcome
}

// Transaction runs -T T.
func (c *Client) Transaction(ctx context.Context, command wire.Transaction) (result transaction.Result, err error) {
	err = c.run(ctx, command, func(session *link.Session) (runSide, error) {
		test, err := transaction.Prepare(session, command, wire.Client)
		return func(to link.Target) (err error) {
			progress := c.Console.Progress("iterations", command.Threads*command.Iterations)
			defer progress.Stop()
			result, err = test.Run(to, c.Welcome.Peer, progress)
			return err
		}, err
	})
	return result, err
}

// Performance runs -T P.
func (c *Client) Performance(ctx context.Context, command wire.Performance) (result performance.Result, err error) {
	err = c.run(ctx, command, func(session *link.Session) (runSide, error) {
		test, err := performance.PrepareClient(session, command)
		return func(to link.Target) (err error) {
			progress := c.Console.Progress("operations", 2*command.Iterations)
			defer progress.Stop()
			result, err = test.Run(to, c.Welcome.Peer, progress)
			return err
		}, err
	})
	return result, err
}

// Scenario runs a scenario. Since that would end a C server, an earlier test must
// have shown that this one knows the extension.
func (c *Client) Scenario(ctx context.Context, chosen scenario.Scenario) error {
	if !c.Welcome.Extended() {
		return link.UnsupportedError("the server is C's dapltest, which has no part for this case")
	}
	return c.run(ctx, chosen.Name, chosen.PrepareClient)
}

// Quit asks the server to exit.
func (c *Client) Quit(ctx context.Context) error {
	return c.run(ctx, wire.Quit{}, func(*link.Session) (runSide, error) {
		return func(link.Target) error { return nil }, nil
	})
}

// runSide runs the client's side of a test.
type runSide = func(link.Target) error

func (c *Client) run(ctx context.Context, command wire.Command, prepare func(*link.Session) (runSide, error)) (err error) {
	test, control := link.NewSession(ctx, c.Adapter), link.NewSession(ctx, c.Adapter)
	defer func() { err = errors.Join(err, test.Close(), control.Close()) }()

	// Preparing first spares the server a test that this side cannot run.
	run, err := prepare(test)
	if err != nil {
		return err
	}
	conn, err := c.ask(control, command)
	if err != nil {
		control.Show()
		return err
	}
	err = run(link.Target{Addr: c.Server.Addr, First: c.Welcome.First})
	test.Show()
	err = errors.Join(err, test.Close())
	if err != nil {
		return c.withServersAccount(err, control, conn)
	}
	if c.Welcome.Extended() {
		verdict, err := receiveVerdict(conn)
		if err != nil {
			return fmt.Errorf("asking for the server's verdict: %w", err)
		}
		if verdict.Outcome != wire.Passed {
			return fmt.Errorf("the server reports %q", verdict.Reason)
		}
	}
	return conn.Group.Leave(c.Welcome.Peer)
}

// withServersAccount adds to a test's failure what a Go server has to say about it.
func (c *Client) withServersAccount(failure error, control *link.Session, conn *link.Conn) error {
	if !c.Welcome.Extended() {
		return failure
	}
	timer := time.AfterFunc(explanationTime, control.Interrupt)
	defer timer.Stop()
	verdict, err := receiveVerdict(conn)
	if err != nil || verdict.Outcome == wire.Passed {
		return failure
	}
	return fmt.Errorf("%w; the server reports %q", failure, verdict.Reason)
}

// ask opens the control connection, sends command and takes the server's welcome.
func (c *Client) ask(control *link.Session, command wire.Command) (*link.Conn, error) {
	conn, err := control.NewControl()
	if err != nil {
		return nil, err
	}
	if _, err := conn.Dial(c.Server, ep.ConnectOptions{}); err != nil {
		return nil, advise(err)
	}
	for _, message := range [][]byte{command.Hello().Encode(), command.Encode()} {
		if err := conn.Send(message); err != nil {
			return nil, err
		}
	}
	message, err := conn.Receive()
	if err != nil {
		return nil, fmt.Errorf("asking the server for the test: %w", err)
	}
	c.Welcome, err = wire.ParseWelcome(message)
	if err != nil {
		return nil, err
	}
	refusal := c.Welcome.Refusal
	switch refusal.Outcome {
	case wire.Passed:
		return conn, nil
	case wire.Unsupported:
		return nil, link.UnsupportedError(fmt.Sprintf("the server cannot run it: %q", refusal.Reason))
	default:
		return nil, fmt.Errorf("the server refuses: %q", refusal.Reason)
	}
}

// advise adds what to do about a control connection that was rejected.
func advise(err error) error {
	var failure *cli.EventError
	switch {
	case !errors.As(err, &failure):
	case failure.Event.Number == dat.NonPeerRejected:
		return fmt.Errorf("%w; is dapltest -T S running there, with the same -n?", err)
	case failure.Event.Number == dat.PeerRejected:
		return fmt.Errorf("%w; the server says %q", err, bytes.TrimRight(failure.Event.PrivateData, "\x00"))
	}
	return err
}

func receiveVerdict(conn *link.Conn) (wire.Verdict, error) {
	message, err := conn.Receive()
	if err != nil {
		return wire.Verdict{}, err
	}
	return wire.ParseVerdict(message)
}
