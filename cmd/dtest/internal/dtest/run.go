// Package dtest is the dtest command.
package dtest

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"strings"

	"github.com/udapl/udapl/cmd/internal/cli"
)

// Run is the whole command, as a [cli.Tool].
func Run(ctx context.Context, console *cli.Console, args []string) error {
	o, err := parseOptions(console, args)
	if err != nil {
		return err
	}
	var r *report
	switch {
	case o.list:
		return list(console, o.JSON)
	case o.self:
		r, err = runSelf(ctx, console, *o)
	case o.host != "":
		r, err = withEnd(console, o, roleClient, func(e *end) error { return runClient(ctx, e) })
	default:
		ready := false
		r, err = withEnd(console, o, roleServer, func(e *end) error {
			return runServer(ctx, e, func(netip.AddrPort) { ready = true })
		})
		if o.stay && ready {
			return err // each run has had its report
		}
	}
	return r.publish(console, o, err)
}

// runSelf runs a server beside a client, and returns the client's report.
func runSelf(ctx context.Context, console *cli.Console, o options) (*report, error) {
	const loopback = "127.0.0.1"
	if !strings.HasPrefix(o.adapterName, "soft:") {
		o.adapterName = "soft:" + loopback
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	ready, served := make(chan netip.AddrPort, 1), make(chan error, 1)
	go func(o options) {
		_, err := withEnd(console, &o, roleServer, func(e *end) error {
			return runServer(ctx, e, func(at netip.AddrPort) { ready <- at })
		})
		served <- err
	}(o)
	select {
	case at := <-ready:
		o.host, o.port = at.Addr().String(), int(at.Port())
		if at.Addr().IsUnspecified() {
			o.host = loopback
		}
	case err := <-served:
		return &report{Role: roleClient}, fmt.Errorf("server: %w", err)
	}

	r, err := withEnd(console, &o, roleClient, func(e *end) error { return runClient(ctx, e) })
	if err != nil {
		cancel() // the server may still be waiting for its client
	}
	if serverErr := <-served; serverErr != nil && (err == nil || !errors.Is(serverErr, context.Canceled)) {
		err = errors.Join(err, fmt.Errorf("server: %w", serverErr))
	}
	return r, err
}
