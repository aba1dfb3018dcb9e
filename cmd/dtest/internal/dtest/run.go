// Package dtest is the dtest command.
package dtest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"

	"github.com/udapl/udapl/cmd/internal/cli"
	"github.com/udapl/udapl/internal/registry"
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

// selfAdapter returns the adapter that --self opens for a -P, or "" if that is not
// an embedded device. One that would use every address is kept to loopback.
func selfAdapter(name string) string {
	target, err := registry.Resolve(cmp.Or(name, "soft"))
	switch {
	case name == cli.DefaultAdapter || !target.Embedded():
		return ""
	case err != nil || target.Addr.IsValid():
		return name // opening it reports any error
	}
	return cli.OnLoopback(target.Device)
}

// runSelf runs a server beside a client, and returns the client's report.
func runSelf(ctx context.Context, console *cli.Console, o options) (*report, error) {
	o.adapterName = selfAdapter(o.adapterName)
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
			o.host = "127.0.0.1"
		}
	case err := <-served:
		return &report{Role: roleClient}, fmt.Errorf("server: %w", err)
	}

	r, err := withEnd(console, &o, roleClient, func(e *end) error { return runClient(ctx, e) })
	if err != nil {
		cancel() // the server may still be waiting for its client
	}
	serverErr := <-served
	if serverErr != nil && (err == nil || !errors.Is(serverErr, context.Canceled)) {
		err = errors.Join(err, fmt.Errorf("server: %w", serverErr))
	}
	return r, err
}
