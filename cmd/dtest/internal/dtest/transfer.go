package dtest

import (
	"bytes"
	"context"
	"fmt"
	"time"

	"github.com/udapl/udapl/dat"
)

// A side that has done its writes hears nothing while the other goes on. So Go
// ends meet after this much, and --timeout need not cover the whole test.
const (
	bytesPerBarrier  = 64 << 20
	writesPerBarrier = 10000
)

// transfer runs the plan's tests on an established link.
func (l *link) transfer(ctx context.Context) error {
	type step struct {
		name string
		run  func(context.Context) error
	}
	steps := []step{{"exchanging buffers", l.swapTriplets}}
	switch l.mode() {
	case modePingPong:
		steps = append(steps, step{"RDMA write ping-pong", l.writePingTests})
	case modeWrites:
		steps = append(steps, step{"RDMA write", l.writeTest})
	default:
		steps = append(steps, step{"RDMA write", l.writeTest}, step{"RDMA read", l.readTest}, step{"message ping-pong", l.pingTest})
	}
	for _, step := range append(steps, step{"finishing", l.finish}) {
		l.tracef("%s", step.name)
		if err := step.run(ctx); err != nil {
			if !l.goPeer {
				return fmt.Errorf("%s: %w (the C dtest needs the same flags as this side)", step.name, err)
			}
			return fmt.Errorf("%s: %w", step.name, err)
		}
	}
	return nil
}

// shares returns how many times this end and the peer write in the write test.
func (l *link) shares() (own, peer int) {
	switch {
	case !l.has(flagOneWay):
		return l.writes, l.peerWrites
	case l.role == roleClient:
		return l.writes, 0
	}
	return 0, l.peerWrites
}

func (l *link) writeTest(ctx context.Context) error {
	own, peer := l.shares()
	total := max(own, peer)
	perBarrier := total
	pattern{test: testWrite, from: l.role}.fill(l.source.Bytes())
	var head []byte
	var heard func()
	if l.goPeer {
		perBarrier = min(max(bytesPerBarrier/l.size, 1), writesPerBarrier)
		if err := l.barrier(ctx, nil); err != nil {
			return err
		}
	} else {
		copy(l.source.Bytes(), cWriteText(l.role))
		// C reads this end's target as soon as the barrier lets it.
		heard = func() {
			head = bytes.Clone(l.target.Bytes()[:min(l.size, cTextRoom)])
			copy(l.target.Bytes(), cReadText(l.role))
		}
	}

	samples := newSampler(own/l.signalEvery + 1)
	progress := l.progress(testWrite, own)
	defer progress.Stop()
	start := time.Now()
	for done := 0; done < total; done += min(perBarrier, total-done) {
		end := done + min(perBarrier, total-done)
		for n := done; n < min(end, own); n++ {
			if err := l.write(ctx, n+1, own, samples); err != nil {
				return err
			}
			progress.Add(1)
		}
		if l.endsWithImmediate() && done < peer && peer <= end {
			if err := l.awaitImmediate(ctx, l.size); err != nil {
				return err
			}
		}
		if err := l.barrier(ctx, heard); err != nil {
			return err
		}
	}
	elapsed := time.Since(start)

	r := measured(testWrite, l.size, own, elapsed, samples)
	var err error
	switch {
	case l.goPeer && peer == 0:
		r.Verified = byPeer
	case l.goPeer:
		if own == 0 {
			r = measured(testWrite, l.size, peer, elapsed, samples)
		}
		r.Verified, err = everyByte, pattern{test: testWrite, from: l.role.other()}.verify(l.target.Bytes(), 0)
	case peer == 0:
		r.Verified = noBytes
	default:
		r.Verified, err = someBytes, verifyCWrite(head, l.target.Bytes(), l.role.other(), l.endsWithImmediate())
	}
	return l.record(r, err)
}

func (l *link) endsWithImmediate() bool { return l.mode() == modeWrites && l.has(flagImmediate) }

// write posts the nth of count writes. As in C, a signalled one is waited for.
func (l *link) write(ctx context.Context, n, count int, samples *sampler) error {
	request, segment := dat.Request{Op: dat.OpWrite}, l.source.Segment(0, l.size)
	if n == count && l.endsWithImmediate() {
		request = immediateWrite
	}
	if n != count && n%l.signalEvery != 0 {
		return l.post(ctx, request, segment, false)
	}
	return l.timeRequest(ctx, request, segment, samples)
}

func (l *link) timeRequest(ctx context.Context, request dat.Request, segment dat.Segment, samples *sampler) error {
	start := time.Now()
	if err := l.post(ctx, request, segment, true); err != nil {
		return err
	}
	err := l.drain(ctx)
	samples.add(time.Since(start))
	return err
}

var immediateWrite = dat.Request{Op: dat.OpWriteImmediate, Immediate: cImmediate}

func (l *link) awaitImmediate(ctx context.Context, size int) error {
	event, err := l.await(ctx, dat.OpRecvImmediate, size)
	if err == nil && event.Immediate != cImmediate {
		return fmt.Errorf("corrupt data: the immediate value is %#x, not %#x", event.Immediate, cImmediate)
	}
	return err
}

func (l *link) readTest(ctx context.Context) error {
	clear(l.source.Bytes())
	var err error
	if l.goPeer {
		pattern{test: testRead, from: l.role}.fill(l.target.Bytes())
		err = l.barrier(ctx, nil)
	} else {
		err = pause(ctx, cReadPause)
	}
	if err != nil {
		return err
	}

	samples := newSampler(l.reads)
	progress := l.progress(testRead, l.reads)
	defer progress.Stop()
	start := time.Now()
	for range l.reads {
		if err := l.timeRequest(ctx, dat.Request{Op: dat.OpRead}, l.source.Segment(0, l.size), samples); err != nil {
			return err
		}
		progress.Add(1)
	}
	r := measured(testRead, l.size, l.reads, time.Since(start), samples)
	if err := l.barrier(ctx, nil); err != nil {
		return err
	}

	if l.goPeer {
		r.Verified, err = everyByte, pattern{test: testRead, from: l.role.other()}.verify(l.source.Bytes(), 0)
	} else {
		wrote, _ := l.shares()
		r.Verified, err = verifyCRead(l.source.Bytes(), l.role, wrote > 0)
	}
	return l.record(r, err)
}

// record keeps a test's figures, unless its data was wrong.
func (l *link) record(r result, corruption error) error {
	if corruption != nil {
		return corruption
	}
	l.report.Tests = append(l.report.Tests, r)
	if line := l.cFigures(r); line != "" {
		l.report.cFigures = append(l.report.cFigures, line)
	}
	return nil
}
