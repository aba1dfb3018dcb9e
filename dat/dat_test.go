package dat_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/udapl/udapl/dat"
)

func TestNames(t *testing.T) {
	for want, value := range map[string]fmt.Stringer{
		"DAT_CONNECTION_EVENT_TIMED_OUT":                             dat.TimedOut,
		"DAT_COMPLETION_DEFAULT_FLAG":                                dat.CompletionDefault,
		"DAT_MEM_PRIV_ALL_FLAG":                                      dat.AllPrivileges,
		"DAT_MEM_PRIV_LOCAL_READ_FLAG|DAT_MEM_PRIV_LOCAL_WRITE_FLAG": dat.LocalAccess,
		"DAT_EVD_DTO_FLAG|dat.Streams(0x8000)":                       dat.StreamDTO | 0x8000,
		"dat.Streams(0x0)":                                           dat.Streams(0),
		"dat.Return(0x7)":                                            dat.Return(7),
	} {
		assert.Equal(t, want, value.String())
	}
}

func TestErrorCarriesCodeAndCause(t *testing.T) {
	var err error = &dat.Error{Op: "evd.Wait", Code: dat.ErrTimeoutExpired, Err: context.DeadlineExceeded}
	require.EqualError(t, err, "evd.Wait: DAT_TIMEOUT_EXPIRED: context deadline exceeded")
	require.ErrorIs(t, err, dat.ErrTimeoutExpired)
	require.ErrorIs(t, err, context.DeadlineExceeded)
	code, _ := errors.AsType[dat.Return](err)
	assert.Equal(t, dat.ErrTimeoutExpired, code)
}

func TestQualifierFoldsAsInC(t *testing.T) {
	for qualifier, port := range map[dat.Qualifier]uint16{1: 1, 65535: 65535, 65536: 35068, 96003: 33534, 96002: 65534} {
		assert.Equal(t, port, qualifier.Port(), "qualifier %d", qualifier)
	}
}

func TestFinal(t *testing.T) {
	for _, n := range []dat.EventNumber{dat.DTOCompletion, dat.ConnectionRequest, dat.Established, dat.AsyncEPBroken, dat.SoftwareEvent} {
		assert.False(t, n.Final(), n)
	}
	for n := dat.PeerRejected; n <= dat.Unreachable; n++ {
		assert.True(t, n.Final(), n)
	}
}

func TestRemoteSlice(t *testing.T) {
	r := dat.Remote{Addr: 100, Length: 10, Key: 7}
	assert.Equal(t, dat.Remote{Addr: 104, Length: 6, Key: 7}, r.Slice(4, 6))
	for _, outside := range [][2]int{{4, 7}, {11, 0}, {-1, 2}, {1, -1}, {1, math.MaxInt}} {
		assert.Zero(t, r.Slice(outside[0], outside[1]), outside)
	}
}

func TestRemoteWireFormat(t *testing.T) {
	r := dat.Remote{Addr: 0x0102030405060708, Length: 0x090a, Key: 0x0b0c0d0e}
	wire := []byte{1, 2, 3, 4, 5, 6, 7, 8, 0, 0, 0, 0, 0, 0, 9, 10, 11, 12, 13, 14}
	assert.Equal(t, wire, r.Encode())
	parsed, err := dat.ParseRemote(append(wire, 0, 0))
	require.NoError(t, err)
	assert.Equal(t, r, parsed)
	_, err = dat.ParseRemote(wire[:dat.RemoteSize-1])
	assert.ErrorIs(t, err, dat.ErrInvalidParameter)
}

func FuzzParseRemote(f *testing.F) {
	f.Add(dat.Remote{Addr: 1, Length: 2, Key: 3}.Encode())
	f.Add(dat.Remote{Length: -1}.Encode())
	f.Fuzz(func(t *testing.T, b []byte) {
		if r, err := dat.ParseRemote(b); err == nil {
			assert.GreaterOrEqual(t, r.Length, 0)
			assert.Equal(t, b[:dat.RemoteSize], r.Encode())
		}
	})
}
