package main

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"os"
	"time"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/ep"
	"github.com/udapl/udapl/evd"
	"github.com/udapl/udapl/ia"
)

// Several reads are in flight, so that the link works while a chunk is stored.
const depth, chunk = 4, 256 << 10

// receive makes a new file at path, and leaves none if it fails.
func receive(ctx context.Context, adapter *ia.IA, from netip.AddrPort, path string) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if err != nil {
		return err
	}
	sum, err := pull(ctx, adapter, from, file)
	if err = errors.Join(err, file.Close()); err != nil {
		return errors.Join(err, os.Remove(path))
	}
	fmt.Printf("copied to %q, SHA-256 %x\n", path, sum)
	return nil
}

func pull(ctx context.Context, adapter *ia.IA, from netip.AddrPort, to io.Writer) (sum []byte, err error) {
	zone, err := adapter.NewPZ()
	if err != nil {
		return nil, err
	}
	buffer, err := zone.Register(make([]byte, depth*chunk), dat.ReadTarget)
	if err != nil {
		return nil, err
	}
	events, err := evd.New(adapter, evd.Config{})
	if err != nil {
		return nil, err
	}
	endpoint, err := ep.New(zone, ep.Config{EVD: events})
	if err != nil {
		return nil, err
	}
	defer endpoint.Close() // disconnects too
	if err := endpoint.Connect(from.Addr(), dat.Qualifier(from.Port()), ep.ConnectOptions{Timeout: time.Minute}); err != nil {
		return nil, err
	}
	established, err := next(ctx, events)
	if err != nil {
		return nil, err
	}
	offer := established.PrivateData
	remote, err := dat.ParseRemote(offer)
	if err != nil || len(offer) < dat.RemoteSize+sha256.Size {
		return nil, errors.New("the peer is not a filecopy sender")
	}

	// Reads complete in the order in which they were posted.
	place := func(offset int) dat.Segment {
		return buffer.Segment(offset%(depth*chunk), min(chunk, remote.Length-offset))
	}
	hash := sha256.New()
	for asked, stored := 0, 0; stored < remote.Length; stored += chunk {
		for ; asked < min(remote.Length, stored+depth*chunk); asked += chunk {
			segment := place(asked)
			err := endpoint.PostRead(0, dat.CompletionDefault, remote.Slice(asked, segment.Length), segment)
			// If the connection has ended, an event will say why.
			if err != nil && !errors.Is(err, dat.ErrDisconnected) {
				return nil, err
			}
		}
		if _, err := next(ctx, events); err != nil {
			return nil, err
		}
		if _, err := io.MultiWriter(to, hash).Write(place(stored).Bytes()); err != nil {
			return nil, err
		}
	}
	if sum = hash.Sum(nil); !bytes.HasPrefix(offer[dat.RemoteSize:], sum) {
		return nil, errors.New("the copy's checksum is not the sender's")
	}
	return sum, nil
}

// next returns the next success, or why the connection ended. A failed completion
// is passed over, since the final event follows it and says more.
func next(ctx context.Context, events *evd.EVD) (dat.Event, error) {
	for {
		event, err := events.Wait(ctx)
		switch {
		case event.Number.Final() && event.Err == nil:
			return event, errors.New("the sender disconnected")
		case event.Number.Final():
			return event, event.Err
		case event.Err == nil:
			return event, err
		}
	}
}
