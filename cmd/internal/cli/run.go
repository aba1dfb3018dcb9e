// Package cli holds what the command-line tools share: flags, exit statuses,
// output, and waits that end in time and explain themselves.
package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"
)

// The exit statuses.
const (
	ExitOK          = 0
	ExitFailure     = 1
	ExitUsage       = 2
	ExitInterrupted = 130 // what a shell reports for Ctrl-C
)

// Tool is the body of a command. args excludes the program's name.
type Tool func(ctx context.Context, console *Console, args []string) error

// UsageError is a fault in the command line.
type UsageError struct{ Err error }

func (e *UsageError) Error() string { return e.Err.Error() }
func (e *UsageError) Unwrap() error { return e.Err }

// Usagef returns a [UsageError].
func Usagef(format string, args ...any) error {
	return &UsageError{fmt.Errorf(format, args...)}
}

// EarlierFailure is a failure from before an interrupt. Any other error after one
// is taken for its effect, and is not reported.
type EarlierFailure string

func (e EarlierFailure) Error() string { return string(e) }

// ErrHelp means that the help was asked for and printed, which is a success.
var ErrHelp = errors.New("help printed")

// Main runs tool as the process and exits. Ctrl-C or SIGTERM cancels the tool's
// context; a second signal ends the process at once.
func Main(name string, tool Tool) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop)
	os.Exit(Run(ctx, name, tool, os.Args[1:], os.Stdout, os.Stderr))
}

// Run runs tool, reports its error, and returns the exit status.
func Run(ctx context.Context, name string, tool Tool, args []string, stdout, stderr io.Writer) int {
	console := NewConsole(name, stdout, stderr)
	err := tool(ctx, console, args)
	if err == nil || errors.Is(err, ErrHelp) {
		err = console.outputError()
	}
	var usage *UsageError
	var earlier EarlierFailure
	switch {
	case err == nil:
		return ExitOK
	case errors.As(err, &usage):
		console.Warnf("%v (see %s --help)", err, name)
		return ExitUsage
	case ctx.Err() != nil && !errors.As(err, &earlier):
		console.Warnf("interrupted")
		return ExitInterrupted
	default:
		console.Warnf("%v", err)
		return ExitFailure
	}
}
