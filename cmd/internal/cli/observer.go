package cli

import (
	"fmt"
	"log/slog"
	"reflect"
	"strings"

	"github.com/udapl/udapl/ep"
	"github.com/udapl/udapl/evd"
	"github.com/udapl/udapl/ia"
)

// Observer prints the library's view of itself on standard error, as far as the
// flags ask for it. The zero value prints nothing.
type Observer struct {
	console               *Console
	counters, dump, trace bool
}

// Observer adds --counters, --dump and --trace.
func (f *Flags) Observer(o *Observer) {
	add := func(flag *bool, long, help string) {
		f.Func(0, long, "", help, func(string) error {
			*flag = true
			o.console = f.console
			return nil
		})
	}
	add(&o.counters, "counters", "print the counters when a test ends")
	add(&o.dump, "dump", "print every open handle when a test ends")
	add(&o.trace, "trace", "print each connection's phases and events as they happen")
}

// logger returns nil unless there is to be a trace, which leaves the choice to DAPL_DBG_TYPE.
func (o Observer) logger() *slog.Logger {
	if !o.trace {
		return nil
	}
	return slog.New(slog.NewTextHandler(errorWriter{o.console}, &slog.HandlerOptions{Level: slog.LevelDebug}))
}

// Show prints the counters and the handles. Call it when a test has ended, however
// it ended, and before its endpoints are closed.
func (o Observer) Show(adapter *ia.IA, endpoints ...*ep.EP) {
	if o.counters {
		o.console.Errorf("%s", describeCounters(adapter, endpoints))
	}
	if o.dump {
		if err := adapter.Dump(errorWriter{o.console}); err != nil {
			o.console.Warnf("%v", err)
		}
	}
}

// errorWriter prints whole lines on standard error.
type errorWriter struct{ console *Console }

func (w errorWriter) Write(lines []byte) (int, error) {
	w.console.Errorf("%s", lines)
	return len(lines), nil
}

func describeCounters(adapter *ia.IA, endpoints []*ep.EP) string {
	var text strings.Builder
	line := func(subject string, counters reflect.Value, err error) {
		if err != nil {
			fmt.Fprintf(&text, "Counters of %s: %v\n", subject, err)
			return
		}
		fmt.Fprintf(&text, "Counters of %s: %s\n", subject, strings.Join(flatten("", counters), " "))
	}
	param, err := adapter.Query()
	line("adapter "+adapter.Name(), reflect.ValueOf(param.Counters), err)
	shown := map[*evd.EVD]bool{}
	for _, endpoint := range endpoints {
		param, err := endpoint.Query()
		line(fmt.Sprintf("endpoint %v to %v", param.Local, param.Remote), reflect.ValueOf(param.Counters), err)
		if param.EVD != nil && !shown[param.EVD] {
			shown[param.EVD] = true
			events, err := param.EVD.Query()
			line("its EVD", reflect.ValueOf(events.Counters), err)
		}
	}
	return text.String()
}

// flatten returns NAME=VALUE for each count in a struct of counters, except plain zeros.
func flatten(name string, value reflect.Value) (counts []string) {
	_, printsItself := value.Interface().(fmt.Stringer)
	switch {
	case value.Kind() == reflect.Struct && !printsItself:
		for field, content := range value.Fields() {
			counts = append(counts, flatten(strings.TrimPrefix(name+"."+field.Name, "."), content)...)
		}
	case printsItself || !value.IsZero():
		counts = append(counts, fmt.Sprintf("%s=%v", name, value))
	}
	return counts
}
