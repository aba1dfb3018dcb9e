//go:build !linux

package main

import (
	"context"
	"errors"
	"os/exec"
)

var errNotLinux = errors.New("the benchmark runs on Linux only")

func interruptAsGroup(*exec.Cmd) {}

func runIsolated(context.Context, string, string, []string) error { return errNotLinux }

func raiseLoopback() error { return errNotLinux }
