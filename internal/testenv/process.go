package testenv

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"sync"
	"testing"
	"time"
)

// lifetime ends a child that its test has not, such as one that hangs.
const lifetime = 5 * time.Minute

const roleVariable = "UDAPL_TEST_ROLE"

// Roles are what a test binary can be instead of its tests. Each is a main function:
// it finds its arguments in os.Args, and may exit by itself.
type Roles map[string]func()

// Main is the body of a TestMain whose tests call [StartSelf].
func Main(m *testing.M, roles Roles) {
	name, child := os.LookupEnv(roleVariable)
	if !child {
		os.Exit(m.Run())
	}
	role, known := roles[name]
	if !known {
		fmt.Fprintf(os.Stderr, "testenv: TestMain has no role %q\n", name)
		os.Exit(2)
	}
	role()
	os.Exit(0)
}

// Process is a child of a test. It is killed when the test ends, and its output is
// logged if the test failed. Only the test's goroutine may call its methods.
type Process struct {
	t       testing.TB
	command *exec.Cmd
	exited  chan struct{}
	printed chan struct{} // holds a token once there is new output
	// blameless keeps the output of a command that succeeded out of a failure's log.
	blameless bool

	mu                  sync.Mutex
	stdout, stderr, all bytes.Buffer
}

// Start runs a program in the background.
func Start(t testing.TB, program string, args ...string) *Process {
	t.Helper()
	return start(t, Tool(t, program), args, nil)
}

// StartSelf runs the test binary in the background, in one of the roles given to [Main].
func StartSelf(t testing.TB, role string, args ...string) *Process {
	t.Helper()
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	// The race detector otherwise sleeps for a second before a clean exit.
	return start(t, self, args, []string{roleVariable + "=" + role, "GORACE=atexit_sleep_ms=0 " + os.Getenv("GORACE")})
}

// Run runs a program, which must succeed, and returns its standard output. It may
// be called from a clean-up function.
func Run(t testing.TB, program string, args ...string) string {
	t.Helper()
	p := Start(t, program, args...)
	if status := p.Wait(); status != 0 {
		t.Fatalf("%v: exit status %d", p.command, status)
	}
	p.blameless = true
	return p.Stdout()
}

func start(t testing.TB, path string, args, variables []string) *Process {
	t.Helper()
	ctx, kill := context.WithTimeout(context.Background(), lifetime)
	p := &Process{t: t, command: exec.CommandContext(ctx, path, args...), exited: make(chan struct{}), printed: make(chan struct{}, 1)}
	p.command.Env = append(os.Environ(), variables...)
	p.command.Stdout, p.command.Stderr = stream{p, &p.stdout}, stream{p, &p.stderr}
	p.command.WaitDelay = 5 * time.Second // a grandchild may hold the pipes
	if err := p.command.Start(); err != nil {
		kill()
		t.Fatal(err)
	}
	go func() {
		_ = p.command.Wait() // the outcome is in ProcessState
		close(p.exited)
	}()
	t.Cleanup(func() {
		kill()
		p.Wait()
		if t.Failed() && !p.blameless {
			t.Logf("output of %v:\n%s", p.command, p.Output())
		}
	})
	return p
}

type stream struct {
	*Process
	own *bytes.Buffer
}

func (s stream) Write(text []byte) (int, error) {
	s.mu.Lock()
	s.own.Write(text)
	s.all.Write(text)
	s.mu.Unlock()
	select {
	case s.printed <- struct{}{}:
	default:
	}
	return len(text), nil
}

func (p *Process) read(buffer *bytes.Buffer) string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return buffer.String()
}

// Stdout returns the standard output so far.
func (p *Process) Stdout() string { return p.read(&p.stdout) }

// Stderr returns the standard error so far.
func (p *Process) Stderr() string { return p.read(&p.stderr) }

// Output returns both, as they came.
func (p *Process) Output() string { return p.read(&p.all) }

// Await waits until the output matches a regular expression, and returns the match
// and its groups. The test fails if the process exits first, or after [Patience].
func (p *Process) Await(pattern string) []string {
	p.t.Helper()
	want, limit := regexp.MustCompile(pattern), time.After(Patience)
	for exited := false; ; {
		if match := want.FindStringSubmatch(p.Output()); match != nil {
			return match
		}
		if exited {
			p.t.Fatalf("%v exited without printing %q", p.command, pattern)
		}
		select {
		case <-p.printed:
		case <-p.exited:
			exited = true
		case <-limit:
			p.t.Fatalf("%v did not print %q in %v", p.command, pattern, Patience)
		}
	}
}

// Wait returns the exit status, which is -1 after a signal. The test fails if the
// process is still running after [Patience].
func (p *Process) Wait() int {
	p.t.Helper()
	select {
	case <-p.exited:
	case <-time.After(Patience):
		p.t.Fatalf("%v is still running after %v; its output:\n%s", p.command, Patience, p.Output())
	}
	return p.command.ProcessState.ExitCode()
}

// Signal sends the process a signal, such as [os.Interrupt] or [os.Kill].
func (p *Process) Signal(signal os.Signal) {
	p.t.Helper()
	if err := p.command.Process.Signal(signal); err != nil {
		p.t.Fatalf("%v: %v", p.command, err)
	}
}

// PID returns the process's identifier.
func (p *Process) PID() int { return p.command.Process.Pid }
