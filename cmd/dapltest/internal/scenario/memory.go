package scenario

import (
	"errors"
	"fmt"
	"slices"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/ep"
	"github.com/udapl/udapl/ia"
)

const regionSize = 1024

var original, replacement = sample(3, regionSize), sample(4, regionSize)

func writeToReadOnly(st *side) error {
	if err := st.conn.Expect(len(answer)); err != nil {
		return err
	}
	remote, err := st.dialForMemory()
	if err != nil {
		return err
	}
	// Without this, the violation could end the server's accept instead.
	if err := receive(st.conn, answer); err != nil {
		return err
	}
	// The key and the address are right, so only the privilege can be at fault.
	data, err := st.transfer(dat.OpRead, make([]byte, regionSize), remote)
	if err != nil {
		return err
	}
	if err := same("what was read", data, original); err != nil {
		return err
	}
	return expectViolation(st, remote)
}

// expectViolation writes to remote, and checks that this ends the connection.
func expectViolation(st *side, remote dat.Remote) error {
	request, err := st.conn.Stage(dat.OpWrite, sample(5, remote.Length))
	if err != nil {
		return err
	}
	request.Remote = remote
	if err := st.conn.Start(request); err != nil {
		return err
	}
	event, err := st.conn.AwaitEnd()
	if err != nil {
		return fmt.Errorf("after a forbidden write: %w", err)
	}
	// An iWARP write completes once it is sent, and a device may report the
	// peer's protest as a plain disconnect.
	if !st.Adapter().IsIWARP() && (st.conn.Fault != dat.StatusRemoteAccess || event.Number != dat.Broken) {
		return fmt.Errorf("a forbidden write gave %v and %v, not %w and %v", st.conn.Fault.String(), event.Number, dat.StatusRemoteAccess, dat.Broken)
	}
	return nil
}

func offerReadOnly(st *side) error {
	memory, err := st.lend(original, dat.RemoteRead)
	if err != nil {
		return err
	}
	if err := st.conn.Send(answer); err != nil {
		return err
	}
	if err := st.AwaitHangup(); err != nil {
		return err
	}
	return same("read-only memory, after a write,", memory, original)
}

// useWindow writes through the server's RMR, revokes it with a send, and finds it gone.
func useWindow(st *side) error {
	if err := st.conn.Expect(dat.RemoteSize, len(answer)); err != nil {
		return err
	}
	if err := st.dial(st.conn); err != nil {
		return err
	}
	message, err := st.conn.Receive()
	if err != nil {
		return err
	}
	window, err := dat.ParseRemote(message)
	if err != nil {
		return err
	}
	if window.Length != regionSize {
		return fmt.Errorf("the RMR has %d bytes, not %d", window.Length, regionSize)
	}
	if _, err := st.transfer(dat.OpWrite, replacement, window); err != nil {
		return err
	}
	revoke, err := st.conn.Stage(dat.OpSend, question)
	if err != nil {
		return err
	}
	revoke.Invalidate = window.Key
	if err := st.conn.Start(revoke); err != nil {
		return err
	}
	if err := receive(st.conn, answer); err != nil {
		return err
	}
	return expectViolation(st, window)
}

func lendWindow(st *side) error {
	region, err := st.Register(3*regionSize, dat.LocalAccess)
	if err != nil {
		return err
	}
	rmr, err := st.Zone.NewRMR(ia.RMRConfig{Scope: dat.ScopeEP})
	if err != nil {
		return err
	}
	st.Own(rmr)
	if err := st.conn.Expect(len(question)); err != nil {
		return err
	}
	if err := st.conn.Answer(ep.AcceptOptions{}); err != nil {
		return err
	}
	window, err := st.conn.Bind(rmr, region.Segment(regionSize, regionSize), dat.RemoteWrite)
	if err != nil {
		return err
	}
	if err := st.conn.Send(window.Encode()); err != nil {
		return err
	}
	if err := receive(st.conn, question); err != nil {
		return err
	}
	got := st.conn.Latest
	if got.Op != dat.OpRecvInvalidate || got.Invalidated != window.Key {
		return fmt.Errorf("a send that revoked key %#x arrived as %v with key %#x", window.Key, got.Op, got.Invalidated)
	}
	if err := errors.Join(st.conn.Send(answer), st.AwaitHangup()); err != nil {
		return err
	}
	untouched := make([]byte, regionSize)
	return same("the memory in and around the RMR", region.Bytes(), slices.Concat(untouched, replacement, untouched))
}
