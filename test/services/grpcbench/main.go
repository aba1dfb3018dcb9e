// Command grpcbench is one end of the benchmark's gRPC rows. It is started as that
// command starts its own ends: grpcbench --end JSON.
package main

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/interop/grpc_testing"

	"github.com/udapl/udapl/dat/datnet"
	"github.com/udapl/udapl/ia"
)

type end struct {
	Spec struct {
		Duration     time.Duration
		Size, Depth  int
		Datnet, Unix bool
		Adapter      string
	}
	Server bool
	Port   uint16
}

func main() {
	var e end
	must(0, json.Unmarshal([]byte(os.Args[len(os.Args)-1]), &e))
	var adapter *ia.IA
	if e.Spec.Datnet {
		adapter = must(ia.Open(cmp.Or(e.Spec.Adapter, "soft")+":127.0.0.1", ia.Config{}))
		defer adapter.Close()
	}
	sample := map[string]float64{}
	if e.Server {
		e.serve(adapter)
	} else {
		sample["operations"], sample["seconds"] = e.drive(adapter)
	}
	must(0, json.NewEncoder(os.Stdout).Encode(sample))
}

func (e end) socket() (network, address string) {
	if e.Spec.Unix {
		return "unix", fmt.Sprint("@udapl-bench-", e.Port)
	}
	return "tcp", fmt.Sprint("127.0.0.1:", e.Port)
}

// echo serves until a client opens a stream.
type echo struct {
	grpc_testing.UnimplementedBenchmarkServiceServer
	server *grpc.Server
}

func (echo) UnaryCall(_ context.Context, request *grpc_testing.SimpleRequest) (*grpc_testing.SimpleResponse, error) {
	return &grpc_testing.SimpleResponse{Payload: request.GetPayload()}, nil
}

func (e echo) StreamingCall(grpc_testing.BenchmarkService_StreamingCallServer) error {
	go e.server.GracefulStop()
	return nil
}

func (e end) serve(adapter *ia.IA) {
	var listener net.Listener
	if e.Spec.Unix {
		e.Port = uint16(os.Getpid())
	}
	if adapter != nil {
		listener = must(datnet.Listen(adapter, 0, datnet.Config{}))
	} else {
		listener = must(net.Listen(e.socket()))
	}
	if addr, ok := listener.Addr().(*net.TCPAddr); ok {
		e.Port = uint16(addr.Port)
	}
	fmt.Println(e.Port)
	server := grpc.NewServer()
	grpc_testing.RegisterBenchmarkServiceServer(server, echo{server: server})
	must(0, server.Serve(listener))
}

func (e end) drive(adapter *ia.IA) (operations, seconds float64) {
	ctx, dial := context.Background(), new(net.Dialer).DialContext
	if adapter != nil {
		dial = datnet.Dialer{Adapter: adapter}.DialContext
	}
	conn := must(grpc.NewClient("passthrough:server", grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) {
			network, address := e.socket()
			return dial(ctx, network, address)
		})))
	defer conn.Close()
	client := grpc_testing.NewBenchmarkServiceClient(conn)
	request := &grpc_testing.SimpleRequest{Payload: &grpc_testing.Payload{Body: make([]byte, e.Spec.Size)}}
	callFor := func(duration time.Duration) float64 {
		var calls atomic.Int64
		var calling sync.WaitGroup
		deadline := time.Now().Add(duration)
		for range e.Spec.Depth {
			calling.Go(func() {
				for more := true; more; more = time.Now().Before(deadline) {
					must(client.UnaryCall(ctx, request))
					calls.Add(1)
				}
			})
		}
		calling.Wait()
		return float64(calls.Load())
	}
	callFor(e.Spec.Duration / 8)
	start := time.Now()
	operations = callFor(e.Spec.Duration)
	seconds = time.Since(start).Seconds()
	if _, err := must(client.StreamingCall(ctx)).Recv(); err != io.EOF { //nolint:errorlint // gRPC ends a stream with the bare value.
		log.Panic(err)
	}
	return operations, seconds
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}
