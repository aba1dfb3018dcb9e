package tool

import (
	"context"
	"errors"
	"io"
	"os"

	"github.com/udapl/udapl/cmd/dapltest/internal/client"
	"github.com/udapl/udapl/cmd/dapltest/internal/link"
	"github.com/udapl/udapl/cmd/dapltest/internal/regress"
	"github.com/udapl/udapl/cmd/dapltest/internal/server"
	"github.com/udapl/udapl/cmd/dapltest/internal/suite"
	"github.com/udapl/udapl/cmd/internal/cli"
	"github.com/udapl/udapl/dat"
)

// ownServerMemory is ample for the suite.
const ownServerMemory = 64 << 20

func (r *run) regress(ctx context.Context) error {
	c := &client.Client{}
	cases, err := suite.Select(regress.Cases(c, r.Iterations), r.Names)
	if err != nil {
		return err
	}
	if r.JUnit == "" {
		return r.runSuite(ctx, c, cases)
	}
	// Made first, so that a bad path fails early and no old report survives.
	file, err := os.Create(r.JUnit)
	if err != nil {
		return err
	}
	err = r.runSuite(ctx, c, cases)
	results := r.report.Cases
	if err != nil && results.Count(suite.Failed) == 0 {
		// A run that could not start, or was cut short, must not read as a pass.
		results = append(results, suite.Result{Name: "suite/run", Status: suite.Failed, Reason: err.Error()})
	}
	return errors.Join(err, results.WriteJUnit(file, "dapltest", r.report.System), file.Close())
}

func (r *run) runSuite(ctx context.Context, c *client.Client, cases []suite.Case) (err error) {
	if r.Host == "" {
		r.opener, err = r.opener.Private()
		if err != nil {
			return err
		}
	}
	return r.withAdapter(func(adapter *link.Adapter) (err error) {
		c.Adapter = adapter
		r.report.System = suite.Describe(adapter.Attr)
		r.report.System.Print(r.console)
		if r.Host != "" {
			err = r.findServer(ctx, c)
		} else {
			var stop func() error
			c.Server, stop, err = r.startOwnServer(ctx)
			if err == nil {
				defer func() { err = errors.Join(err, stop()) }()
			}
		}
		if err == nil {
			err = regress.Probe(ctx, c)
		}
		if err == nil {
			r.report.Cases, err = suite.Run(ctx, r.console, cases)
		}
		return err
	})
}

// startOwnServer serves on a second adapter, until stop is called.
func (r *run) startOwnServer(ctx context.Context) (_ link.Target, stop func() error, _ error) {
	adapter, err := r.opener.Open()
	if err != nil {
		return link.Target{}, nil, err
	}
	// Its failures reach the client as verdicts.
	s, err := server.Listen(adapter, dat.AnyQualifier, ownServerMemory, cli.NewConsole("", io.Discard, io.Discard))
	if err != nil {
		return link.Target{}, nil, errors.Join(err, adapter.Close())
	}
	ctx, cancel := context.WithCancel(ctx)
	done := make(chan struct{})
	go func() {
		defer close(done)
		_, _ = s.Serve(ctx) // it ends by being cancelled
	}()
	return link.Target{Addr: adapter.Addr(), First: s.Qualifier()}, func() error {
		cancel()
		<-done
		return adapter.CloseGraceful() // which fails if the server left anything behind
	}, nil
}
