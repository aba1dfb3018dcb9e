package dtest

import (
	"io"
	"slices"

	"github.com/udapl/udapl/cmd/internal/cli"
	"github.com/udapl/udapl/evd"
	"github.com/udapl/udapl/ia"
)

// end is a client or a server, with its adapter open.
type end struct {
	*options
	console *cli.Console
	role    role
	report  *report

	adapter *ia.IA
	zone    *ia.PZ
	iWARP   bool
}

// withEnd opens the adapter, calls run, and closes it.
func withEnd(console *cli.Console, o *options, role role, run func(*end) error) (r *report, err error) {
	r = &report{Role: role}
	e := &end{options: o, console: console, role: role, report: r}
	stop := r.timeCall("open adapter")
	adapter, err := cli.OpenAdapter(o.adapterName, o.observer)
	stop()
	if err != nil {
		return r, err
	}
	defer func() {
		defer r.timeCall("close adapter")()
		err = firstError(err, adapter.Close())
	}()
	attr := adapter.Attributes()
	e.adapter, e.iWARP, r.Adapter = adapter, attr.Transport == ia.IWARP, attr.Name
	e.sayf("%s", cli.DescribeAdapter(adapter))
	if attr.Immediate {
		e.own.flags |= flagImmediate
	}
	stop = r.timeCall("create PZ")
	e.zone, err = adapter.NewPZ()
	stop()
	if err != nil {
		return r, err
	}
	return r, run(e)
}

// newWaiter makes an EVD that is waited on as the flags say, and lists what to close.
func (e *end) newWaiter(length int) (w *cli.Waiter, owned []io.Closer, err error) {
	defer e.report.timeCall("create EVD")()
	w = &cli.Waiter{Timeout: e.Timeout, Poll: e.poll}
	if e.cno {
		w.CNO, err = evd.NewCNO(e.adapter, evd.CNOConfig{})
		if err != nil {
			return nil, nil, err
		}
		owned = append(owned, w.CNO)
	}
	w.EVD, err = evd.New(e.adapter, evd.Config{Length: length, CNO: w.CNO, KeepThread: true})
	if err != nil {
		return nil, owned, err
	}
	return w, append(owned, w.EVD), nil
}

// silent is true of the server of --self, whose client speaks for both.
func (e *end) silent() bool { return e.self && e.role == roleServer }

func (e *end) sayf(format string, args ...any) {
	if !e.silent() {
		e.console.Printf(format, args...)
	}
}

func (e *end) tracef(format string, args ...any) {
	if e.verbose {
		e.sayf(format, args...)
	}
}

func (e *end) progress(name testName, total int) *cli.Progress {
	if e.silent() || total == 0 {
		return nil
	}
	return e.console.Progress(string(name), total)
}

// announcePeer says which tool the peer is, and where.
func (e *end) announcePeer(goPeer bool) {
	e.report.PeerTool = "C"
	if goPeer {
		e.report.PeerTool = "Go"
	}
	e.sayf("Connected to the %s dtest %s at %s", e.report.PeerTool, e.role.other(), e.report.Peer)
}

// closeAll closes things in the reverse of the order in which they were made.
func closeAll[T io.Closer](things []T) (err error) {
	for _, thing := range slices.Backward(things) {
		err = firstError(err, thing.Close())
	}
	return err
}

func firstError(first, second error) error {
	if first != nil {
		return first
	}
	return second
}
