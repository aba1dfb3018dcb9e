package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime/pprof"
	"strings"

	"github.com/udapl/udapl/cmd/internal/bench/workload"
	"github.com/udapl/udapl/cmd/internal/cli"
)

// endCommand, as the first argument, makes this program one end of a workload.
const endCommand = "--end"

// An end is the argument of endCommand. A server prints its port on a line, and
// then either end prints its sample.
type end struct {
	workload.End
	Profile string
}

// goTrial runs a workload in processes of its own.
func goTrial(label string, spec workload.Spec) *trial {
	return endsTrial(label, spec, func(context.Context, setting) (string, error) { return os.Executable() })
}

// endsTrial is goTrial with another program that takes endCommand.
func endsTrial(label string, spec workload.Spec, find func(context.Context, setting) (string, error)) *trial {
	return &trial{label, func(ctx context.Context, s setting) (workload.Sample, error) {
		program, err := find(ctx, s)
		if err != nil {
			return nil, err
		}
		spec.Duration = s.duration
		client := end{workload.End{Spec: spec}, s.profile}
		var ends []*process
		if spec.HasServer() {
			server, err := end{workload.End{Spec: spec, Server: true}, s.profile}.start(ctx, program)
			if err != nil {
				return nil, err
			}
			defer server.stop()
			if err := server.await(func() bool {
				_, err := fmt.Sscanf(server.output(), "%d\n", &client.Port)
				return err == nil
			}); err != nil {
				return nil, err
			}
			ends = append(ends, server)
		}
		driver, err := client.start(ctx, program)
		if err != nil {
			return nil, err
		}
		defer driver.stop()
		return total(append([]*process{driver}, ends...))
	}}
}

// total adds up the samples that the processes print last.
func total(ends []*process) (workload.Sample, error) {
	sum := workload.Sample{}
	for _, p := range ends {
		text, err := p.wait()
		if err != nil {
			return nil, err
		}
		var sample workload.Sample
		if err := json.Unmarshal([]byte(text[max(0, strings.LastIndex(text, "{")):]), &sample); err != nil {
			return nil, fmt.Errorf("%w: %s", err, tail(text))
		}
		for metric, value := range sample {
			sum[metric] += value
		}
	}
	return sum, nil
}

func (e end) start(ctx context.Context, program string) (*process, error) {
	argument, err := json.Marshal(e)
	if err != nil {
		return nil, err
	}
	return start(ctx, program, endCommand, string(argument))
}

func runEnd(ctx context.Context, console *cli.Console, args []string) (err error) {
	var e end
	if err := json.Unmarshal([]byte(strings.Join(args, " ")), &e); err != nil {
		return err
	}
	if e.Profile != "" {
		stop, startErr := e.startProfile()
		if startErr != nil {
			return startErr
		}
		defer func() { err = errors.Join(err, stop()) }()
	}
	sample, err := e.Run(ctx, func(port uint16) { console.Printf("%d", port) })
	if err != nil {
		return err
	}
	return console.JSON(sample)
}

func (e end) startProfile() (stop func() error, err error) {
	path := e.Profile + ".client.pprof"
	if e.Server {
		path = e.Profile + ".server.pprof"
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return nil, err
	}
	file, err := os.Create(path)
	if err != nil {
		return nil, err
	}
	if err := pprof.StartCPUProfile(file); err != nil {
		file.Close()
		return nil, err
	}
	return func() error {
		pprof.StopCPUProfile()
		return file.Close()
	}, nil
}
