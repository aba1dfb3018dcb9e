//go:build guest && linux && cgo

package verbs

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/udapl/udapl/internal/device"
)

const subjectVariable = "VERBS_TEST_INTERFACE"

// TestMain turns the test binary, in a child, into a program that tries to use
// an interface, and then lists the ports.
func TestMain(m *testing.M) {
	name := os.Getenv(subjectVariable)
	if name == "" {
		os.Exit(m.Run())
	}
	fmt.Printf("use: %v\n", tryInterface(name))
	ports, err := Ports()
	fmt.Printf("list: %v\n", err)
	for _, port := range ports {
		fmt.Printf("%s: %v\n", port.Device, port.Err)
	}
}

func tryInterface(name string) error {
	addr, err := InterfaceAddr(name)
	if err != nil {
		return err
	}
	_, probed := Probe(addr)
	dev, err := Open(Config{Addr: addr})
	if fmt.Sprint(probed) != fmt.Sprint(err) {
		return errors.New("Probe and Open disagree")
	}
	if err != nil {
		return err
	}
	_, err = must(dev.AllocPD()).Register(make([]byte, 1<<20), device.AccessLocalWrite)
	return err
}

func TestDiagnoses(t *testing.T) {
	const (
		nobody = "setpriv --reuid 65534 --regid 65534 --clear-groups"
		// A copy of the device files that can be spoilt.
		copyFiles = "mount -t tmpfs none /mnt; cp -a /dev/infiniband/. /mnt; chmod 666 /mnt/*; mount --bind /mnt /dev/infiniband;"
	)
	for _, test := range []struct {
		name, setUp, runner string
		want                []string
	}{
		{"healthy", "", "", []string{"use: <nil>", "list: <nil>", "rxe0: <nil>", "siw0: <nil>"}},
		{"no library", "mount --bind /dev/null /usr/lib/*/librdmacm.so.1;", "",
			[]string{"use: no RDMA library (", "list: no RDMA library", "install rdma-core"}},
		{"no device", "mount -t tmpfs none /dev/infiniband; mount -t tmpfs none /sys/class;", "",
			[]string{"use: no RDMA device: ", "list: no RDMA device: ", "rdma link add"}},
		{"no driver", "mount --bind /dev/null /etc/libibverbs.d/rxe.driver;", "",
			[]string{"use: no user-space driver for RDMA device rxe0: install", "rxe0: no user-space driver", "siw0: <nil>"}},
		{"no rdma_cm", copyFiles + "rm /mnt/rdma_cm;", "",
			[]string{"use: /dev/infiniband/rdma_cm is missing: run `modprobe rdma_ucm`", "siw0: /dev/infiniband/rdma_cm is missing"}},
		{"rdma_cm forbidden", copyFiles + "chmod 600 /mnt/rdma_cm;", nobody,
			[]string{"use: no permission to open /dev/infiniband/rdma_cm: install"}},
		{"no uverbs", copyFiles + "rm /mnt/uverbs0;", "",
			[]string{"use: /dev/infiniband/uverbs0 is missing", "siw0: <nil>"}},
		{"uverbs forbidden", copyFiles + "chmod 600 /mnt/uverbs0;", nobody,
			[]string{"use: no permission to open /dev/infiniband/uverbs0", "rxe0: no permission", "siw0: <nil>"}},
		{"other namespace", "", "unshare --net",
			[]string{"use: interface roce0 of RDMA device rxe0 is in another network namespace", "siw0: interface iw0 of"}},
		{"locked memory", copyFiles + "ulimit -l 64;", nobody,
			[]string{"use: ibv_reg_mr of 1048576 bytes: ", "the locked-memory limit is 64 KiB; raise it with `ulimit -l"}},
	} {
		t.Run(test.name, func(t *testing.T) {
			// The descriptor lets a user who cannot reach the binary's folder run it.
			out := shell(t, fmt.Sprintf("%s=roce0 unshare --mount sh -ec '%s exec %s /proc/self/fd/3' 3<%q",
				subjectVariable, test.setUp, test.runner, must(os.Executable())))
			for _, want := range test.want {
				assert.Contains(t, out, want)
			}
		})
	}
}

func TestAddresses(t *testing.T) {
	probeErr := func(addr string) error {
		_, err := Probe(netip.MustParseAddr(addr))
		return err
	}
	require.ErrorContains(t, probeErr("198.51.100.1"), "no interface in this network namespace has the address")

	shell(t, "ip link add bare type dummy; ip link set bare addrgenmode none; ip link set bare up")
	defer shell(t, "ip link delete bare")
	_, err := InterfaceAddr("bare")
	require.ErrorContains(t, err, "interface bare has no address: add one")
	require.NotErrorIs(t, err, ErrNoInterface)

	shell(t, "rdma link add bare0 type siw netdev bare")
	var listed []string
	for _, port := range must(Ports()) {
		listed = append(listed, fmt.Sprint(port.Device, " ", port.Number, " ", port.Transport, " ", port.Interface, " ", port.Addr))
		assert.Equal(t, port.Device == "bare0", strings.Contains(fmt.Sprint(port.Err), "has no address"), "%v", port.Err)
	}
	assert.Equal(t, []string{
		fmt.Sprint("bare0 1 ", device.IWARP, " bare invalid IP"),
		fmt.Sprint("rxe0 1 ", device.RoCE, " roce0 192.0.2.1"),
		fmt.Sprint("siw0 1 ", device.IWARP, " iw0 192.0.2.129"),
	}, listed)

	shell(t, "rdma link delete bare0; ip addr add 203.0.113.1/24 dev bare")
	require.ErrorContains(t, probeErr("203.0.113.1"), "interface bare has no RDMA device")
}

func TestAlias(t *testing.T) {
	onBothLinks(t, func(t *testing.T, l link) {
		shell(t, "ip addr add 203.0.113.7/24 label "+l.iface+":1 dev "+l.iface)
		defer shell(t, "ip addr del 203.0.113.7/24 dev "+l.iface)
		assert.Equal(t, l.addr, must(InterfaceAddr(l.iface)))
		addr := must(InterfaceAddr(l.iface + ":1"))
		assert.Equal(t, "203.0.113.7", addr.String())
		awaitUsable(t, addr)
		files := openFiles()
		assert.Equal(t, l.driver+"0", must(Probe(addr)).Device)
		assert.Equal(t, files, openFiles())
		_, err := InterfaceAddr(l.iface + ":2")
		assert.ErrorIs(t, err, ErrNoInterface)
	})
}
