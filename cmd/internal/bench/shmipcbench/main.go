//go:build linux

// Command shmipcbench runs the benchmark's workloads on shmipc-go. It is a module of its
// own, so that udapl does not depend on that. It is started as the benchmark starts its
// own ends: shmipcbench --end JSON.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"net"
	"os"

	"github.com/cloudwego/shmipc-go"

	"github.com/udapl/udapl/cmd/internal/bench/workload"
)

func main() {
	if err := run(context.Background(), os.Args[len(os.Args)-1]); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, argument string) error {
	var end workload.End
	if err := json.Unmarshal([]byte(argument), &end); err != nil {
		return err
	}
	const silent = 5
	shmipc.SetLogLevel(silent) // It logs to standard output, where the sample goes.
	end.Spec.Network = new(network)
	sample, err := end.Run(ctx, func(port uint16) { fmt.Println(port) })
	clientLeft := errors.Is(err, shmipc.ErrEndOfStream) || errors.Is(err, shmipc.ErrStreamClosed) // in place of io.EOF
	if end.Server && clientLeft {
		sample, err = workload.Sample{}, nil
	}
	if err != nil {
		return err
	}
	return json.NewEncoder(os.Stdout).Encode(sample)
}

// network has one session, whose streams are the connections.
type network struct{ sessions *shmipc.SessionManager }

func address(port uint16) string { return fmt.Sprint("@udapl-bench-shmipc-", port) }

func (*network) Listen() (net.Listener, uint16, error) {
	port := uint16(os.Getpid())
	listener, err := shmipc.Listen(address(port))
	return listener, port, err
}

func (n *network) Dial(_ context.Context, port uint16) (_ net.Conn, err error) {
	if n.sessions == nil {
		config := shmipc.DefaultSessionManagerConfig()
		config.Network, config.Address, config.MemMapType = "unix", address(port), shmipc.MemMapTypeMemFd
		n.sessions, err = shmipc.NewSessionManager(config)
		if err != nil {
			return nil, err
		}
	}
	return n.sessions.GetStream()
}

// Close leaves the session to the end of the process.
func (*network) Close() error { return nil }
