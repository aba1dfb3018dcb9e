package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync"
	"time"
)

// attended returns a command that shares this one's standard error, and is
// interrupted, with its children, when ctx ends.
func attended(ctx context.Context, name string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, name, args...)
	cmd.Stdout, cmd.Stderr = os.Stderr, os.Stderr
	interruptAsGroup(cmd)
	cmd.WaitDelay = 10 * time.Second
	return cmd
}

// A process is a running program whose output is kept.
type process struct {
	name string
	kill context.CancelFunc
	done chan struct{}
	err  error // set before done is closed

	mu   sync.Mutex
	text strings.Builder
}

// start runs a command, which is killed when ctx ends.
func start(ctx context.Context, command ...string) (*process, error) {
	ctx, kill := context.WithCancel(ctx)
	p := &process{name: command[0], kill: kill, done: make(chan struct{})}
	cmd := exec.CommandContext(ctx, command[0], command[1:]...)
	cmd.Env = append(os.Environ(), "UCX_TLS=tcp", "UCX_NET_DEVICES=lo")
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = p, p, time.Second
	if err := cmd.Start(); err != nil {
		kill()
		return nil, err
	}
	go func() {
		defer close(p.done)
		p.err = cmd.Wait()
		if p.err != nil && ctx.Err() != nil {
			p.err = ctx.Err()
		}
	}()
	return p, nil
}

// output runs a command to its end.
func output(ctx context.Context, command ...string) (string, error) {
	p, err := start(ctx, command...)
	if err != nil {
		return "", err
	}
	defer p.stop()
	return p.wait()
}

func (p *process) Write(b []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.text.Write(b)
}

func (p *process) output() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.text.String()
}

func (p *process) wait() (string, error) {
	if <-p.done; p.err != nil {
		return "", fmt.Errorf("%s: %w: %s", p.name, p.err, tail(p.output()))
	}
	return p.output(), nil
}

func (p *process) stop() {
	p.kill()
	<-p.done
}

// await returns once ready does. It has to poll: most peers give no sign that they
// listen, and a trial connection would use up their only accept.
func (p *process) await(ready func() bool) error {
	tick := time.NewTicker(5 * time.Millisecond)
	defer tick.Stop()
	for !ready() {
		select {
		case <-p.done:
			return fmt.Errorf("%s ended before it was ready: %s", p.name, tail(p.output()))
		case <-tick.C:
		}
	}
	return nil
}

func tail(text string) string {
	text = strings.TrimSpace(text)
	return strconv.Quote(text[max(0, len(text)-400):])
}
