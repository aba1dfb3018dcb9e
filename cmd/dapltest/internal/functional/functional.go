// Package functional lists the cases of dapltest -T F. They have C's groups and
// numbers. Where C passes a null handle they use a closed one, and where it passes
// a null result, which Go cannot, they pass another bad parameter.
package functional

import (
	"context"
	"errors"
	"fmt"

	"github.com/udapl/udapl/cmd/dapltest/internal/link"
	"github.com/udapl/udapl/cmd/dapltest/internal/suite"
	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/ep"
	"github.com/udapl/udapl/evd"
	"github.com/udapl/udapl/ia"
)

type check struct {
	about string
	run   func(*fixture)
}

var groups = []struct {
	name   string
	checks []check
}{
	{"hwconn", adapterChecks}, {"endpoint", endpointChecks}, {"pz", zoneChecks},
	{"mem", memoryChecks}, {"connmgt", waitChecks}, {"queryinfo", queryChecks},
}

// Cases returns every case. Each opens an adapter of its own with *opener.
func Cases(opener *link.Opener) []suite.Case {
	var cases []suite.Case
	for _, group := range groups {
		for i, c := range group.checks {
			cases = append(cases, suite.Case{
				Name: fmt.Sprintf("%s/case%d", group.name, i), About: c.about,
				Run: func(ctx context.Context) error { return c.try(ctx, *opener) },
			})
		}
	}
	return cases
}

// fixture is what a check runs on. As in package testing, a failed step ends
// the check, so that each reads as a list of steps.
type fixture struct {
	*link.Adapter
	ctx    context.Context
	opener link.Opener
}

// failure is the panic by which a step ends its check.
type failure struct{ error }

func (c check) try(ctx context.Context, opener link.Opener) (err error) {
	adapter, err := opener.Open()
	if err != nil {
		return err
	}
	defer adapter.Close()
	defer func() {
		switch r := recover().(type) {
		case nil:
		case failure:
			err = r.error
		default:
			panic(r)
		}
	}()
	c.run(&fixture{adapter, ctx, opener})
	return nil
}

func succeeds(err error) {
	if err != nil {
		panic(failure{err})
	}
}

func must[T any](value T, err error) T {
	succeeds(err)
	return value
}

// errorOf drops a call's result.
func errorOf[T any](_ T, err error) error { return err }

func refused(want dat.Return, err error) {
	if err == nil {
		err = errors.New("success")
	}
	if !errors.Is(err, want) {
		succeeds(fmt.Errorf("want %w, but got %w", want, err))
	}
}

func equal[T comparable](what string, got, want T) {
	if got != want {
		succeeds(fmt.Errorf("%s is %v, not %v", what, got, want))
	}
}

func (f *fixture) zone() *ia.PZ { return must(f.NewPZ()) }

func (f *fixture) events() *evd.EVD { return must(evd.New(f.IA, evd.Config{})) }

func (f *fixture) endpoint(zone *ia.PZ) *ep.EP { return must(ep.New(zone, ep.Config{EVD: f.events()})) }

func (f *fixture) listen(events *evd.EVD, options ia.ListenOptions) *ia.ServicePoint {
	return must(f.Listen(dat.AnyQualifier, events, options))
}

func (f *fixture) census() ia.Counters { return must(f.Query()).Counters }

func region(zone *ia.PZ) *ia.LMR { return must(zone.Register(make([]byte, 4096), dat.AllPrivileges)) }
