//go:build linux && cgo

package test

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/udapl/udapl/internal/testenv"
)

// sideChannel is the TCP port on which the dtest programs tell each other their addresses.
const sideChannel = 15828

// A toolRun is one way to run one of Debian's programs.
type toolRun struct {
	tool, flags string
	// sample marks the runs that CI makes on the kernel's devices.
	sample bool
	// notOn lists the adapters where C's own provider fails it.
	notOn []string
}

var notOnIWARP = []string{testenv.IWARP.Label}

const small = "-b 4096 -B 10"

// transactions begins the flags of a dapltest run that lasts over a millisecond. A shorter
// one prints no figures, and so looks like one that failed.
func transactions() string {
	if testenv.InGuest {
		return "T -i 20"
	}
	return "T -i 2000"
}

var toolRuns = []toolRun{
	{tool: "dtest", flags: small, sample: true},
	{tool: "dtest", flags: small + " -p"},
	{tool: "dtest", flags: small + " -c"},
	{tool: "dtest", flags: small + " -u"},
	{tool: "dtest", flags: small + " -w"},
	{tool: "dtest", flags: small + " -S 1 -t"},
	{tool: "dtest", flags: "-b 65536 -B 100"},
	{tool: "dtest", flags: "-W -B 10"},
	{tool: "dtest", flags: "-D -b 4096 -B 10"},
	{tool: "dtestcm", flags: "-c 20 -b 5"},
	{tool: "dtestcm", flags: "-c 20 -b 5 -w", sample: true},
	{tool: "dtestsrq", flags: "-c 1", notOn: notOnIWARP},
	{tool: "dtestsrq", flags: "-c 1 -S 0", sample: true},
	{tool: "dtestx", flags: "-v", notOn: notOnIWARP},
	{tool: "dapltest", flags: transactions() + " client SR 256 server SR 256"},
	{tool: "dapltest", flags: transactions() + " -r client SR 256 server SR 256"},
	{tool: "dapltest", flags: transactions() + " -V -t 2 -w 4 client RW 4096 2 server RW 2048 4 server RR 1024 1 client RR 2048 1 " +
		"client SR 1024 4 server SR 4096 2 client SR 1024 3 -f server SR 2048 2 -f", sample: true},
	{tool: "dapltest", flags: "P -i 100 -m b RW 4096 1"},
	{tool: "dapltest", flags: "P -i 100 -m p RR 4096 1"},
	{tool: "dapltest", flags: "P -i 100 -p 16 RW 65536 2"},
}

func (r toolRun) name() string {
	words := strings.Fields(r.tool + " " + r.flags)
	return strings.Join(words[:min(len(words), 9)], " ")
}

func (r toolRun) serverSpeaksFirst() bool {
	return r.tool == "dtest" || r.tool == "dapltest" && strings.HasPrefix(r.flags, "P")
}

// TestDebiansTools runs each on our provider and, on the kernel's devices, with C's at
// either end too.
func TestDebiansTools(t *testing.T) {
	ours := ourProvider(t)
	eachAdapter(t, func(t *testing.T, adapter testenv.Adapter) {
		pairs := map[string][2]string{"alone": {ours, ours}}
		if adapter.Kernel() {
			pairs["to C"], pairs["from C"] = [2]string{testenv.CProvider, ours}, [2]string{ours, testenv.CProvider}
		}
		for _, run := range toolRuns {
			if slices.Contains(run.notOn, adapter.Label) || !full && !run.sample && adapter.Label != testenv.Soft.Label {
				continue
			}
			for name, libraries := range pairs {
				if !full && adapter.Kernel() && name == "alone" {
					continue
				}
				t.Run(run.name()+"/"+name, func(t *testing.T) {
					if adapter == testenv.IWARP && name == "to C" && run.serverSpeaksFirst() {
						testenv.SkipEagerCServer(t)
					}
					testenv.Tool(t, run.tool)
					isolate(t)
					run.between(t, newEnd(t, libraries[0], adapter), newEnd(t, libraries[1], adapter))
				})
			}
		}
	})
}

// between runs the tool's two sides. Their exit statuses do not show success.
func (r toolRun) between(t *testing.T, serverEnd, clientEnd end) {
	if r.tool == "dapltest" {
		dapltest(t, serverEnd, clientEnd, strings.Fields(r.flags))
		return
	}
	command := append([]string{"stdbuf", "-oL", r.tool, "-P", entryName}, strings.Fields(r.flags)...)
	server := serverEnd.start(t, slices.Concat(command, []string{"-s"})...)
	client := r.startClient(t, server, clientEnd, slices.Concat(command, []string{"-h", serverEnd.Addr.String()}))
	success := map[string]string{"dtest": "Complete. PASSED", "dtestx": "test PASSED"}[r.tool]
	if success == "" {
		success = "Test Complete."
	}
	for _, side := range []*testenv.Process{client, server} {
		require.Zero(t, side.Wait())
		assert.Contains(t, side.Output(), success)
		assertNoComplaint(t, side.Output())
	}
}

// startClient lets the client connect once the server is ready for it.
func (r toolRun) startClient(t *testing.T, server *testenv.Process, clientEnd end, command []string) *testenv.Process {
	if r.tool == "dtestsrq" {
		server.Await("ready on port")
		return clientEnd.start(t, command...)
	}
	awaitListener(t, server, sideChannel)
	if r.tool == "dtestcm" {
		// Its server assumes that its first events are all ESTABLISHED, but one connection's DISCONNECTED may come earlier.
		return startHeld(t, clientEnd, command, "dat_ep_disconnect", func() { server.Await("CONNECTED on Server") })
	}
	// These servers send their address before they listen.
	return startHeld(t, clientEnd, command, "dat_ep_connect", func() { server.Await(`waiting for connect(\[0\])? request`) })
}

// startHeld starts a client that cannot make the call until await has returned.
func startHeld(t *testing.T, clientEnd end, command []string, call string, await func()) *testenv.Process {
	conf, err := os.Open(clientEnd.conf)
	require.NoError(t, err)
	defer conf.Close()
	require.NoError(t, syscall.Flock(int(conf.Fd()), syscall.LOCK_EX))
	clientEnd.preload = append([]string{filepath.Join(folder, holder)}, clientEnd.preload...)
	client := clientEnd.start(t, slices.Concat([]string{"HOLD=" + call}, command)...)
	await()
	return client
}

func dapltest(t *testing.T, serverEnd, clientEnd end, test []string) {
	server := serverEnd.start(t, "stdbuf", "-oL", "dapltest", "-T", "S", "-D", entryName)
	server.Await("Service Point Ready")
	check := func(process *testenv.Process) string {
		require.Zero(t, process.Wait())
		output := process.Output()
		if serverEnd.Kernel() {
			output = testenv.WithoutQuitRace(output)
		}
		assertNoComplaint(t, output)
		return output
	}
	run := func(kind string, flags ...string) string {
		return check(clientEnd.start(t, slices.Concat([]string{"dapltest", "-T", kind, "-s", serverEnd.Addr.String(), "-D", entryName}, flags)...))
	}
	assert.Regexp(t, "Total WQE|Bandwidth", run(test[0], test[1:]...))
	run("Q")
	check(server)
}

func assertNoComplaint(t *testing.T, output string) {
	t.Helper()
	assert.NotRegexp(t, `(?i)\berr(or)?\b|fail`, output)
}

func TestDapltestLimits(t *testing.T) {
	library := ourProvider(t)
	testenv.Tool(t, "dapltest")
	eachAdapter(t, func(t *testing.T, adapter testenv.Adapter) {
		kinds := []string{"ia", "pz", "cno", "evd", "ep", "rsp", "psp", "lmr", "rpost"}
		if !full && adapter.Label != testenv.Soft.Label {
			kinds = []string{"psp"}
		}
		for _, kind := range kinds {
			t.Run(kind, func(t *testing.T) {
				isolate(t)
				process := newEnd(t, library, adapter).start(t, "dapltest", "-T", "L", "-D", entryName, "-w", "8", "-m", "60", "limit_"+kind)
				require.Zero(t, process.Wait())
				assert.Regexp(t, `(opened|created|per EP): 60\b`, process.Output())
				assertNoComplaint(t, process.Output())
			})
		}
	})
}
