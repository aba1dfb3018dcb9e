// Package server is dapltest -T S.
package server

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/udapl/udapl/cmd/dapltest/internal/link"
	"github.com/udapl/udapl/cmd/dapltest/internal/transaction"
	"github.com/udapl/udapl/cmd/dapltest/internal/wire"
	"github.com/udapl/udapl/cmd/internal/cli"
	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/evd"
	"github.com/udapl/udapl/ia"
)

// maxClients is how many clients are served at once. One more is rejected, and
// C's client then tries again.
const maxClients = 64

// Summary counts a server's clients.
type Summary struct {
	Passed int `json:"passed"`
	// Failed counts the tests that began and did not finish.
	Failed int `json:"failed"`
	// Invalid counts those of them in which the server found wrong data.
	Invalid int `json:"invalid"`
	// Refused counts the clients that never got a test.
	Refused int `json:"refused"`
}

// Server serves clients on one qualifier.
type Server struct {
	// Debug has each test reported when it starts, too. Set it before Serve.
	Debug bool

	adapter    *link.Adapter
	console    *cli.Console
	requests   *evd.EVD
	point      *ia.ServicePoint
	qualifiers *qualifiers
	budget     budget

	mu      sync.Mutex
	summary Summary
}

// Listen starts to listen, on a free qualifier if given [dat.AnyQualifier]. The
// clients' buffers may take maxMemory bytes in all. Closing the adapter frees
// whatever Serve has not.
func Listen(adapter *link.Adapter, qualifier dat.Qualifier, maxMemory int, console *cli.Console) (*Server, error) {
	requests, err := evd.New(adapter.IA, evd.Config{})
	if err != nil {
		return nil, err
	}
	point, err := adapter.Listen(qualifier, requests, ia.ListenOptions{})
	if errors.Is(err, dat.ErrQualifierInUse) {
		err = fmt.Errorf("%w; choose another with -n", err)
	}
	if err != nil {
		return nil, err
	}
	return &Server{
		adapter: adapter, console: console, requests: requests, point: point,
		qualifiers: newQualifiers(qualifier), budget: budget{limit: int64(maxMemory)},
	}, nil
}

// Qualifier returns where the server listens.
func (s *Server) Qualifier() dat.Qualifier { return s.point.Qualifier() }

// Serve serves clients until one asks it to quit, and then lets the others
// finish. If ctx ends, so do they. A client's failure is its own: the server
// fails only by its adapter, or if it was sent wrong data.
func (s *Server) Serve(ctx context.Context) (Summary, error) {
	accepting, quit := context.WithCancel(ctx)
	defer quit()
	var clients sync.WaitGroup
	places := make(chan struct{}, maxClients)
	var err error
	for {
		var request dat.CR
		request, err = s.nextRequest(accepting)
		if err != nil {
			break
		}
		select {
		case places <- struct{}{}:
			clients.Go(func() {
				s.serveClient(ctx, request, quit)
				<-places
			})
		default:
			s.noteRefusal(peerName(request), errBusy)
			_ = request.Reject([]byte(errBusy.Error())) // it fails only if the client has gone
		}
	}
	if accepting.Err() != nil {
		err = nil
	}
	err = errors.Join(err, s.point.Close(), s.requests.Close())
	clients.Wait()
	err = errors.Join(err, ctx.Err())
	if err == nil && s.summary.Invalid > 0 {
		err = fmt.Errorf("validation failed in %d of the tests served", s.summary.Invalid)
	}
	return s.summary, err
}

var errBusy = fmt.Errorf("busy with %d clients", maxClients)

func (s *Server) nextRequest(ctx context.Context) (dat.CR, error) {
	event, err := s.requests.Wait(ctx)
	if err == nil && event.Number != dat.ConnectionRequest {
		err = &cli.EventError{Event: event}
	}
	return event.CR, err
}

func peerName(request dat.CR) string {
	param, err := request.Query()
	if err != nil {
		return "unknown"
	}
	return param.Remote.String()
}

func (s *Server) noteRefusal(client string, why error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.summary.Refused++
	s.console.Warnf("client %s refused: %v", client, why)
}

func (s *Server) noteResult(client string, command wire.Command, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err == nil {
		s.summary.Passed++
		s.console.Printf("client %s passed: %v", client, command)
		return
	}
	s.summary.Failed++
	if errors.Is(err, transaction.ErrValidation) {
		s.summary.Invalid++
	}
	s.console.Warnf("client %s failed: %v: %v", client, command, err)
}
