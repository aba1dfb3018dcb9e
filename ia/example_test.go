package ia_test

import (
	"context"
	"fmt"
	"log"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/ep"
	"github.com/udapl/udapl/ia"
)

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func ExampleOpen() {
	adapter := must(ia.Open("soft:127.0.0.1", ia.Config{}))
	defer adapter.Close()

	attributes := adapter.Attributes()
	fmt.Println(attributes.Device, attributes.Transport, attributes.Addr, attributes.Atomics)
	// Output: soft iWARP 127.0.0.1 true
}

func ExamplePZ_Register() {
	adapter := must(ia.Open("soft:127.0.0.1", ia.Config{}))
	defer adapter.Close()
	zone := must(adapter.NewPZ())

	// This program may send from the slice, and a peer that is given Remote may read it.
	region := must(zone.Register([]byte("hello, world"), dat.LocalRead|dat.RemoteRead))
	defer region.Close()
	fmt.Printf("%s, of %d bytes\n", region.Segment(7, 5).Bytes(), region.Remote().Length)
	// Output: world, of 12 bytes
}

// A server sees a request's private data before it answers. Here both ends share an
// adapter and an EVD.
func ExampleIA_Listen() {
	ctx := context.Background()
	adapter := must(ia.Open("soft:127.0.0.1", ia.Config{}))
	defer adapter.Close()
	events := adapter.AsyncEVD()
	service := must(adapter.Listen(dat.AnyQualifier, events, ia.ListenOptions{}))

	client := must(ep.New(must(adapter.NewPZ()), ep.Config{EVD: events}))
	check(client.Connect(adapter.Addr(), service.Qualifier(), ep.ConnectOptions{PrivateData: []byte("v1")}))

	request := must(events.Wait(ctx))
	fmt.Printf("%v %s\n", request.Number, request.PrivateData)
	check(request.CR.Reject([]byte("v2 only")))

	answer := must(events.Wait(ctx))
	fmt.Printf("%v %s\n", answer.Number, answer.PrivateData)
	// Output:
	// DAT_CONNECTION_REQUEST_EVENT v1
	// DAT_CONNECTION_EVENT_PEER_REJECTED v2 only
}
