// Setup builds the provider for C programs, and prints the lines of dat.conf for
// this machine's adapters. It writes no file but the library.
//
//	go run ./cmd/libdapl/setup [FOLDER] >dat.conf
package main

import (
	"context"
	"strings"

	"github.com/udapl/udapl/cmd/internal/cli"
	"github.com/udapl/udapl/cmd/internal/libdapl"
	"github.com/udapl/udapl/internal/registry"
)

const help = `usage: setup [FOLDER]

Builds ` + registry.Library + ` in FOLDER, by default the current one, and prints a line of
dat.conf for each usable adapter. An embedded one gets the loopback address.`

func main() { cli.Main("setup", run) }

func run(ctx context.Context, console *cli.Console, args []string) error {
	folder := "."
	switch {
	case len(args) == 0:
	case args[0] == "-h" || args[0] == "--help":
		for line := range strings.SplitSeq(help, "\n") {
			console.Printf("%s", line)
		}
		return cli.ErrHelp
	case len(args) > 1 || strings.HasPrefix(args[0], "-"):
		return cli.Usagef("the only argument is a folder")
	default:
		folder = args[0]
	}
	library, err := libdapl.Build(ctx, folder)
	if err != nil {
		return err
	}
	listing, _ := registry.List()    // the error concerns the present dat.conf, which plays no part
	printed := make(map[string]bool) // an embedded device may be listed once for each address
	for _, adapter := range listing.Adapters {
		// An entry of the present file leads to a device that is listed under its own name too.
		device, _, _ := strings.Cut(adapter.Name, ":")
		if device != adapter.Device {
			continue
		}
		if adapter.Err != nil && !adapter.Embedded() {
			console.Warnf("leaving out %s: %v", adapter.Name, adapter.Err)
		}
		if adapter.Err != nil {
			continue
		}
		name, parameter := strings.ReplaceAll(adapter.Name, ":", "-"), adapter.Name
		if adapter.Embedded() {
			name, parameter = device, cli.OnLoopback(device)
		}
		if !printed[name] {
			printed[name] = true
			console.Printf("%s", strings.TrimSpace(libdapl.Entry("go-"+name, library, parameter)))
		}
	}
	return nil
}
