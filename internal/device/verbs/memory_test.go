//go:build linux && cgo

package verbs

import (
	"errors"
	"net/netip"
	"os"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/udapl/udapl/internal/device"
	"github.com/udapl/udapl/internal/device/verbs/instant"
)

func instantPD() device.DMABufPD {
	return must(must(Open(Config{Addr: netip.MustParseAddr(instant.Addr)})).AllocPD()).(device.DMABufPD)
}

// No software device takes a dma-buf, so this checks only what the library is told.
func TestDMABufArgumentsOnInstant(t *testing.T) {
	if rerunOnInstant(t, "-DDMABUF") {
		return
	}
	const offset, length = 1<<33 + 0x5010, 300
	const rights = device.AccessLocalWrite | device.AccessRemoteRead
	pd, fd := instantPD(), int(os.Stdout.Fd())
	region := must(pd.RegisterDMABuf(fd, offset, length, rights|device.AccessBindWindow))
	assert.EqualValues(t, offset, region.Addr())
	assert.EqualValues(t, offset>>12, region.RKey(), "the offset, which is also the address")
	assert.EqualValues(t, rights, region.LKey(), "the rights")
	assert.EqualValues(t, length, region.(*mr).raw.length)
	assert.EqualValues(t, fd, region.(*mr).raw.handle)
	require.NoError(t, region.Deregister())

	for _, bad := range []struct {
		fd, length int
		access     device.Access
		want       error
	}{
		{-1, 1, 0, syscall.EBADF},
		{1 << 20, 1, 0, syscall.EBADF},
		{fd, 0, 0, syscall.EINVAL},
		{fd, 1, device.AccessOnDemand, syscall.EINVAL},
		{fd, 1, device.AccessRelaxedOrdering, errors.ErrUnsupported},
	} {
		_, err := pd.RegisterDMABuf(bad.fd, 0, bad.length, bad.access)
		assert.ErrorIs(t, err, bad.want, "%+v", bad)
	}
}

func TestOldLibraryLacksOnlyDMABufOnInstant(t *testing.T) {
	if rerunOnInstant(t) {
		return
	}
	_, err := instantPD().RegisterDMABuf(1, 0, 1, 0)
	require.ErrorIs(t, err, errors.ErrUnsupported)
	assert.ErrorContains(t, err, "install 34 or later")
}
