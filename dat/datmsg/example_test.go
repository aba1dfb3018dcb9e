package datmsg_test

import (
	"context"
	"fmt"
	"log"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/dat/datmsg"
	"github.com/udapl/udapl/ia"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

// A server exposes a counter and says where it is. The client takes tickets from it
// without the server's help.
func Example() {
	ctx := context.Background()
	adapter := must(ia.Open("soft:127.0.0.1", ia.Config{}))
	defer adapter.Close()

	listener := must(datmsg.Listen(adapter, 0, datmsg.Config{}))
	defer listener.Close()
	client := must(datmsg.Dial(ctx, adapter, listener.Addr().String(), datmsg.Config{}))
	defer client.Close()
	server := must(listener.Accept(ctx))
	defer server.Close()

	region := must(datmsg.Expose(adapter, make([]byte, 8), dat.RemoteAtomic))
	defer region.Close()
	must(0, server.Send(ctx, region.Remote().Encode()))

	counter := must(dat.ParseRemote(must(client.Recv(ctx, nil))))
	for range 3 {
		fmt.Println("ticket", must(client.FetchAdd(ctx, counter, 1)))
	}
	// Output:
	// ticket 0
	// ticket 1
	// ticket 2
}
