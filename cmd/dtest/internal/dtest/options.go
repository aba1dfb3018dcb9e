package dtest

import (
	"math"
	"strings"
	"time"

	"github.com/udapl/udapl/cmd/internal/cli"
)

const synopsis = `
usage: dtest --self [FLAGS]    run both ends in this process
       dtest -s [FLAGS]        be the server
       dtest -h HOST [FLAGS]   be the client
       dtest --list [--json]   show the adapters

Checks and measures RDMA write, RDMA read and message ping-pong. Between two Go
ends, either may choose the test. The C dtest needs the same flags on both.
`

// C's ports.
const (
	defaultPort      = 15828
	defaultQualifier = 45248
)

type options struct {
	cli.Common
	observer cli.Observer
	own      terms // the flags that concern the peer too

	list, self  bool
	host        string // empty for a server
	adapterName string
	port        int
	qualifier   int // 0 if the server takes a free one, and the client must be told it
	// ownQualifier is set if the command line gave it.
	ownQualifier bool

	peerAdapter string
	stay        bool
	acceptDelay time.Duration
	idleTimeout time.Duration // how long a server waits for a client; 0 for ever

	signalEvery, batch            int
	poll, cno, timeCalls, verbose bool
}

func parseOptions(console *cli.Console, args []string) (*options, error) {
	o := &options{port: defaultPort, signalEvery: 10, batch: 10}
	var usage bool
	var delay int
	set := func(flags testFlags) func(string) error {
		return func(string) error { o.own.flags |= flags; return nil }
	}
	// As in C, -W and -D undo an earlier -B or -S.
	setPingPong := func(flags testFlags) func(string) error {
		return func(string) error { o.own.flags, o.own.burst, o.signalEvery = o.own.flags|flags, 0, 1; return nil }
	}

	f := cli.NewFlags(console, synopsis)
	f.Func('s', "", "", "be the server (the default)", func(string) error { o.host = ""; return nil })
	f.String(&o.host, 'h', "", "HOST", "be a client of the server on HOST")
	f.String(&o.adapterName, 'P', "", "ADAPTER", cli.AdapterHelp)
	f.Int(&o.own.size, 'b', "", "BYTES", "size of each transfer (default 64K, or 4M against C)", 1, maxSize)
	f.Int(&o.own.burst, 'B', "", "COUNT", "number of transfers (default 1000)", 1, math.MaxInt32)
	f.Func('u', "", "", "only the client writes", set(flagOneWay))
	f.Func('w', "", "", "RDMA writes only", set(flagWritesOnly))
	f.Func('W', "", "", "RDMA write ping-pong, of 1 byte without -b; put it before -B", setPingPong(flagPingPong))
	f.Func('D', "", "", "the same, and "+cValidate+" in every round", setPingPong(flagPingPong|flagCheckEach))
	f.Func('a', "", "", "with -W or -D: each power of two up to -b, and its neighbours", set(flagAllSizes))
	f.Int(&o.own.step, 'i', "", "BYTES", "the same, for each multiple of BYTES", 1, maxSize)
	f.Int(&o.signalEvery, 'S', "", "COUNT", "ask for a completion every COUNT writes (default 10)", 1, math.MaxInt32)
	f.Bool(&o.poll, 'p', "", "poll for events")
	f.Bool(&o.cno, 'c', "", "wait for events on a CNO")
	f.Int(&delay, 'd', "", "SECONDS", "server: wait before accepting", 0, 86400)
	f.Bool(&o.timeCalls, 't', "", "print how long the set-up calls took")
	f.Bool(&o.verbose, 'v', "", "print each step")
	f.Bool(&usage, 'U', "", "print this help")
	f.Int(&o.own.connections, 0, "connections", "COUNT", "measure the connection rate, as dtestcm -c does", 2, maxConnections)
	f.Int(&o.batch, 0, "batch", "COUNT", "client: make that many connections at a time (default 10)", 1, backlog)
	f.Bool(&o.self, 0, "self", "run both ends here, on soft or the embedded device of -P")
	f.Bool(&o.list, 0, "list", "show the adapters, and why any is unusable")
	f.Bool(&o.stay, 0, "stay", "server: serve one client after another until interrupted")
	f.String(&o.peerAdapter, 0, "peer-adapter", "NAME", "server: the adapter that a C client is to open")
	f.Int(&o.port, 0, "port", "PORT", "TCP port at which the client finds the server (default 15828; 0 for any)", 0, math.MaxUint16)
	f.Int(&o.qualifier, 0, "qualifier", "PORT", "connection qualifier (default 45248; with another --port, any)", 1, math.MaxUint16)
	f.Common(&o.Common)
	f.Observer(&o.observer)

	operands, err := f.Parse(args)
	switch {
	case err != nil:
		return nil, err
	case usage:
		return nil, f.Help()
	case len(operands) > 0:
		return nil, cli.Usagef("unexpected argument %q: a client names its server with -h", operands[0])
	case o.self && (f.Seen('s') || f.Seen('h') || o.stay):
		return nil, cli.Usagef("--self runs both ends once, so it takes no -s, -h or --stay")
	}

	o.acceptDelay = time.Duration(delay) * time.Second
	if o.own.step > 0 {
		o.own.flags |= flagAllSizes
	}
	if o.self && !f.SeenLong("port") {
		o.port = 0
	}
	o.ownQualifier = o.qualifier != 0
	if !o.ownQualifier && o.port == defaultPort {
		o.qualifier = defaultQualifier
	}
	if f.SeenLong("timeout") && !o.stay && !o.self {
		o.idleTimeout = o.Timeout
	}
	return o, o.check()
}

func (o *options) check() error {
	client := o.host != ""
	switch {
	case o.own.has(flagAllSizes) && !o.own.has(flagPingPong):
		return cli.Usagef("-a and -i need -W or -D")
	case o.own.connections > 0 && (o.own.flags != 0 || o.own.size != 0 || o.own.burst != 0):
		return cli.Usagef("--connections moves no data, so it takes no -b, -B, -u, -w, -W or -D")
	case client && (o.stay || o.peerAdapter != ""):
		return cli.Usagef("--stay and --peer-adapter are for the server")
	case client && o.port == 0:
		return cli.Usagef("a client needs the --port that its server printed, not 0")
	case o.self && selfAdapter(o.adapterName) == "":
		return cli.Usagef("--self runs on an embedded device only: to test %q, start a server and a client", o.adapterName)
	case len(o.peerAdapter) > maxAdapterName || strings.ContainsFunc(o.peerAdapter, endsCName):
		return cli.Usagef("--peer-adapter %q: C takes at most %d bytes, and no spaces", o.peerAdapter, maxAdapterName)
	}
	// Without -b, the limits of -i depend on the peer.
	_, err := agree(o.own, o.own)
	if err != nil && o.own.size != 0 {
		return &cli.UsageError{Err: err}
	}
	return nil
}
