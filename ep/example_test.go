package ep_test

import (
	"context"
	"encoding/binary"
	"fmt"
	"log"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/ep"
	"github.com/udapl/udapl/evd"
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

// next returns the next event, and stops the program if that is a failure.
func next(events *evd.EVD) dat.Event {
	event := must(events.Wait(context.Background()))
	check(event.Err)
	return event
}

// A client works on a server's memory, which needs nothing from the server but its
// accept.
func Example() {
	adapter := must(ia.Open("soft:127.0.0.1", ia.Config{}))
	defer adapter.Close()
	zone := must(adapter.NewPZ())

	serverEvents := must(evd.New(adapter, evd.Config{}))
	server := must(ep.New(zone, ep.Config{EVD: serverEvents}))
	counter := must(zone.Register(make([]byte, 8), dat.RemoteWrite|dat.RemoteAtomic))
	service := must(adapter.Listen(dat.AnyQualifier, serverEvents, ia.ListenOptions{}))
	go func() {
		check(server.Accept(next(serverEvents).CR, ep.AcceptOptions{PrivateData: counter.Remote().Encode()}))
	}()

	events := must(evd.New(adapter, evd.Config{}))
	client := must(ep.New(zone, ep.Config{EVD: events}))
	check(client.Connect(adapter.Addr(), service.Qualifier(), ep.ConnectOptions{}))
	remote := must(dat.ParseRemote(next(events).PrivateData))

	local := must(zone.Register(make([]byte, 16), dat.LocalAccess))
	start, old := local.Segment(0, 8), local.Segment(8, 8)
	binary.NativeEndian.PutUint64(start.Bytes(), 41)
	must(client.Post([]dat.Request{
		{Op: dat.OpWrite, Flags: dat.CompletionSuppress, Remote: remote, Segments: []dat.Segment{start}},
		{Op: dat.OpFetchAdd, Operand: 1, Remote: remote, Segments: []dat.Segment{old}},
	}))
	fmt.Println(next(events).Op, binary.NativeEndian.Uint64(old.Bytes()))

	check(client.Disconnect(dat.Graceful))
	fmt.Println(next(events).Number)
	// Output:
	// DAT_IB_DTO_FETCH_ADD 41
	// DAT_CONNECTION_EVENT_DISCONNECTED
}

// A message to any endpoint on a shared receive queue takes one of its receives.
func ExampleSRQ() {
	adapter := must(ia.Open("soft:127.0.0.1", ia.Config{}))
	defer adapter.Close()
	zone := must(adapter.NewPZ())

	srq := must(ep.NewSRQ(zone, ep.SRQConfig{}))
	inbox := must(zone.Register(make([]byte, 64), dat.LocalWrite))
	check(srq.PostRecv(0, inbox.All()))
	serverEvents := must(evd.New(adapter, evd.Config{}))
	server := must(ep.New(zone, ep.Config{EVD: serverEvents, SRQ: srq}))
	server.SetConsumerContext("first client")
	service := must(adapter.Listen(dat.AnyQualifier, serverEvents, ia.ListenOptions{}))

	events := must(evd.New(adapter, evd.Config{}))
	client := must(ep.New(zone, ep.Config{EVD: events}))
	check(client.Connect(adapter.Addr(), service.Qualifier(), ep.ConnectOptions{}))
	check(server.Accept(next(serverEvents).CR, ep.AcceptOptions{}))
	next(events) // Established
	check(client.PostSend(0, dat.CompletionDefault, must(zone.Register([]byte("hello"), dat.LocalRead)).All()))

	next(serverEvents) // Established
	message := next(serverEvents)
	fmt.Printf("%s: %s\n", message.EP.ConsumerContext(), inbox.Bytes()[:message.Length])
	// Output: first client: hello
}
