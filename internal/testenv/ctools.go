package testenv

import (
	"regexp"
	"testing"
)

// CProvider is C uDAPL's own library.
const CProvider = "libdaplofa.so.2"

// KeepCProvider is for the LD_PRELOAD of a program on [CProvider], which needs libdat2 before it.
// Closing an adapter otherwise unloads the provider while its thread may still be running
// there, and the program then sometimes dies of SIGSEGV.
const KeepCProvider = "libdat2.so.2:" + CProvider

// StartC runs one of C uDAPL's tools on [CProvider]. They hang after many failures, so
// each line of output is passed on at once.
func StartC(t testing.TB, tool string, args ...string) *Process {
	t.Helper()
	return start(t, Tool(t, "stdbuf"), append([]string{"-oL", Tool(t, tool)}, args...), []string{"LD_PRELOAD=" + KeepCProvider})
}

var (
	lastSendFailed = regexp.MustCompile(`.*(?:Client_Cmd|Server_Info)_Send-reaping.*status = (?:FAILURE|LengthError)\n`)
	// Soft iWARP fails such a send where soft RoCE flushes it, and so breaks the connection.
	brokenByLastSend = regexp.MustCompile(`.*DTO completion ERR: status 2, op OP_SEND.*\n|` +
		`.*disconn_event_wait DAT_CONNECTION_EVENT_BROKEN\n(?:.*async_event.*\n)?DT_cs_Server: bad disconnect event\n`)
)

// WithoutQuitRace returns the output of C's dapltest on a kernel device, less what it says
// when it loses a race against itself. In -T Q a C end hangs up as soon as it is done, and the
// other's last send, which has arrived, may not have completed by then. In any other test
// that failure still shows: a client prints no figures, and a server takes no more clients.
// A Go end waits, so a test that has one must not use this.
func WithoutQuitRace(output string) string {
	if !lastSendFailed.MatchString(output) {
		return output
	}
	return brokenByLastSend.ReplaceAllString(lastSendFailed.ReplaceAllString(output, ""), "")
}
