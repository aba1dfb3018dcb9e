package dtest

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/udapl/udapl/dat"
)

const (
	greetingSize = 128
	// maxAdapterName is what fits the buffer that C's client copies it to.
	maxAdapterName = 63
	// trailerAt follows the longest text and its terminator.
	trailerAt = 96
)

// greeting is all that crosses the TCP side channel: the server's one message.
// C's is a line of text, a zero, and then whatever was in its buffer. A Go server
// adds a trailer: the signature, the qualifier in 2 bytes, and an address in 16.
type greeting struct {
	adapter string     // what a C client opens
	addr    netip.Addr // invalid if the client is to use the one that it dialled

	fromGo    bool
	qualifier dat.Qualifier
}

func endsCName(r rune) bool { return r <= ' ' }

// encode returns g for a client that reached this host at local.
func (g greeting) encode(local netip.Addr) []byte {
	if g.addr.IsValid() {
		local = g.addr
	}
	// C prints the address as the integer that its bytes make in memory.
	var ipv4 uint32
	local = local.Unmap()
	if local.Is4() {
		ipv4 = binary.NativeEndian.Uint32(local.AsSlice())
	}
	name := strings.Join(strings.FieldsFunc(g.adapter, endsCName), "_")
	data := make([]byte, greetingSize)
	copy(data[:trailerAt-1], fmt.Sprintf("0000:00000000:00000000:%08x:%s", ipv4, name))
	addr := g.addr.As16()
	copy(data[trailerAt:], append(binary.BigEndian.AppendUint16([]byte(signature), g.qualifier.Port()), addr[:]...))
	return data
}

var greetingText = regexp.MustCompile(`^[[:xdigit:]]{4}:[[:xdigit:]]{8}:[[:xdigit:]]{8}:([[:xdigit:]]{8}):([^\x00]+)\x00`)

func parseGreeting(data []byte) (greeting, error) {
	fields := greetingText.FindSubmatch(data)
	if fields == nil || len(data) != greetingSize {
		return greeting{}, fmt.Errorf("%w: it sent %.32q", errNotDtest, data)
	}
	g := greeting{adapter: string(fields[2]), qualifier: defaultQualifier}
	trailer, ok := bytes.CutPrefix(data[trailerAt:], []byte(signature))
	if ok {
		g.fromGo, g.qualifier = true, dat.Qualifier(binary.BigEndian.Uint16(trailer))
		g.addr = netip.AddrFrom16([16]byte(trailer[2:])).Unmap()
	} else {
		ipv4, _ := strconv.ParseUint(string(fields[1]), 16, 32)
		g.addr = netip.AddrFrom4([4]byte(binary.NativeEndian.AppendUint32(nil, uint32(ipv4))))
	}
	if g.addr.IsUnspecified() {
		g.addr = netip.Addr{}
	}
	return g, nil
}

var errNotDtest = errors.New("that is no dtest server")

// greet sends g to everyone who connects, until listener is closed. It reads
// nothing and keeps nothing, so a port probe takes no client's place.
func greet(listener net.Listener, g greeting) error {
	for {
		conn, err := listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return nil
		} else if err != nil {
			return fmt.Errorf("the side channel failed: %w", err)
		}
		// This fits an empty socket buffer, and only the client cares if it is lost.
		_, _ = conn.Write(g.encode(conn.LocalAddr().(*net.TCPAddr).AddrPort().Addr()))
		conn.Close()
	}
}

// A script often starts the client right after the server, so a refusal is tried
// again for a little while.
const (
	startUpGrace = 2 * time.Second
	retryEvery   = 50 * time.Millisecond
)

// fetchGreeting asks each of a host's addresses in turn, until ctx ends. The
// greeting's address is always set.
func fetchGreeting(ctx context.Context, addrs []netip.Addr, port int) (greeting, error) {
	for start := time.Now(); ; {
		var first error
		for _, addr := range addrs {
			g, err := fetchFrom(ctx, netip.AddrPortFrom(addr, uint16(port)))
			if err == nil || errors.Is(err, errNotDtest) {
				return g, err
			}
			if first == nil {
				first = err
			}
		}
		if time.Since(start) > startUpGrace || pause(ctx, retryEvery) != nil {
			return greeting{}, first
		}
	}
}

func fetchFrom(ctx context.Context, server netip.AddrPort) (greeting, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", server.String())
	if err != nil {
		return greeting{}, err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Now()) })()
	data := make([]byte, greetingSize)
	n, err := io.ReadFull(conn, data)
	if n == 0 {
		return greeting{}, fmt.Errorf("%v sent no greeting: %w", server, err)
	}
	g, err := parseGreeting(data[:n])
	if err != nil {
		return g, fmt.Errorf("%v: %w", server, err)
	}
	if !g.addr.IsValid() || g.addr == server.Addr().WithZone("") {
		g.addr = server.Addr()
	}
	return g, nil
}

func pause(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
