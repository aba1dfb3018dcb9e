// Package store is a key-value store on datmsg. A GET reads the server's table without
// the server's help, and a PUT is a message. It is an example, and no stable API.
package store

import (
	"context"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"sync"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/dat/datmsg"
)

// SlotSize is the size of a slot: a checksum of the rest, the lengths of the key and
// of the value in a byte each, and then both. An unused slot is all zeros.
const SlotSize, headSize = 256, 6

// The errors of the store itself.
var (
	ErrNotFound = errors.New("no such key")
	ErrSize     = errors.New("a key needs a byte, and with its value has at most 250")
	ErrRefused  = errors.New("the table is full")
)

// Processors compute this polynomial themselves, however short the input.
var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func checksum(b []byte) uint32 { return crc32.Checksum(b, castagnoli) }

func entry(slot []byte) (key, value []byte, intact bool) {
	keyEnd, end := headSize+int(slot[4]), headSize+int(slot[4])+int(slot[5])
	if end > len(slot) || binary.BigEndian.Uint32(slot) != checksum(slot[4:end]) {
		return nil, nil, slot[4] == 0
	}
	return slot[headSize:keyEnd], slot[keyEnd:end], true
}

// find looks at slots from the key's own onwards, until one has the key or is unused.
// It reads a slot again if a PUT was changing it. The offset is negative if all are taken.
func find(key []byte, tableSize int, read func(offset int) ([]byte, error)) (offset int, value []byte, err error) {
	slots := uint32(tableSize / SlotSize)
	for tried := uint32(0); tried < slots; {
		offset = int((checksum(key)%slots+tried)%slots) * SlotSize
		slot, err := read(offset)
		if err != nil {
			return -1, nil, err
		}
		switch found, value, intact := entry(slot); {
		case intact && len(found) == 0:
			return offset, nil, ErrNotFound
		case intact && string(found) == string(key):
			return offset, value, nil
		case intact:
			tried++
		}
	}
	return -1, nil, ErrNotFound
}

// Server owns a table, whose memory is a whole number of slots.
type Server struct {
	Table []byte
	mu    sync.Mutex
}

// Serve tells a client where the exposed table is, and stores its PUTs until it leaves.
func (s *Server) Serve(ctx context.Context, conn *datmsg.Conn, table dat.Remote) error {
	defer conn.Close()
	for reply, slot := table.Encode(), make([]byte, SlotSize); ; {
		err := conn.Send(ctx, reply)
		if err == nil {
			slot, err = conn.Recv(ctx, slot)
		}
		if err != nil {
			return err
		}
		reply = append(reply[:0], s.put(slot))
	}
}

// put returns 1 if it stored the slot.
func (s *Server) put(message []byte) byte {
	var slot [SlotSize]byte
	copy(slot[:], message)
	key, _, _ := entry(slot[:])
	s.mu.Lock()
	defer s.mu.Unlock()
	offset, _, _ := find(key, len(s.Table), func(offset int) ([]byte, error) { return s.Table[offset:][:SlotSize], nil })
	if len(key) == 0 || offset < 0 {
		return 0
	}
	copy(s.Table[offset:], slot[:])
	return 1
}

// Client may be used by many goroutines at once.
type Client struct {
	conn    *datmsg.Conn
	table   dat.Remote
	mu      sync.Mutex
	lastPut chan struct{} // closed once the latest PUT has its reply
}

// NewClient learns where the server's table is.
func NewClient(ctx context.Context, conn *datmsg.Conn) (*Client, error) {
	greeting, err := conn.Recv(ctx, nil)
	if err != nil {
		return nil, err
	}
	c := &Client{conn: conn, lastPut: make(chan struct{})}
	close(c.lastPut)
	c.table, err = dat.ParseRemote(greeting)
	return c, err
}

// Get returns a key's value, as a part of buffer.
func (c *Client) Get(ctx context.Context, key []byte, buffer *[SlotSize]byte) ([]byte, error) {
	_, value, err := find(key, c.table.Length, func(offset int) ([]byte, error) {
		return buffer[:], c.conn.Read(ctx, buffer[:], c.table.Slice(offset, SlotSize))
	})
	return value, err
}

// Put returns once a Get would find the value.
func (c *Client) Put(ctx context.Context, key, value []byte) error {
	if len(key) == 0 || headSize+len(key)+len(value) > SlotSize {
		return ErrSize
	}
	slot := append(append([]byte{4: byte(len(key)), 5: byte(len(value))}, key...), value...)
	binary.BigEndian.PutUint32(slot, checksum(slot[4:]))
	// Replies come in the order of the messages, so each PUT waits for the one before.
	c.mu.Lock()
	err := c.conn.Send(ctx, slot)
	previous, done := c.lastPut, make(chan struct{})
	c.lastPut = done
	c.mu.Unlock()
	defer close(done)
	<-previous
	if err == nil {
		slot, err = c.conn.Recv(context.WithoutCancel(ctx), slot)
	}
	if err == nil && string(slot) != "\x01" {
		return ErrRefused
	}
	return err
}
