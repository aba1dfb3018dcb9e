package workload

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"
)

const lastPath = "/last"

func (s Spec) serveHTTP(listener net.Listener) error {
	body, server := touched(s.Size), new(http.Server)
	stopped := make(chan error)
	server.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = w.Write(body) // the client checks it
		if r.URL.Path == lastPath {
			go func() { stopped <- server.Shutdown(context.Background()) }()
		}
	})
	if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return <-stopped
}

func (s Spec) driveHTTP(dial dialer) (Sample, error) {
	client := http.Client{Transport: &http.Transport{
		MaxIdleConnsPerHost: s.Depth, MaxConnsPerHost: s.Depth,
		DialContext: func(context.Context, string, string) (net.Conn, error) { return dial() },
	}}
	defer client.CloseIdleConnections()
	get := func(url string) error {
		response, err := client.Get(url)
		if err != nil {
			return err
		}
		defer response.Body.Close()
		_, err = io.Copy(io.Discard, response.Body)
		return err
	}
	sample, err := s.timed(inParallel(s.Depth, func(int) phase { return repeat(func() error { return get("http://server/") }) }), nil)
	return sample, errors.Join(err, get("http://server"+lastPath))
}

// inParallel makes a phase of so many goroutines, each with a phase of its own.
func inParallel(goroutines int, phaseOf func(goroutine int) phase) phase {
	return func(deadline time.Time) (int, error) {
		var total atomic.Int64
		var running sync.WaitGroup
		errs := make([]error, goroutines)
		for i := range goroutines {
			running.Go(func() {
				var operations int
				operations, errs[i] = phaseOf(i)(deadline)
				total.Add(int64(operations))
			})
		}
		running.Wait()
		return int(total.Load()), errors.Join(errs...)
	}
}
