// Package wire defines what dapltest's client and server say to each other:
// version 6 of C dapltest's protocol, and an extension that C ignores.
//
// On the control connection the client sends a [Hello] and then a [Command], and
// the server answers with a [Welcome]. If both carried the extension, the server
// sends a [Verdict] when its half of the test has ended. Each message is
// little-endian, and padded to [MessageSize].
package wire

import (
	"encoding/binary"
	"fmt"

	"github.com/udapl/udapl/dat"
)

const (
	// Version is the version of C's protocol.
	Version = 6
	// DefaultQualifier is where a server listens.
	DefaultQualifier dat.Qualifier = 62000
	// MessageSize is the length of every control message. C checks it.
	MessageSize = 8192
)

// Test says which command follows a [Hello].
type Test uint32

// The tests that involve a server. A C server exits on any other than its own
// three, so TestScenario must wait until a [Welcome] has shown the extension.
const (
	TestTransaction Test = 1
	TestPerformance Test = 2
	TestQuit        Test = 4
	TestScenario    Test = 0x100
)

// Peer is what a greeting says about its sender.
type Peer struct {
	// BigEndian is set by C on such a machine. It affects only [Slot]s.
	BigEndian bool
	// Extension is the highest version of the extension spoken, or zero for C.
	Extension uint32
}

// Self describes this program, which is little-endian on every machine.
var Self = Peer{Extension: 1}

// Extended reports whether p speaks the extension.
func (p Peer) Extended() bool { return p.Extension > 0 }

// Hello opens a control connection.
type Hello struct {
	Peer
	Test    Test
	Threads uint32
}

type helloLayout struct {
	Version, LittleEndian uint32
	Test                  Test
	Threads               uint32
	Extension             extensionLayout
}

// Encode returns h as a control message.
func (h Hello) Encode() []byte {
	return encode(helloLayout{Version, flag(!h.BigEndian), h.Test, h.Threads, extend(h.Extension)})
}

// ParseHello decodes a client's first message.
func ParseHello(message []byte) (Hello, error) {
	l, err := decode[helloLayout](message)
	if err != nil {
		return Hello{}, err
	}
	if l.Version != Version {
		return Hello{}, versionError("client", l.Version)
	}
	return Hello{Peer{l.LittleEndian == 0, l.Extension.version()}, l.Test, l.Threads}, nil
}

// Welcome is the server's answer to a command.
type Welcome struct {
	Peer
	// First is the qualifier of the test's first connection. The others count up.
	First dat.Qualifier
	// Refusal says why the test will not run, unless its outcome is [Passed].
	Refusal Verdict
}

type welcomeLayout struct {
	Version, LittleEndian, First uint32
	Extension                    extensionLayout
	Refusal                      verdictLayout
}

// Encode returns w as a control message. A refusal has version zero, which is
// the only way to make a C client give up.
func (w Welcome) Encode() []byte {
	version := uint32(Version)
	if w.Refusal.Outcome != Passed {
		version = 0
	}
	return encode(welcomeLayout{version, flag(!w.BigEndian), uint32(w.First), extend(w.Extension), w.Refusal.layout()})
}

// ParseWelcome decodes a server's first message.
func ParseWelcome(message []byte) (Welcome, error) {
	l, err := decode[welcomeLayout](message)
	if err != nil {
		return Welcome{}, err
	}
	w := Welcome{Peer: Peer{l.LittleEndian == 0, l.Extension.version()}, First: dat.Qualifier(l.First)}
	if w.Extended() {
		w.Refusal = l.Refusal.verdict()
	}
	if w.Refusal.Outcome == Passed && l.Version != Version {
		return Welcome{}, versionError("server", l.Version)
	}
	return w, nil
}

func versionError(who string, version uint32) error {
	return fmt.Errorf("the %s speaks version %d of dapltest's protocol, not %d", who, version, Version)
}

// Command is the client's second message: a [Transaction], a [Performance], a
// [Quit] or a [Scenario].
type Command interface {
	// Hello returns the message that announces the command.
	Hello() Hello
	// Encode returns the command as a control message.
	Encode() []byte
	// String describes the command in the terms of the command line.
	String() string
}

// ParseCommand decodes and checks the command that a hello announced.
func ParseCommand(test Test, message []byte) (Command, error) {
	switch test {
	case TestTransaction:
		return parseTransaction(message)
	case TestPerformance:
		return parsePerformance(message)
	case TestQuit:
		return Quit{}, nil
	case TestScenario:
		return parseScenario(message)
	}
	return nil, fmt.Errorf("unknown test %d", test)
}

// Quit asks a server to exit once its other clients are done.
type Quit struct{}

// Hello implements [Command].
func (Quit) Hello() Hello { return Hello{Peer: Self, Test: TestQuit} }

// Encode implements [Command]. No server reads the fields of C's structure.
func (Quit) Encode() []byte { return make([]byte, MessageSize) }

// String implements [Command].
func (Quit) String() string { return "-T Q" }

// encode pads a structure of fixed-size fields to a control message.
func encode[Layout any](layout Layout) []byte {
	message := make([]byte, MessageSize)
	if _, err := binary.Encode(message, binary.LittleEndian, layout); err != nil {
		panic(err) // only a mistake in a layout's declaration leads here
	}
	return message
}

func decode[Layout any](message []byte) (layout Layout, err error) {
	if len(message) != MessageSize {
		return layout, fmt.Errorf("a control message has %d bytes, not %d", len(message), MessageSize)
	}
	_, err = binary.Decode(message, binary.LittleEndian, &layout)
	return layout, err
}

func flag(set bool) uint32 {
	if set {
		return 1
	}
	return 0
}
