// Command kv runs both ends of a key-value store: go run ./examples/kv [ADAPTER]
package main

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"log"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/dat/datmsg"
	"github.com/udapl/udapl/examples/kv/store"
	"github.com/udapl/udapl/ia"
)

func main() {
	flag.Parse()
	ctx := context.Background()
	adapter := must(ia.Open(cmp.Or(flag.Arg(0), "soft:127.0.0.1"), ia.Config{}))
	defer adapter.Close()

	server := &store.Server{Table: make([]byte, 4096*store.SlotSize)}
	table := must(datmsg.Expose(adapter, server.Table, dat.RemoteRead))
	listener := must(datmsg.Listen(adapter, 0, datmsg.Config{MaxMessage: store.SlotSize}))
	go func() { _ = server.Serve(ctx, must(listener.Accept(ctx)), table.Remote()) }()

	conn := must(datmsg.Dial(ctx, adapter, listener.Addr().String(), datmsg.Config{}))
	defer conn.Close()
	client := must(store.NewClient(ctx, conn))
	must(0, client.Put(ctx, []byte("greeting"), []byte("hello")))
	fmt.Printf("%s\n", must(client.Get(ctx, []byte("greeting"), new([store.SlotSize]byte))))
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}
