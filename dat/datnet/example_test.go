package datnet_test

import (
	"context"
	"fmt"
	"io"
	"log"
	"net/http"
	"os"

	"github.com/udapl/udapl/dat/datnet"
	"github.com/udapl/udapl/ia"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// An echo server, and a client that half-closes.
func Example() {
	adapter, err := ia.Open("soft:127.0.0.1", ia.Config{})
	check(err)
	defer adapter.Close()

	listener, err := datnet.Listen(adapter, 0, datnet.Config{})
	check(err)
	defer listener.Close()
	go func() {
		conn, err := listener.Accept()
		check(err)
		defer conn.Close()
		_, err = io.Copy(conn, conn)
		check(err)
	}()

	conn, err := datnet.Dial(context.Background(), adapter, listener.Addr().String(), datnet.Config{})
	check(err)
	defer conn.Close()
	fmt.Fprintln(conn, "hello over RDMA")
	check(conn.(*datnet.Conn).CloseWrite())
	_, err = io.Copy(os.Stdout, conn)
	check(err)
	// Output: hello over RDMA
}

// net/http needs only a listener and a way to dial. For TLS, use ServeTLS and an
// https URL as usual.
func Example_http() {
	adapter, err := ia.Open("soft:127.0.0.1", ia.Config{})
	check(err)
	defer adapter.Close()

	listener, err := datnet.Listen(adapter, 0, datnet.Config{})
	check(err)
	server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintf(w, "you asked for %q\n", r.URL.Path)
	})}
	defer server.Close()
	go func() { _ = server.Serve(listener) }()

	client := &http.Client{Transport: &http.Transport{DialContext: datnet.Dialer{Adapter: adapter}.DialContext}}
	response, err := client.Get("http://" + listener.Addr().String() + "/rdma")
	check(err)
	defer response.Body.Close()
	_, err = io.Copy(os.Stdout, response.Body)
	check(err)
	// Output: you asked for "/rdma"
}
