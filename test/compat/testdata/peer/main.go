// Peer is either end of a test between two versions. It may use only what the
// first release has.
//
//	peer ADAPTER PORT echo|upload SERVER-WINDOW CLIENT-WINDOW
//	peer ADAPTER PORT redirect
//
// With port 0 it is the server, and prints its port.
package main

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"net"
	"os"
	"strconv"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/dat/datnet"
	"github.com/udapl/udapl/ep"
	"github.com/udapl/udapl/evd"
	"github.com/udapl/udapl/ia"
)

var ctx = context.Background()

func main() {
	adapter := must(ia.Open(os.Args[1], ia.Config{}))
	port, test := number(2), os.Args[3]
	switch {
	case test == "redirect" && port == 0:
		redirect(adapter)
	case test == "redirect":
		followRedirect(adapter, dat.Qualifier(port))
	case port == 0:
		serveStream(adapter, test, number(4))
	default:
		dialStream(adapter, test, port, number(5))
	}
}

func number(argument int) int { return must(strconv.Atoi(os.Args[argument])) }

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func same(got, want []byte) {
	if !bytes.Equal(got, want) {
		log.Fatalf("got %d bytes, which are not the %d that were sent", len(got), len(want))
	}
}

// content is several windows long.
func content() []byte {
	data := make([]byte, 3<<20+1)
	must(rand.NewChaCha8([32]byte{}).Read(data))
	return data
}

func serveStream(adapter *ia.IA, test string, window int) {
	listener := must(datnet.Listen(adapter, 0, datnet.Config{Window: window}))

	fmt.Printf("listening on %d\n", listener.Addr().(*net.TCPAddr).Port)
	conn := must(listener.Accept())
	if test == "echo" {
		must(io.Copy(conn, conn))
	} else {
		same(must(io.ReadAll(conn)), content())
	}
	check(conn.Close())
}

// dialStream exits straight after its Close, which must lose nothing.
func dialStream(adapter *ia.IA, test string, port, window int) {
	conn := must(datnet.Dial(ctx, adapter, fmt.Sprint("127.0.0.1:", port), datnet.Config{Window: window}))
	write := func() {
		random := rand.New(rand.NewPCG(1, 2))
		for data := content(); len(data) > 0; {
			size := min(len(data), 1+random.IntN(1<<random.IntN(19)))
			data = data[must(conn.Write(data[:size])):]
		}
	}
	if test == "echo" {
		go func() {
			write()
			check(conn.(*datnet.Conn).CloseWrite())
		}()
		same(must(io.ReadAll(conn)), content())
	} else {
		write()
	}
	check(conn.Close())
}

func expect(events *evd.EVD, want dat.EventNumber) dat.Event {
	event := must(events.Wait(ctx))
	if event.Number != want {
		log.Fatalf("got %v (%v), not %v", event.Number, event.Err, want)
	}
	return event
}

func newEndpoint(adapter *ia.IA, events *evd.EVD) *ep.EP {
	return must(ep.New(must(adapter.NewPZ()), ep.Config{EVD: events}))
}

var greeting = []byte("hello")

// redirect sends its client on twice: by qualifier, and then by address, qualifier and path.
func redirect(adapter *ia.IA) {
	events := must(evd.New(adapter, evd.Config{}))
	var points [3]*ia.ServicePoint
	for i := range points {
		points[i] = must(adapter.Listen(dat.AnyQualifier, events, ia.ListenOptions{}))
	}
	request := func(at *ia.ServicePoint) dat.CR {
		event := expect(events, dat.ConnectionRequest)
		if event.Source != dat.Handle(at) {
			log.Fatal("the request came to the wrong service point")
		}
		same(event.PrivateData, greeting)
		return event.CR
	}
	fmt.Printf("listening on %d\n", points[0].Qualifier())
	check(request(points[0]).Redirect(dat.Redirect{Qualifier: points[1].Qualifier()}))
	check(request(points[1]).Redirect(dat.Redirect{Addr: adapter.Addr(), Qualifier: points[2].Qualifier(), Path: dat.Path{QP: 1}}))
	check(newEndpoint(adapter, events).Accept(request(points[2]), ep.AcceptOptions{}))
	expect(events, dat.Established)
	expect(events, dat.Disconnected)
}

func followRedirect(adapter *ia.IA, first dat.Qualifier) {
	events := must(evd.New(adapter, evd.Config{}))
	endpoint := newEndpoint(adapter, events)
	check(endpoint.Connect(adapter.Addr(), first, ep.ConnectOptions{PrivateData: greeting}))
	expect(events, dat.Established)
	if must(endpoint.Query()).Remote.Port() == first.Port() {
		log.Fatal("the connection was not redirected")
	}
	check(endpoint.Disconnect(dat.Graceful))
	expect(events, dat.Disconnected)
}
