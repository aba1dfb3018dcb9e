package workload

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"runtime"
	"sync"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/dat/datmsg"
	"github.com/udapl/udapl/examples/kv/store"
)

const (
	kvSlots, kvKeys = 1 << 14, 1 << 10
	// One operation in this many is a PUT.
	putEvery = 10
)

type kvClient interface {
	Get(ctx context.Context, key []byte, buffer *[store.SlotSize]byte) ([]byte, error)
	Put(ctx context.Context, key, value []byte) error
}

func (s Spec) serveKV(ctx context.Context, ready func(uint16)) (Sample, error) {
	if !s.Datnet {
		return s.serveNetwork(ready, serveSocketStore)
	}
	server := &store.Server{Table: make([]byte, kvSlots*store.SlotSize)}
	return s.serveDatmsg(ctx, ready, server.Table, func(conn *datmsg.Conn, table dat.Remote) error { return server.Serve(ctx, conn, table) })
}

func (s Spec) driveKV(ctx context.Context, port uint16) (Sample, error) {
	if !s.Datnet {
		return s.driveNetwork(ctx, port, func(dial dialer) (Sample, error) {
			conn, err := dial()
			if err != nil {
				return nil, err
			}
			defer conn.Close()
			return s.useStore(newSocketStore(conn, s.Depth))
		})
	}
	return s.driveDatmsg(ctx, port, func(conn *datmsg.Conn) (Sample, error) {
		client, err := store.NewClient(ctx, conn)
		if err != nil {
			return nil, err
		}
		return s.useStore(client)
	})
}

// useStore gives no context that can end, since the store on a socket would ignore it.
func (s Spec) useStore(client kvClient) (Sample, error) {
	ctx, value, keys := context.Background(), touched(s.Size), make([][]byte, kvKeys)
	for i := range keys {
		keys[i] = fmt.Append(nil, "key ", i)
		if err := client.Put(ctx, keys[i], value); err != nil {
			return nil, err
		}
	}
	return s.timed(inParallel(s.Depth, func(goroutine int) phase {
		step, buffer := goroutine*kvKeys/s.Depth, new([store.SlotSize]byte)
		return repeat(func() error {
			step++
			if step%putEvery == 0 {
				return client.Put(ctx, keys[step%kvKeys], value)
			}
			got, err := client.Get(ctx, keys[step%kvKeys], buffer)
			if err == nil && len(got) != len(value) {
				return errors.New("a GET gave the wrong value")
			}
			return err
		})
	}), nil)
}

// The store on a socket is as quick as one can fairly be made: requests are pipelined,
// both ends gather their writes, and the server has a Go map. A request is a key and
// a value, which is empty for a GET. A reply is a value. A byte gives each one's length.

func writeField(w *bufio.Writer, field []byte) {
	_ = w.WriteByte(byte(len(field))) // Flush reports a failure
	_, _ = w.Write(field)
}

func readField(r *bufio.Reader, buffer *[store.SlotSize]byte) ([]byte, error) {
	length, err := r.ReadByte()
	if err != nil {
		return nil, err
	}
	_, err = io.ReadFull(r, buffer[:length])
	return buffer[:length], err
}

func serveSocketStore(listener net.Listener) error {
	conn, err := listener.Accept()
	if err != nil {
		return err
	}
	defer conn.Close()
	r, w, table := bufio.NewReaderSize(conn, 64<<10), bufio.NewWriterSize(conn, 64<<10), map[string][]byte{}
	for keyBuffer, valueBuffer := new([store.SlotSize]byte), new([store.SlotSize]byte); ; {
		key, err := readField(r, keyBuffer)
		if err != nil {
			return err
		}
		value, err := readField(r, valueBuffer)
		if err != nil {
			return err
		}
		if len(value) == 0 {
			writeField(w, table[string(key)])
		} else {
			table[string(key)] = append(table[string(key)][:0], value...)
			writeField(w, nil)
		}
		if r.Buffered() == 0 {
			if err := w.Flush(); err != nil {
				return err
			}
		}
	}
}

type socketStore struct {
	mu       sync.Mutex
	w        *bufio.Writer
	flushDue bool
	waiting  chan *socketCall // in the order of the requests
	calls    sync.Pool
}

type socketCall struct {
	buffer *[store.SlotSize]byte
	reply  []byte
	done   chan error
}

func newSocketStore(conn net.Conn, callers int) *socketStore {
	c := &socketStore{w: bufio.NewWriterSize(conn, 64<<10), waiting: make(chan *socketCall, callers)}
	c.calls.New = func() any { return &socketCall{done: make(chan error, 1)} }
	go func() { // which lasts as long as the process
		r := bufio.NewReaderSize(conn, 64<<10)
		for call := range c.waiting {
			var err error
			call.reply, err = readField(r, call.buffer)
			call.done <- err
		}
	}()
	return c
}

func (c *socketStore) call(key, value []byte, buffer *[store.SlotSize]byte) ([]byte, error) {
	call := c.calls.Get().(*socketCall)
	defer c.calls.Put(call)
	call.buffer = buffer
	c.mu.Lock()
	writeField(c.w, key)
	writeField(c.w, value)
	c.waiting <- call
	flushes := !c.flushDue
	c.flushDue = true
	c.mu.Unlock()
	if flushes {
		runtime.Gosched() // so that other callers' requests share the system call
		c.mu.Lock()
		_ = c.w.Flush() // the reply's read fails too
		c.flushDue = false
		c.mu.Unlock()
	}
	err := <-call.done
	return call.reply, err
}

func (c *socketStore) Get(_ context.Context, key []byte, buffer *[store.SlotSize]byte) ([]byte, error) {
	return c.call(key, nil, buffer)
}

var noReply [store.SlotSize]byte

func (c *socketStore) Put(_ context.Context, key, value []byte) error {
	_, err := c.call(key, value, &noReply)
	return err
}
