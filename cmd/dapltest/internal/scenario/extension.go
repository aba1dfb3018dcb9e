package scenario

import (
	"encoding/binary"
	"fmt"

	"github.com/udapl/udapl/dat"
)

const immediateValue = 0x01c0ffee // no palindrome, so a swap of bytes shows

func writeImmediate(st *side) error {
	remote, err := st.dialForMemory()
	if err != nil {
		return err
	}
	request, err := st.conn.Stage(dat.OpWriteImmediate, replacement)
	if err != nil {
		return err
	}
	request.Remote, request.Immediate = remote, immediateValue
	if err := st.conn.Do(request); err != nil {
		return err
	}
	return st.Hangup()
}

func takeImmediate(st *side) error {
	if err := st.conn.Expect(regionSize); err != nil {
		return err
	}
	memory, err := st.lend(original, dat.RemoteWrite)
	if err != nil {
		return err
	}
	// The write uses up the receive, and must leave its memory alone.
	if err := receive(st.conn, make([]byte, regionSize)); err != nil {
		return err
	}
	got := st.conn.Latest
	if got.Op != dat.OpRecvImmediate || got.Immediate != immediateValue {
		return fmt.Errorf("a write with immediate data %#x arrived as %v with %#x", immediateValue, got.Op, got.Immediate)
	}
	if err := same("what was written", memory, replacement); err != nil {
		return err
	}
	return st.AwaitHangup()
}

// The counter's values. The addition carries from one half into the other.
const (
	counterStart uint64 = 0x01234567_ffffffff
	counterAdded        = counterStart + 2
	counterEnd   uint64 = 0xfedcba98_76543210
)

func useAtomics(st *side) error {
	remote, err := st.dialForMemory()
	if err != nil {
		return err
	}
	result, err := st.Buffer(8)
	if err != nil {
		return err
	}
	for i, step := range []struct {
		dat.Request
		old uint64
	}{
		{dat.Request{Op: dat.OpFetchAdd, Operand: counterAdded - counterStart}, counterStart},
		{dat.Request{Op: dat.OpCompareSwap, Compare: counterStart, Operand: 1}, counterAdded}, // no match
		{dat.Request{Op: dat.OpCompareSwap, Compare: counterAdded, Operand: counterEnd}, counterAdded},
	} {
		step.Remote, step.Segments = remote, []dat.Segment{result}
		clear(result.Bytes())
		if err := st.conn.Do(step.Request); err != nil {
			return err
		}
		if got := binary.NativeEndian.Uint64(result.Bytes()); got != step.old {
			return fmt.Errorf("atomic %d (%v) returned %#x, not %#x", i+1, step.Op, got, step.old)
		}
	}
	return st.Hangup()
}

func lendCounter(st *side) error {
	counter, err := st.lend(binary.NativeEndian.AppendUint64(nil, counterStart), dat.RemoteAtomic)
	if err != nil {
		return err
	}
	if err := st.AwaitHangup(); err != nil {
		return err
	}
	return same("the counter", counter, binary.NativeEndian.AppendUint64(nil, counterEnd))
}
