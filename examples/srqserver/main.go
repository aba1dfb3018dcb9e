// Srqserver shows a server that has many clients on one shared receive queue and
// one EVD, and that hands them to another server when it is drained.
//
// It starts two servers, and clients that know only the first. Each client asks a
// question, the first server is drained, and each asks again: it learns that it was
// disconnected, connects to the same address, and is redirected to the second.
//
//	go run ./examples/srqserver                on soft and loopback
//	go run ./examples/srqserver -adapter ib0
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"

	"github.com/udapl/udapl/ia"
)

func main() {
	log.SetFlags(0)
	log.SetOutput(os.Stdout)
	name := flag.String("adapter", "soft:127.0.0.1", "the adapter to open")
	clients := flag.Uint("clients", 3, "how many clients to start")
	flag.Parse()
	if err := run(*name, *clients); err != nil {
		fmt.Fprintln(os.Stderr, "srqserver:", err)
		os.Exit(1)
	}
}

func run(name string, count uint) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	adapter, err := ia.Open(name, ia.Config{})
	if err != nil {
		return err
	}
	defer adapter.Close() // ends everything that is made from it

	second, err := newServer(adapter, "second", nil)
	if err != nil {
		return err
	}
	first, err := newServer(adapter, "first", second.point)
	if err != nil {
		return err
	}
	for _, s := range []*server{first, second} {
		log.Printf("%s server: listening on %v", s.name, s.point.Addr())
		go func() { fail(s.serve(ctx)) }()
	}

	clients := make([]*client, count)
	for i := range clients {
		if clients[i], err = newClient(adapter, fmt.Sprint("client ", i+1), first.point.Addr()); err != nil {
			return err
		}
	}
	if err := askAll(ctx, clients, "hello"); err != nil {
		return err
	}
	if err := first.drain(ctx); err != nil {
		return err
	}
	log.Print("first server: drained")
	return askAll(ctx, clients, "hello again")
}

// askAll has all the clients ask at once.
func askAll(ctx context.Context, clients []*client, question string) (err error) {
	done := make(chan error)
	for _, c := range clients {
		go func() {
			answer, err := c.ask(ctx, question)
			if err == nil {
				log.Printf("%s: got %q", c.name, answer)
			}
			done <- err
		}()
	}
	for range clients {
		if failure := <-done; err == nil {
			err = failure
		}
	}
	if cause := context.Cause(ctx); cause != nil {
		return cause
	}
	return err
}
