// Filecopy copies a file by RDMA read, and checks its SHA-256.
//
// The sender registers the file's bytes and tells the receiver where they are, as
// it accepts the connection. From then on it only waits: the receiver pulls.
//
//	go run ./examples/filecopy SOURCE COPY          both ends, on soft and loopback
//	go run ./examples/filecopy -adapter ib0 SOURCE COPY
//
// Between two machines, where anyone who can connect gets the file:
//
//	filecopy -adapter ib0 -serve SOURCE             prints ADDRESS:PORT
//	filecopy -adapter ib0 -from ADDRESS:PORT COPY
//
// The receiver's exit status is the verdict. The sender learns only that it has gone.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"net/netip"
	"os"
	"os/signal"

	"github.com/udapl/udapl/ia"
)

func main() {
	log.SetFlags(0)
	var from netip.AddrPort
	name := flag.String("adapter", "soft:127.0.0.1", "the adapter to open")
	serve := flag.Bool("serve", false, "only offer SOURCE, to one receiver")
	flag.TextVar(&from, "from", from, "only make COPY, from the sender at this `address:port`")
	flag.Parse()
	if err := run(*name, *serve, from, flag.Args()); err != nil {
		log.Fatal("filecopy: ", err)
	}
}

func run(name string, serve bool, from netip.AddrPort, paths []string) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	adapter, err := ia.Open(name, ia.Config{})
	if err != nil {
		return err
	}
	defer adapter.Close() // ends everything that is made from it

	switch {
	case from.IsValid() && !serve && len(paths) == 1:
		return receive(ctx, adapter, from, paths[0])
	case from.IsValid() || serve && len(paths) != 1 || !serve && len(paths) != 2:
		return errors.New("give SOURCE COPY, or -serve SOURCE, or -from ADDRESS:PORT COPY")
	}
	s, err := newSender(adapter, paths[0])
	if err != nil {
		return err
	}
	if serve {
		fmt.Println("serving on", s.point.Addr())
		return s.serve(ctx)
	}
	served := make(chan error, 1)
	go func() { served <- s.serve(ctx) }()
	if err := receive(ctx, adapter, s.point.Addr(), paths[1]); err != nil {
		return err
	}
	return <-served
}
