package wire

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

const (
	// MaxOps is the length of the longest list of operations.
	MaxOps = 100
	// MaxEndpoints is the most connections in a test: the size of the range of
	// qualifiers that a server hands out.
	MaxEndpoints = 1000
	// TableSize is the length of the table of slots, one for each operation, that
	// opens a transaction's connection: the client's, and then the server's. Each
	// is in its receiver's byte order.
	TableSize = MaxOps * SlotSize
	// SyncSize is the length of the messages, the server's and then the client's,
	// that come before the iterations and again after them.
	SyncSize = 64
	// Greeting is the private data of a transaction's connection requests.
	Greeting = "DAPL and RDMA rule! Test 4321."
)

// Side is one end of a test.
type Side uint8

// The sides.
const (
	Client Side = iota
	Server
)

// String returns the command line's name for s.
func (s Side) String() string { return [...]string{Client: "client", Server: "server"}[s] }

// Op is one step of a transaction.
type Op struct {
	Initiator Side
	Transfer
	// Paired is the command line's -f. The client takes the completion of its own
	// paired send only when the server's paired send has arrived.
	Paired bool
}

// String returns op as the command line has it.
func (op Op) String() string {
	text := op.Initiator.String() + " " + op.Transfer.String()
	if op.Paired {
		text += " -f"
	}
	return text
}

// validationOps end each iteration of a validated transaction. The client checks
// its buffers after the first and the server after the second, and the third
// tells the client that the server has refilled its own.
var validationOps = []Op{
	{Initiator: Server, Transfer: Transfer{Send, DefaultSegmentSize, 1}},
	{Initiator: Client, Transfer: Transfer{Send, DefaultSegmentSize, 1}},
	{Initiator: Server, Transfer: Transfer{Send, DefaultSegmentSize, 1}},
}

// Transaction is the command of -T T: each of Threads runs a list of operations
// on Width connections at once, Iterations times.
type Transaction struct {
	Iterations, Threads, Width int
	Validate, Poll             bool
	// Reserved makes the server use reserved service points.
	Reserved bool
	QoS      QoS
	// Ops is the user's list, without what Validate adds.
	Ops []Op
}

// Steps returns all the operations of an iteration.
func (t Transaction) Steps() []Op {
	if t.Validate {
		return slices.Concat(t.Ops, validationOps)
	}
	return t.Ops
}

// Endpoints returns the number of connections.
func (t Transaction) Endpoints() int { return t.Threads * t.Width }

// Check says why t cannot run on any device, if that is so.
func (t Transaction) Check() error {
	steps := t.Steps()
	switch {
	case t.Iterations < 1 || t.Threads < 1 || t.Width < 1:
		return errors.New("-i, -t and -w must each be at least 1")
	case t.Threads > MaxEndpoints/t.Width:
		return fmt.Errorf("-t %d times -w %d is more than the limit of %d endpoints", t.Threads, t.Width, MaxEndpoints)
	case len(steps) > MaxOps:
		return fmt.Errorf("%d operations are more than the limit of %d (-V adds %d)", len(steps), MaxOps, len(validationOps))
	}
	var sends [2]int
	unpaired := 0
	for _, op := range steps {
		if err := op.check(); err != nil {
			return err
		}
		if op.Kind == Send {
			sends[op.Initiator]++
		}
		switch {
		case !op.Paired:
		case op.Kind != Send:
			return fmt.Errorf("%v: -f goes only with SR", op)
		case op.Initiator == Client:
			unpaired++
		case unpaired == 0:
			return fmt.Errorf("%v: no client SR with -f comes before it", op)
		default:
			unpaired--
		}
	}
	if unpaired > 0 {
		return errors.New("each client SR with -f needs a later server SR with -f")
	}
	if sends[Client] == 0 || sends[Server] == 0 {
		return errors.New("the operations must include a client SR and a server SR, which keep the two sides in step")
	}
	return nil
}

// String implements [Command].
func (t Transaction) String() string {
	words := []string{fmt.Sprintf("-T T -i %d -t %d -w %d", t.Iterations, t.Threads, t.Width)}
	for i, set := range []bool{t.Validate, t.Poll, t.Reserved} {
		if set {
			words = append(words, []string{"-V", "-P", "-r"}[i])
		}
	}
	for _, op := range t.Ops {
		words = append(words, op.String())
	}
	return strings.Join(words, " ")
}

// Hello implements [Command].
func (t Transaction) Hello() Hello { return Hello{Self, TestTransaction, uint32(t.Threads)} }

// The blank fields of the layouts are those that matter only to C's client.
type transactionLayout struct {
	Version, LittleEndian      uint32
	_                          [256]byte // server's name
	Iterations, Threads, Width uint32
	_                          uint32 // use a CNO
	Reserved                   uint32
	_                          uint32 // debug
	Validate, Poll             uint32
	_                          uint64    // qualifier
	_                          [256]byte // adapter's name
	QoS                        QoS
	Count                      uint32
	Ops                        [MaxOps]opLayout
}

type opLayout struct {
	ByServer                      uint32
	Kind                          Kind
	Segments, SegmentSize, Paired uint32
}

// Encode implements [Command]. The transaction must have passed Check.
func (t Transaction) Encode() []byte {
	steps := t.Steps()
	l := transactionLayout{
		Version: Version, LittleEndian: 1,
		Iterations: uint32(t.Iterations), Threads: uint32(t.Threads), Width: uint32(t.Width),
		Reserved: flag(t.Reserved), Validate: flag(t.Validate), Poll: flag(t.Poll),
		QoS: t.QoS, Count: uint32(len(steps)),
	}
	for i, op := range steps {
		l.Ops[i] = opLayout{uint32(op.Initiator), op.Kind, uint32(op.Segments), uint32(op.SegmentSize), flag(op.Paired)}
	}
	return encode(l)
}

func parseTransaction(message []byte) (Transaction, error) {
	l, err := decode[transactionLayout](message)
	if err != nil {
		return Transaction{}, err
	}
	if l.Count > MaxOps {
		return Transaction{}, fmt.Errorf("%d operations are more than the limit of %d", l.Count, MaxOps)
	}
	t := Transaction{
		Iterations: int(l.Iterations), Threads: int(l.Threads), Width: int(l.Width),
		Validate: l.Validate != 0, Poll: l.Poll != 0, Reserved: l.Reserved != 0, QoS: l.QoS,
	}
	for _, op := range l.Ops[:l.Count] {
		transfer := Transfer{op.Kind, int(op.SegmentSize), int(op.Segments)}
		t.Ops = append(t.Ops, Op{Side(flag(op.ByServer != 0)), transfer, op.Paired != 0})
	}
	if t.Validate {
		own := len(t.Ops) - len(validationOps)
		if own < 0 || !slices.Equal(t.Ops[own:], validationOps) {
			return Transaction{}, errors.New("a validated transaction lacks its three closing sends")
		}
		t.Ops = t.Ops[:own]
	}
	return t, t.Check()
}
