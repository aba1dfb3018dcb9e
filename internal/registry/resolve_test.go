package registry

import (
	"errors"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/udapl/udapl/internal/device/verbs"
)

var (
	ib0    = netip.MustParseAddr("192.0.2.1")
	ib1    = netip.MustParseAddr("2001:db8::1")
	office = netip.MustParseAddr("198.51.100.1")
)

const siteConf = `gone` + middle + `"ib9 0" ""
fabric u1.2 nonthreadsafe default libdaplcma.so.1 dapl.1.2 "ib1 0" ""
fabric u2.0 nonthreadsafe nondefault libdaplofa.so.2 dapl.2.0 "ib1 0" ""
fabric u2.0 nonthreadsafe default /opt/lib/libdaplofa.so.2 dapl.2.0 "ib0 0" ""
fabric` + middle + `"ib1 0" ""
numeric` + middle + `"2001:db8::1" ""
named` + middle + `"node7-ib 0" ""
parked u2.0 nonthreadsafe nondefault libdaplofa.so.2 dapl.2.0 "ib0 0" ""
old u1.2 nonthreadsafe default libdaplcma.so.1 dapl.1.2 "ib0 0" ""
sockets u2.0 nonthreadsafe default libdaploscm.so.2 dapl.2.0 "mlx5_0 1" ""
blank` + middle + `" " ""
auto` + middle + `"ib0 0" ""
typo u2.0 nonthreadsafe defalt libdaplofa.so.2 dapl.2.0 "ib0 0" ""
`

func writeFile(t *testing.T, text string) string {
	file := filepath.Join(t.TempDir(), "dat.conf")
	require.NoError(t, os.WriteFile(file, []byte(text), 0o600))
	return file
}

// cluster is a machine with two RDMA devices and an ordinary network card.
func cluster(t *testing.T, datConf string) *host {
	ports := []verbs.Port{
		{Device: "mlx5_0", Number: 1, Err: errors.New("the link is down")},
		{Device: "mlx5_0", Number: 2, Addr: ib0},
		{Device: "rxe0", Number: 1, Addr: ib1},
	}
	return &host{
		getenv:     func(string) string { return "" },
		confFiles:  []string{filepath.Join(t.TempDir(), "absent"), writeFile(t, datConf)},
		localAddrs: func() []netip.Addr { return []netip.Addr{office} },
		listPorts:  func() ([]verbs.Port, error) { return ports, nil },
		probe: func(addr netip.Addr) (verbs.Port, error) {
			for _, port := range ports {
				if port.Addr == addr {
					return port, nil
				}
			}
			return verbs.Port{}, errors.New("no RDMA device has the address")
		},
		interfaceAddr: func(name string) (netip.Addr, error) {
			if addr, ok := map[string]netip.Addr{"ib0": ib0, "ib1": ib1, "eth0": office}[name]; ok {
				return addr, nil
			}
			return netip.Addr{}, verbs.ErrNoInterface
		},
		hostAddrs: func(name string) []netip.Addr { return map[string][]netip.Addr{"node7-ib": {office, ib0}}[name] },
	}
}

func (h *host) resolve(name string) (Target, error) { return h.search().resolve(name) }

// found is a target without its kind, which cannot be compared.
type found struct {
	name, device string
	addr         netip.Addr
	embedded     bool
}

func mustResolve(t *testing.T, h *host, name string) found {
	t.Helper()
	target, err := h.resolve(name)
	require.NoError(t, err, name)
	return found{target.Name, target.Device, target.Addr, target.Embedded()}
}

var plainSoft = found{name: "soft", device: "soft", embedded: true}

func TestResolve(t *testing.T) {
	h := cluster(t, siteConf)
	for _, want := range []found{
		plainSoft,
		{"soft:192.0.2.1", "soft", ib0, true},
		{"soft:2001:db8::1", "soft", ib1, true},
		{"soft:[2001:db8::1]", "soft", ib1, true},
		{"fabric", "mlx5_0", ib0, false},
		{"numeric", "rxe0", ib1, false},
		{"named", "mlx5_0", ib0, false},
		{"ib1", "rxe0", ib1, false},
		{"rxe0", "rxe0", ib1, false},
		{"mlx5_0", "mlx5_0", ib0, false},
		{"mlx5_0:2", "mlx5_0", ib0, false},
		{"192.0.2.1", "mlx5_0", ib0, false},
		{"2001:db8::1", "rxe0", ib1, false},
		{"[2001:db8::1]", "rxe0", ib1, false},
	} {
		assert.Equal(t, want, mustResolve(t, h, want.name))
	}
}

func TestUnusableDiffersFromUnknown(t *testing.T) {
	h := cluster(t, siteConf)
	for name, want := range map[string]string{
		"gone":         `dat.conf:1) is unusable: this machine has no network interface "ib9"`,
		"parked":       "nondefault",
		"old":          "API u1.2",
		"sockets":      `provider "libdaploscm.so.2"`,
		"blank":        "name no interface",
		"typo":         "dat.conf:13: field 4",
		"eth0":         "no RDMA device has the address",
		"198.51.100.1": "no RDMA device has the address",
		"mlx5_0:1":     "the link is down",
		"mlx5_0:3":     "no such port",
		"soft:eth0":    "want an IP address",
	} {
		_, err := h.resolve(name)
		require.ErrorContains(t, err, want, name)
		require.NotErrorIs(t, err, ErrUnknown, name)
	}
	for name, want := range map[string]string{
		"":                       "1 to 255 bytes",
		strings.Repeat("x", 256): "1 to 255 bytes",
		"mlx5_1":                 "is not in ",
		"Fabric":                 `did you mean "fabric"?`,
	} {
		_, err := h.resolve(name)
		require.ErrorIs(t, err, ErrUnknown, name)
		assert.ErrorContains(t, err, want, name)
	}
}

func TestAutoPrefersAConfNameThenADeviceThenSoft(t *testing.T) {
	assert.Equal(t, found{"fabric", "mlx5_0", ib0, false}, mustResolve(t, cluster(t, siteConf), "auto"))
	assert.Equal(t, found{"mlx5_0:2", "mlx5_0", ib0, false}, mustResolve(t, cluster(t, ""), "auto"))

	laptop := cluster(t, siteConf)
	laptop.listPorts = func() ([]verbs.Port, error) { return nil, errors.New("no libibverbs") }
	assert.Equal(t, plainSoft, mustResolve(t, laptop, "auto"))
	_, err := laptop.resolve("mlx5_0")
	assert.ErrorContains(t, err, "no libibverbs")
}

func TestListAgreesWithResolve(t *testing.T) {
	h := cluster(t, siteConf)
	listing, err := h.search().list()
	require.NoError(t, err)
	var names []string
	for _, adapter := range listing.Adapters {
		if !adapter.Embedded() || adapter.Name == "soft" {
			names = append(names, adapter.Name)
		}
		if adapter.Name == "auto" {
			require.ErrorContains(t, adapter.Err, "built in")
			continue
		}
		_, err := h.resolve(adapter.Name)
		if adapter.Embedded() { // whose Err may come from the real machine
			require.NoError(t, err, adapter.Name)
			continue
		}
		assert.Equal(t, err == nil, adapter.Err == nil, adapter.Name)
	}
	assert.Equal(t, strings.Fields("gone fabric numeric named parked old sockets blank auto mlx5_0:1 mlx5_0:2 rxe0 soft"), names)
	assert.Len(t, listing.Malformed, 1)
}

func TestOverrideReplacesTheDefaultFiles(t *testing.T) {
	for file, want := range map[string]string{
		writeFile(t, ""):                      "is not in ",
		filepath.Join(t.TempDir(), "missing"): "DAT_OVERRIDE: open ",
		t.TempDir():                           "DAT_OVERRIDE: read ",
		writeFile(t, strings.Repeat("#", maxFileSize+1)): "over the limit",
	} {
		h := cluster(t, siteConf)
		h.getenv = func(string) string { return file }
		_, err := h.resolve("fabric")
		require.ErrorContains(t, err, want)
		_, err = h.resolve("ib0")
		assert.NoError(t, err, "an interface needs no dat.conf")
	}
}

func TestHostNamesComeFromTheHostsFile(t *testing.T) {
	addrs := hostAddrs("localhost")
	require.NotEmpty(t, addrs)
	assert.True(t, addrs[0].Unmap().IsLoopback())
	assert.Empty(t, hostAddrs("absent7"))
}

func TestALackOfDescriptorsIsNotALackOfAdapters(t *testing.T) {
	h := cluster(t, siteConf)
	h.listPorts = func() ([]verbs.Port, error) { return nil, syscall.EMFILE }
	for _, name := range []string{"auto", "mlx5_0"} {
		_, err := h.resolve(name)
		require.ErrorIs(t, err, syscall.EMFILE, name)
		require.NotErrorIs(t, err, ErrUnknown, name)
	}
}
