// Dtest checks an RDMA connection and measures it: RDMA write, RDMA read, message
// ping-pong and the connection rate. Its peer is another dtest, or C uDAPL's.
//
//	dtest --self               # both ends in this process, on any machine
//	dtest -s -P ib0            # the server
//	dtest -P ib0 -h HOST       # the client
//	dtest --list               # the adapters
//
// See dtest --help, and docs/dtest.md.
package main

import (
	"github.com/udapl/udapl/cmd/dtest/internal/dtest"
	"github.com/udapl/udapl/cmd/internal/cli"
)

func main() { cli.Main("dtest", dtest.Run) }
