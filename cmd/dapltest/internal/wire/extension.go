package wire

import (
	"bytes"
	"fmt"
)

// extensionLayout follows C's fields in a greeting. C leaves whatever was in its
// buffer there, hence the long mark. Later versions only add to earlier ones, so
// two peers use the lower of theirs.
type extensionLayout struct {
	Mark    [8]byte
	Version uint32
}

var mark = [8]byte{'u', 'd', 'a', 'p', 'l', 0xe7, 0x9d, 0x01}

func extend(version uint32) extensionLayout {
	if version == 0 {
		return extensionLayout{}
	}
	return extensionLayout{mark, version}
}

func (l extensionLayout) version() uint32 {
	if l.Mark != mark {
		return 0
	}
	return l.Version
}

// Outcome is how the server's half of a test went. An unknown one is a failure.
type Outcome uint32

// The outcomes.
const (
	Passed      Outcome = 0
	Failed      Outcome = 1
	Unsupported Outcome = 2 // the server or its device cannot run the test
)

// Verdict is the server's account of a test.
type Verdict struct {
	Outcome Outcome
	// Reason is the peer's text, so quote it. It is cut at 1024 bytes.
	Reason string
}

type verdictLayout struct {
	Outcome Outcome
	Reason  [1024]byte
}

func (v Verdict) layout() verdictLayout {
	l := verdictLayout{Outcome: v.Outcome}
	copy(l.Reason[:], v.Reason)
	return l
}

func (l *verdictLayout) verdict() Verdict { return Verdict{l.Outcome, text(l.Reason[:])} }

// Encode returns v as a control message.
func (v Verdict) Encode() []byte { return encode(v.layout()) }

// ParseVerdict decodes a server's last message.
func ParseVerdict(message []byte) (Verdict, error) {
	l, err := decode[verdictLayout](message)
	return l.verdict(), err
}

// Scenario names a regression case in which the server plays a part of its own.
// A server that does not know the name answers [Unsupported], so a new scenario
// needs no new version. A changed one needs a new name.
type Scenario string

type scenarioLayout struct{ Name [64]byte }

// Hello implements [Command].
func (Scenario) Hello() Hello { return Hello{Peer: Self, Test: TestScenario, Threads: 1} }

// Encode implements [Command].
func (s Scenario) Encode() []byte {
	var l scenarioLayout
	copy(l.Name[:], s)
	return encode(l)
}

// String implements [Command].
func (s Scenario) String() string { return fmt.Sprintf("scenario %q", string(s)) }

func parseScenario(message []byte) (Scenario, error) {
	l, err := decode[scenarioLayout](message)
	return Scenario(text(l.Name[:])), err
}

// text returns a field up to its first NUL.
func text(field []byte) string {
	before, _, _ := bytes.Cut(field, []byte{0})
	return string(before)
}
