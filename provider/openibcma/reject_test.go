package openibcma

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/internal/device"
)

func FuzzDecodeRedirect(f *testing.F) {
	record, err := encodeRedirect(dat.Redirect{Qualifier: 7, Path: dat.Path{LID: 3, QP: 2}})
	require.NoError(f, err)
	f.Add(uint16(device.RejectConsumer), []byte(nil), record)
	f.Add(uint16(device.RejectPortCMRedirect), record[wordSize:], []byte(nil))
	f.Add(uint16(device.RejectPortRedirect), record[:3], record[:9])
	f.Add(uint16(device.RejectPortCMRedirect), record[wordSize:], record)
	f.Fuzz(func(t *testing.T, reason uint16, info, data []byte) {
		redirect, err := decodeRedirect(&device.Event{Reason: device.RejectReason(reason), RejectInfo: info, PrivateData: data})
		if err != nil || *redirect == (dat.Redirect{}) {
			return
		}
		encoded, err := encodeRedirect(*redirect)
		require.NoError(t, err)
		again, err := decodeRedirect(&device.Event{PrivateData: encoded})
		require.NoError(t, err)
		assert.Equal(t, redirect, again)
	})
}
