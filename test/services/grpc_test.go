//go:build linux

package services

import (
	"bytes"
	"context"
	"io"
	"net"
	"os"
	"os/signal"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	pb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/status"

	"github.com/udapl/udapl/internal/testenv"
)

type grpcEcho struct {
	pb.UnimplementedBenchmarkServiceServer
}

func (grpcEcho) UnaryCall(_ context.Context, request *pb.SimpleRequest) (*pb.SimpleResponse, error) {
	return &pb.SimpleResponse{Payload: request.GetPayload()}, nil
}

func (grpcEcho) StreamingCall(stream pb.BenchmarkService_StreamingCallServer) error {
	for {
		request, err := stream.Recv()
		if err == io.EOF { //nolint:errorlint // gRPC ends a stream with the bare value.
			return nil
		}
		if err == nil {
			err = stream.Send(&pb.SimpleResponse{Payload: request.GetPayload()})
		}
		if err != nil {
			return err
		}
	}
}

// serveGRPC stops gracefully at an interrupt, and its process exits at once.
func serveGRPC(listener net.Listener) {
	server := grpc.NewServer()
	pb.RegisterBenchmarkServiceServer(server, grpcEcho{})
	interrupted, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	context.AfterFunc(interrupted, server.GracefulStop)
	must(0, server.Serve(listener))
}

func dialGRPC(s server) (*grpc.ClientConn, pb.BenchmarkServiceClient) {
	conn := must(grpc.NewClient("passthrough:"+s.address, grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(ctx context.Context, address string) (net.Conn, error) {
			return s.dialer.DialContext(ctx, "tcp", address)
		})))
	s.t.Cleanup(func() { conn.Close() })
	return conn, pb.NewBenchmarkServiceClient(conn)
}

func request(size int) *pb.SimpleRequest {
	return &pb.SimpleRequest{Payload: &pb.Payload{Body: noise(size)}}
}

func TestGRPCCallsAtOnce(t *testing.T) {
	testenv.EachAdapter(t, func(t *testing.T, a testenv.Adapter) {
		s := startServer(t, a, "grpc")
		_, client := dialGRPC(s)
		ctx := within(t, testenv.Patience)
		var calling sync.WaitGroup
		for caller := range 22 {
			calling.Go(func() {
				for range 3 {
					response, err := client.UnaryCall(ctx, request(1<<caller))
					if assert.NoError(t, err) {
						assert.True(t, bytes.Equal(noise(1<<caller), response.GetPayload().GetBody()), "the bytes differ")
					}
				}
			})
		}
		calling.Wait()

		s.Signal(os.Kill)
		s.Wait()
		_, err := client.UnaryCall(ctx, request(1))
		assert.Equal(t, codes.Unavailable, status.Code(err))
	})
}

func TestGRPCStreamOutlastsAGracefulStop(t *testing.T) {
	testenv.EachAdapter(t, func(t *testing.T, a testenv.Adapter) {
		s := startServer(t, a, "grpc")
		_, client := dialGRPC(s)
		stream := must(client.StreamingCall(within(t, testenv.Patience)))
		for size := range 50 {
			require.NoError(t, stream.Send(request(size*1000)))
			require.True(t, bytes.Equal(noise(size*1000), must(stream.Recv()).GetPayload().GetBody()), "the bytes differ")
			if size == 0 {
				s.Signal(os.Interrupt)
			}
		}
		require.NoError(t, stream.CloseSend())
		_, err := stream.Recv()
		require.Equal(t, io.EOF, err)
		require.Zero(t, s.Wait())
	})
}

func TestGRPCLimitsHoldAgainstAFrozenServer(t *testing.T) {
	eachFreezable(t, func(t *testing.T, a testenv.Adapter) {
		s := startServer(t, a, "grpc")
		conn, client := dialGRPC(s)
		timeOut := func(size int) {
			promptly(t, "a call", func() {
				_, err := client.UnaryCall(within(t, limit), request(size))
				require.Equal(t, codes.DeadlineExceeded, status.Code(err))
			})
		}
		must(client.UnaryCall(within(t, testenv.Patience), request(1)))
		s.freeze()
		for range 6 {
			timeOut(100)
		}
		promptly(t, "Close", func() { require.NoError(t, conn.Close()) })

		s.thaw()
		_, client = dialGRPC(s)
		must(client.UnaryCall(within(t, testenv.Patience), request(1)))
		s.freeze()
		timeOut(1 << 20)
		s.thaw()
		must(client.UnaryCall(within(t, testenv.Patience), request(1)))
	})
}
