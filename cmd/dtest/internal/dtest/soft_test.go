package dtest

import (
	"bytes"
	"context"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"hash/crc32"
	"io"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/udapl/udapl/cmd/internal/cli"
	"github.com/udapl/udapl/internal/testenv"
)

// output is a stream that a test can wait on.
type output struct {
	mu      sync.Mutex
	text    strings.Builder
	changed chan struct{}
}

func (o *output) Write(data []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	select {
	case o.changed <- struct{}{}:
	default:
	}
	return o.text.Write(data)
}

func (o *output) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.String()
}

// tool is a dtest that runs in this process.
type tool struct {
	t              *testing.T
	stdout, stderr output
	interrupt      context.CancelFunc
	done           chan struct{}
	status         int
}

func start(t *testing.T, format string, args ...any) *tool {
	ctx, cancel := context.WithCancel(t.Context())
	d := &tool{t: t, interrupt: cancel, done: make(chan struct{})}
	d.stderr.changed = make(chan struct{}, 1)
	go func() {
		defer close(d.done)
		d.status = cli.Run(ctx, "dtest", Run, strings.Fields(fmt.Sprintf(format, args...)), &d.stdout, &d.stderr)
	}()
	t.Cleanup(func() { <-d.done })
	return d
}

// await returns the first match on standard error.
func (d *tool) await(pattern string) []string {
	for ended := false; ; {
		if match := regexp.MustCompile(pattern).FindStringSubmatch(d.stderr.String()); match != nil {
			return match
		}
		require.False(d.t, ended, "it ended without %q: %s", pattern, &d.stderr)
		select {
		case <-d.stderr.changed:
		case <-d.done:
			ended = true
		}
	}
}

// exits waits for the end, and returns the reports that were printed as JSON.
func (d *tool) exits(status int) (reports []report) {
	d.t.Helper()
	<-d.done
	require.Equal(d.t, status, d.status, "%s%s", &d.stdout, &d.stderr)
	for decoder := json.NewDecoder(strings.NewReader(d.stdout.String())); strings.HasPrefix(d.stdout.String(), "{") && decoder.More(); {
		reports = append(reports, report{})
		require.NoError(d.t, decoder.Decode(&reports[len(reports)-1]))
	}
	return reports
}

const readyLine = `Server ready: port (\d+), qualifier (\d+)`

type softServer struct {
	*tool
	port, qualifier string
}

func startServer(t *testing.T, flags string) softServer {
	d := start(t, "-s -P soft:127.0.0.1 --port 0 --json %s", flags)
	ready := d.await(readyLine)
	return softServer{d, ready[1], ready[2]}
}

func (s softServer) client(flags string) *tool {
	return start(s.t, "-P soft -h 127.0.0.1 --port %s --json %s", s.port, flags)
}

// summary lists a report's tests as NAME:SIZExCOUNT:VERIFIED.
func (r report) summary() string {
	var tests []string
	for _, test := range r.Tests {
		tests = append(tests, fmt.Sprintf("%s:%dx%d:%s", test.Name, test.Size, test.Count, test.Verified))
	}
	return strings.Join(tests, " ")
}

func TestSelfPrintsItsFigures(t *testing.T) {
	d := start(t, "--self -t -v")
	d.exits(cli.ExitOK)
	for _, want := range []string{`soft:127\.0\.0\.1`, `write +65536 +1000( +[\d.]+){6} +full`, `read +65536 +1000`, `ping +65536 +1000`, `open adapter +[\d.]+ us`, `PASSED\n$`} {
		assert.Regexp(t, want, d.stdout.String())
	}
	assert.Empty(t, d.stderr.String())
}

func TestEachModeBetweenGoEnds(t *testing.T) {
	const plain = "write:4096x10:full read:4096x10:full ping:4096x100:full"
	for _, c := range []struct{ server, client, want string }{
		{"-b 4096 -B 10", "-b 4096 -B 10", plain},
		{"-b 4096 -B 10", "", plain},
		{"-p", "-pb4096 -B10", plain},
		{"-c", "-c -b 4096 -B 10 -S 1", plain},
		{"", "-b 1 -B 300 -S 1000", "write:1x300:full read:1x300:full ping:1x300:full"},
		{"-u", "-b 70001 -B 7", "write:70001x7:by-peer read:70001x7:full ping:70001x100:full"},
		{"-w -B 10001", "-w -b 8 -B 3", "write:8x3:full"},
		{"", "-w -u -b 8 -B 20001", "write:8x20001:by-peer"},
		{"", "-B 5 -W", "write-ping:1x1000:full"},
		{"-D -b 4096 -B 10", "-D", "write-ping:4096x10:full"},
		{"", "-W -i 5 -b 10 -B 1", "write-ping:4x1:full write-ping:5x1:full write-ping:6x1:full write-ping:9x1:full write-ping:10x1:full"},
		{"", "--connections 26 --batch 4", "connect:0x25: disconnect:0x25:"},
	} {
		t.Run(c.server+" and "+c.client, func(t *testing.T) {
			server := startServer(t, c.server)
			r := server.client(c.client).exits(cli.ExitOK)[0]
			assert.True(t, server.exits(cli.ExitOK)[0].Passed)
			assert.True(t, r.Passed)
			assert.Equal(t, "Go", r.PeerTool)
			assert.Equal(t, c.want, r.summary())
			for _, test := range r.Tests {
				require.NotNil(t, test.Latency)
				assert.Positive(t, test.PerSecond)
				assert.LessOrEqual(t, test.Latency.P50, test.Latency.Max)
			}
		})
	}
}

func TestDisagreementsAreNamedOnBothSides(t *testing.T) {
	for _, c := range []struct{ server, client, atServer, atClient string }{
		{"-b 4096", "-b 8192", "sizes (-b) differ: this side has 4096, and the peer 8192", "this side has 8192, and the peer 4096"},
		{"-w", "-W", "tests differ", "this side has -W or -D, and the peer -w"},
		{"-W -B 2", "-W -B 3", "counts (-B) differ", "counts (-B) differ"},
		{"", "-b 1G", "both sides must give it", "both sides must give it"},
	} {
		server := startServer(t, c.server)
		r := server.client(c.client).exits(cli.ExitFailure)[0]
		assert.False(t, r.Passed)
		assert.Contains(t, r.Error, c.atClient)
		assert.Equal(t, "DAT_CONNECTION_EVENT_PEER_REJECTED", r.Event)
		assert.Contains(t, server.exits(cli.ExitFailure)[0].Error, c.atServer)
	}
}

// serveTCP calls serve for the first connection to a new port, which it returns.
func serveTCP(t *testing.T, serve func(net.Conn)) int {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	var group sync.WaitGroup
	t.Cleanup(func() { listener.Close(); group.Wait() })
	group.Go(func() {
		if conn, err := listener.Accept(); err == nil {
			defer conn.Close()
			serve(conn)
		}
	})
	return listener.Addr().(*net.TCPAddr).Port
}

// relayFrames copies an iWARP stream. It flips a bit in each large frame that has
// the RDMAP opcode given, and mends the CRC, as a faulty adapter might.
func relayFrames(to, from net.Conn, opcode byte) {
	defer to.Close()
	handshake := make([]byte, 20)
	if _, err := io.ReadFull(io.TeeReader(from, to), handshake); err != nil {
		return
	}
	_, err := io.CopyN(to, from, int64(binary.BigEndian.Uint16(handshake[18:])))
	for err == nil {
		var frame bytes.Buffer
		if _, err = io.CopyN(&frame, from, 2); err != nil {
			return
		}
		body := (2 + int(binary.BigEndian.Uint16(frame.Bytes())) + 3) &^ 3
		if _, err = io.CopyN(&frame, from, int64(body-2+4)); err != nil {
			return
		}
		if data := frame.Bytes(); body > 500 && data[3]&0x0f == opcode {
			data[400] ^= 1
			binary.LittleEndian.PutUint32(data[body:], crc32.Checksum(data[:body], crc32.MakeTable(crc32.Castagnoli)))
		}
		_, err = frame.WriteTo(to)
	}
}

func TestACorruptedByteFailsBothEnds(t *testing.T) {
	const write, readResponse, send, none = 0, 2, 3, 0xff
	for _, c := range []struct {
		flags, test        string
		toServer, toClient byte
	}{
		{"", "RDMA write", write, none},
		{"", "RDMA write", none, write},
		{"", "RDMA read", readResponse, none},
		{"", "RDMA read", none, readResponse},
		{"", "message ping-pong", send, none},
		{"", "message ping-pong", none, send},
		{"-w -u", "RDMA write", write, none},
		{"-W", "RDMA write ping-pong", write, none},
		{"-D", "RDMA write ping-pong", none, write},
	} {
		server := startServer(t, "")
		relay := serveTCP(t, func(near net.Conn) {
			if far, err := net.Dial("tcp", "127.0.0.1:"+server.qualifier); assert.NoError(t, err) {
				var group sync.WaitGroup
				group.Go(func() { relayFrames(far, near, c.toServer) })
				relayFrames(near, far, c.toClient)
				group.Wait()
			}
		})
		finder := server.client(fmt.Sprintf("%s -b 1000 -B 5 --qualifier %d", c.flags, relay)).exits(cli.ExitFailure)[0]
		other := server.exits(cli.ExitFailure)[0]
		if c.toServer != none {
			finder, other = other, finder
		}
		assert.Regexp(t, "^"+c.test+`: .*corrupt data: byte 38\d is`, finder.Error)
		assert.NotEmpty(t, other.Event, other.Error)
	}
}

func TestFailedConnectionsNameTheirEvent(t *testing.T) {
	silent := func(conn net.Conn) { _, _ = io.Copy(io.Discard, conn) }
	hangUp := func(net.Conn) {}
	for _, c := range []struct {
		side, rdma func(net.Conn)
		want       string
	}{
		{hangUp, hangUp, "DAT_CONNECTION_EVENT_NON_PEER_REJECTED.*is dtest -s running"},
		{silent, silent, "DAT_CONNECTION_EVENT_TIMED_OUT"},
		{func(conn net.Conn) { fmt.Fprint(conn, "SSH-2.0\x1b[2J") }, hangUp, `no dtest server: it sent "SSH-2.0\\x1b`},
	} {
		t.Run(c.want, func(t *testing.T) {
			t.Parallel()
			d := start(t, "-P soft -h 127.0.0.1 --port %d --qualifier %d --timeout 3s", serveTCP(t, c.side), serveTCP(t, c.rdma))
			d.exits(cli.ExitFailure)
			assert.Regexp(t, c.want, d.stderr.String())
			assert.Contains(t, d.stdout.String(), "FAILED")
		})
	}
}

func TestTimeoutBoundsASlowAcceptAndAnIdleServer(t *testing.T) {
	t.Parallel()
	server := startServer(t, "-d 3600")
	assert.Equal(t, "DAT_CONNECTION_EVENT_TIMED_OUT", server.client("--timeout 2s").exits(cli.ExitFailure)[0].Event)
	server.interrupt()
	server.exits(cli.ExitInterrupted)

	assert.Contains(t, startServer(t, "--timeout 10ms").exits(cli.ExitFailure)[0].Error, "DAT_TIMEOUT_EXPIRED")
}

func TestServerStaysForMoreClients(t *testing.T) {
	server := startServer(t, "--stay -B 10")
	probe, err := net.Dial("tcp", "127.0.0.1:"+server.port)
	require.NoError(t, err)
	probe.Close()

	killed := server.client("-W -B 10 -a -i 1 -b 16K")
	killed.await("Connected")
	waiting := []*tool{server.client("-b 100"), server.client("-w")}
	killed.interrupt()
	killed.exits(cli.ExitInterrupted)
	for _, client := range waiting {
		client.exits(cli.ExitOK)
	}
	// The server has finished with each of those once it has let another in.
	last := server.client("-W -B 10 -a -i 1 -b 16K")
	last.await("Connected")
	server.interrupt()
	assert.NotEmpty(t, last.exits(cli.ExitFailure)[0].Event)

	var passed []bool
	for _, r := range server.exits(cli.ExitInterrupted) {
		passed = append(passed, r.Passed)
	}
	assert.Equal(t, []bool{false, true, true, false}, passed)
}

func TestAStayingServerEndsWellWhenInterrupted(t *testing.T) {
	server := startServer(t, "--stay")
	server.interrupt()
	assert.Empty(t, server.exits(cli.ExitOK))
}

func TestAStayingServerRemembersAFailure(t *testing.T) {
	server := startServer(t, "--stay -b 1")
	assert.NotContains(t, server.client("-b 2").exits(cli.ExitFailure)[0].Error, "names the adapter")
	server.await("client .* differ")
	server.interrupt()
	server.exits(cli.ExitFailure)
	assert.Contains(t, server.stderr.String(), "1 of 1 runs failed")
}

func TestAStayingServerReportsThatItCannotStart(t *testing.T) {
	reports := start(t, "-s --stay --json -P soft:127.0.0.1 --port %d", serveTCP(t, func(net.Conn) {})).exits(cli.ExitFailure)
	require.Len(t, reports, 1)
	assert.Contains(t, reports[0].Error, "side channel")
}

func TestGoEndsKnowEachOtherWithoutTheSideChannel(t *testing.T) {
	t.Parallel()
	server := startServer(t, "-b 4096 -B 3")
	closed := serveTCP(t, func(net.Conn) {})
	r := start(t, "-P soft -h 127.0.0.1 --port %d --qualifier %s --timeout 6s --json", closed, server.qualifier).exits(cli.ExitOK)[0]
	assert.Equal(t, "write:4096x3:full read:4096x4:full ping:4096x100:full", r.summary())
	assert.Equal(t, "Go", server.exits(cli.ExitOK)[0].PeerTool)
}

func TestStepsAreCheckedAgainstCsDefaultSize(t *testing.T) {
	for step, want := range map[string]string{"8M": "is more than -b 4194304", "1": "steps"} {
		server := startServer(t, "-W -i "+step)
		// A greeting with no signature has the client use C's exchange.
		unsigned := serveTCP(t, func(conn net.Conn) {
			data := greeting{adapter: "soft"}.encode(netip.MustParseAddr("127.0.0.1"))
			clear(data[trailerAt:])
			_, _ = conn.Write(data)
		})
		start(t, "-P soft -h 127.0.0.1 --port %d --qualifier %s -W -i %s", unsigned, server.qualifier, step).exits(cli.ExitFailure)
		assert.Contains(t, server.exits(cli.ExitFailure)[0].Error, want)
	}
}

func TestOnlyADefaultQualifierGivesWay(t *testing.T) {
	busy := serveTCP(t, func(net.Conn) {})
	assert.Contains(t, start(t, "--self --json --qualifier %d", busy).exits(cli.ExitFailure)[0].Error, "DAT_CONN_QUAL_IN_USE")

	var stderr output
	console := cli.NewConsole("dtest", io.Discard, &stderr)
	o, err := parseOptions(console, strings.Fields("--self -b 1 -B 1"))
	require.NoError(t, err)
	o.qualifier = busy
	_, err = runSelf(t.Context(), console, *o)
	require.NoError(t, err)
	assert.Contains(t, stderr.String(), "a C client cannot find")
}

func TestSelfTakesASoftAddress(t *testing.T) {
	r := start(t, "--self -P soft:127.0.0.1 -b 1 -B 1 --json").exits(cli.ExitOK)[0]
	assert.Equal(t, "soft:127.0.0.1", r.Adapter)
	assert.Contains(t, start(t, "--self -P soft:x --json").exits(cli.ExitFailure)[0].Error, "want an IP address")
}

func TestSelfRunsOnEachEmbeddedDevice(t *testing.T) {
	for _, adapter := range testenv.Embedded() {
		r := start(t, "--self -P %s -b 4096 -B 10 --json", adapter.Name).exits(cli.ExitOK)[0]
		assert.Equal(t, adapter.Name, r.Adapter)
	}
}

func TestFlagsShowTheLibrarysView(t *testing.T) {
	shown := map[string]string{
		"--counters": `Counters of adapter soft.* Outcomes.Established=1 .*\nCounters of endpoint .* Writes.Ops=10 Writes.Bytes=40960 .*\nCounters of its EVD: .*Events=`,
		"--dump":     `adapter "soft:127.0.0.1", .* old`,
		"--trace":    `msg=connection conn=\d+ input=`,
	}
	for flag := range shown {
		d := start(t, "--self -b 4096 -B 10 --json %s", flag)
		assert.True(t, d.exits(cli.ExitOK)[0].Passed)
		for other, pattern := range shown {
			assert.Equal(t, other == flag, regexp.MustCompile(pattern).MatchString(d.stderr.String()), "%s for %s:\n%s", other, flag, &d.stderr)
		}
	}
}

func TestALinkLocalHostNeedsItsZone(t *testing.T) {
	r := start(t, "-P soft:127.0.0.1 -h fe80::1 --json").exits(cli.ExitFailure)[0]
	assert.Equal(t, "fe80::1 is link-local and has no zone: add the interface that leads there, as in fe80::1%eth0", r.Error)
}

func TestUsageErrors(t *testing.T) {
	for flags, want := range map[string]string{
		"-a":                    "need -W or -D",
		"-b 0":                  `-b "0"`,
		"-S 0":                  `-S "0"`,
		"-x":                    "-x",
		"localhost":             "names its server with -h",
		"--self -s":             "--self runs both ends",
		"--self -P ib0":         "an embedded device only",
		"-h localhost --stay":   "for the server",
		"-h localhost --port 0": "--port",
		"--connections 5 -w":    "moves no data",
		"-W -i 100 -b 10":       "-i 100 is more than -b 10",
		"-W -i 1 -b 1M":         "steps",
		"--peer-adapter " + strings.Repeat("x", 64): "at most 63",
	} {
		d := start(t, "%s", flags)
		d.exits(cli.ExitUsage)
		assert.Contains(t, d.stderr.String(), want)
	}
	d := start(t, "-U")
	d.exits(cli.ExitOK)
	assert.Contains(t, d.stdout.String(), "usage: dtest")
}

func TestListAndUnusableAdapters(t *testing.T) {
	file := filepath.Join(t.TempDir(), "dat.conf")
	require.NoError(t, os.WriteFile(file, []byte("# site\nold u1.2 threadsafe default x dapl.1.2 ib0\nbroken\n"), 0o600))
	t.Setenv("DAT_OVERRIDE", file)

	d := start(t, "--list --json")
	d.exits(cli.ExitOK)
	var adapters []listedAdapter
	require.NoError(t, json.Unmarshal([]byte(d.stdout.String()), &adapters))
	assert.Equal(t, listedAdapter{Name: "old", Reason: "it is for API u1.2, and this library has u2.0"}, adapters[0])
	assert.Contains(t, d.stdout.String(), `{"name":"soft","usable":true,"reason":""`)
	assert.Regexp(t, "^"+regexp.QuoteMeta(file)+":3: .*\n$", d.stderr.String())

	d = start(t, "--list")
	d.exits(cli.ExitOK)
	assert.Regexp(t, `old +no +it is for API`, d.stdout.String())

	for name, want := range map[string]string{"old": "API u1.2", "absent7": "DAT_PROVIDER_NOT_FOUND"} {
		assert.Contains(t, start(t, "-s --json -P %s", name).exits(cli.ExitFailure)[0].Error, want)
	}
}
