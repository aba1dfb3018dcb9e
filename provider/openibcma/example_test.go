package openibcma_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/ep"
	"github.com/udapl/udapl/evd"
	"github.com/udapl/udapl/ia"
	"github.com/udapl/udapl/provider/openibcma"
)

// A failed connection says why. This server never answers.
func Example() {
	provider := openibcma.New(openibcma.Config{AddrRetries: dat.None, DisconnectTimeout: time.Second})
	adapter, err := ia.Open("soft:127.0.0.1", ia.Config{Provider: provider})
	if err != nil {
		log.Fatal(err)
	}
	defer adapter.Close()
	silent, _ := adapter.Listen(dat.AnyQualifier, adapter.AsyncEVD(), ia.ListenOptions{})

	zone, _ := adapter.NewPZ()
	events, _ := evd.New(adapter, evd.Config{})
	client, _ := ep.New(zone, ep.Config{EVD: events})
	_ = client.Connect(adapter.Addr(), silent.Qualifier(), ep.ConnectOptions{Timeout: 50 * time.Millisecond})

	event, _ := events.Wait(context.Background())
	if cause, ok := errors.AsType[*openibcma.Cause](event.Err); ok {
		fmt.Println(cause.Number, cause.Event, cause.Remote.Addr())
	}
	// Output: DAT_CONNECTION_EVENT_TIMED_OUT timeout 127.0.0.1
}
