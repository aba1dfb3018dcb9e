// Dapltest tests and measures DAT adapters. It takes the command line of C uDAPL's
// dapltest, and works with that as its client or its server.
//
//	dapltest --regress
//	dapltest -T S
//	dapltest -T T -s HOST -V client SR 256 server RW 4096 server SR 256
//	dapltest -T P -s HOST RW 65536
//	dapltest -T Q -s HOST
//
// Run dapltest --help for the rest, or see docs/dapltest.md.
package main

import (
	"github.com/udapl/udapl/cmd/dapltest/internal/tool"
	"github.com/udapl/udapl/cmd/internal/cli"
)

func main() { cli.Main("dapltest", tool.Run) }
