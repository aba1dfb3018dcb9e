package dtest

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
)

// Two Go ends know each other by a signature, which the server puts where C's
// client never looks. Only then does a client use anything but C's exchange.
const (
	magic     = "go-dtest"
	version   = 1
	signature = magic + string(rune(version))
)

const (
	maxSize        = 1 << 30
	maxPeerSize    = 64 << 20 // the most that a peer may choose alone
	maxSizes       = 1 << 14  // steps of -i
	maxConnections = 1 << 14
)

type testFlags uint8

const (
	flagOneWay     testFlags = 1 << iota // -u
	flagWritesOnly                       // -w
	flagPingPong                         // -W
	flagCheckEach                        // -D
	flagAllSizes                         // -a
	flagImmediate                        // the adapter has immediate data

	knownFlags = flagImmediate<<1 - 1
)

// terms are what one end asks of a run. Zero leaves a number to the peer. Go ends
// swap them in the private data of the connect and of its answer.
type terms struct {
	flags       testFlags
	size        int // -b
	burst       int // -B
	step        int // -i
	connections int
	client      uint32 // tells one client's connections from another's
}

func (t terms) has(flag testFlags) bool { return t.flags&flag != 0 }

const termsSize = len(signature) + 1 + 5*4

func (t terms) encode() []byte {
	data := append([]byte(signature), byte(t.flags))
	for _, n := range []int{t.size, t.burst, t.step, t.connections} {
		data = binary.BigEndian.AppendUint32(data, uint32(n))
	}
	return binary.BigEndian.AppendUint32(data, t.client)
}

// parseTerms ignores what follows them, since RoCE pads private data.
func parseTerms(data []byte) (terms, error) {
	if len(data) < termsSize || !bytes.HasPrefix(data, []byte(signature)) {
		return terms{}, errors.New("the peer's private data is not that of this version of dtest")
	}
	data = data[len(signature):]
	t := terms{flags: testFlags(data[0]), client: binary.BigEndian.Uint32(data[17:])}
	valid := t.flags&^knownFlags == 0
	number := func(offset int, most uint32) int {
		n := binary.BigEndian.Uint32(data[offset:])
		valid = valid && n <= most
		return int(n)
	}
	t.size, t.burst = number(1, maxSize), number(5, math.MaxInt32)
	t.step, t.connections = number(9, maxSize), number(13, maxConnections)
	if !valid {
		return terms{}, errors.New("the peer asks for a test that is out of range")
	}
	return t, nil
}

// C's private data counts up for 48 bytes: from 1 in a request, from 2 in the answer.
var cRequest, cAnswer = countFrom(1), countFrom(2)

func countFrom(first byte) []byte {
	data := make([]byte, 48)
	for i := range data {
		data[i] = first + byte(i)
	}
	return data
}

// mode is a kind of run, named by its flag.
type mode string

const (
	modeAll         mode = ""
	modeWrites      mode = "-w"
	modePingPong    mode = "-W or -D"
	modeConnections mode = "--connections"
)

func (t terms) mode() mode {
	switch {
	case t.connections > 0:
		return modeConnections
	case t.has(flagPingPong):
		return modePingPong
	case t.has(flagWritesOnly):
		return modeWrites
	}
	return modeAll
}

// agree merges two ends' terms. Both ends run it, and get the same verdict.
func agree(own, peer terms) (terms, error) {
	a, b := own.mode(), peer.mode()
	if a != b && a != modeAll && b != modeAll {
		return terms{}, fmt.Errorf("the tests differ: this side has %s, and the peer %s", a, b)
	}
	both := terms{flags: (own.flags | peer.flags) &^ flagImmediate}
	both.flags |= own.flags & peer.flags & flagImmediate
	var err error
	merge := func(what string, a, b int) int {
		if a != b && a != 0 && b != 0 && err == nil {
			err = differ(what, a, b)
		}
		return max(a, b)
	}
	both.size = merge("sizes (-b)", own.size, peer.size)
	both.step = merge("increments (-i)", own.step, peer.step)
	both.connections = merge("numbers of connections", own.connections, peer.connections)
	both.burst = max(own.burst, peer.burst)
	if both.mode() == modePingPong {
		merge("counts (-B)", own.burst, peer.burst)
	}
	size := both.sizeOr(goDefaultSize)
	switch {
	case err != nil:
		return terms{}, err
	case size > maxPeerSize && own.size != peer.size:
		return terms{}, fmt.Errorf("-b %d is over 64M, so both sides must give it", size)
	}
	return both, both.checkSteps(size)
}

// checkSteps checks -i, once the size is settled.
func (t terms) checkSteps(size int) error {
	switch {
	case t.step > size:
		return fmt.Errorf("-i %d is more than -b %d", t.step, size)
	case t.step > 0 && size/t.step > maxSizes:
		return fmt.Errorf("-i %d up to %d makes more than %d steps", t.step, size, maxSizes)
	}
	return nil
}

func differ(what string, own, peer int) error {
	return fmt.Errorf("the %s differ: this side has %d, and the peer %d", what, own, peer)
}
