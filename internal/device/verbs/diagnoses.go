//go:build linux && cgo

package verbs

import (
	"errors"
	"io/fs"
	"net/netip"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// The reasons why an adapter does not work. docs/troubleshooting.md explains each.

var (
	errNoDevice = diagnose(syscall.ENODEV,
		"no RDMA device: load the adapter's kernel driver, or add a software one with `rdma link add rxe0 type rxe netdev INTERFACE`; "+
			"in a container, check that the device is in its network namespace")
	errNotOneAddress = diagnose(syscall.EINVAL,
		"an RDMA device needs one local address: give the address of its network interface")
)

func errNoLibrary(why string) error {
	return diagnose(errors.ErrUnsupported,
		"no RDMA library (%s): install rdma-core (on Debian: libibverbs1, librdmacm1 and ibverbs-providers)", why)
}

func errOldLibrary(why string) error {
	return diagnose(errors.ErrUnsupported, "the RDMA library is too old (%s): install rdma-core 23 or later", why)
}

func errNoDriver(name string) error {
	return diagnose(syscall.ENODEV,
		"no user-space driver for RDMA device %s: install ibverbs-providers or the vendor's driver, and check /etc/libibverbs.d", name)
}

func errNoRC(name string) error {
	return diagnose(errors.ErrUnsupported,
		"RDMA device %s has no reliable connections, which DAT needs: use another device, or a newer rdma-core if this one should have them", name)
}

func errNoDescriptors(errno error) error {
	return diagnose(errno, "no descriptors to open an RDMA device with (%v): close some, or raise `ulimit -n`", errno)
}

func errCredentials(call string) error {
	return diagnose(syscall.EACCES,
		"%s: the process has changed its user or groups, and the kernel no longer serves what it had open: "+
			"open the adapter after the change", call)
}

func errAddrMoved(port Port) error {
	return diagnose(syscall.EADDRNOTAVAIL,
		"%v has moved away from port %d of %s, as when a bond fails over: close the adapter and open it again",
		port.Addr, port.Number, port.Device)
}

func errLoopback(addr netip.Addr) error {
	return diagnose(syscall.EADDRNOTAVAIL,
		"%v is a loopback address: RDMA needs the address of the device's own network interface, even within one host", addr)
}

func errLoopbackPeer(addr, own netip.Addr) error {
	return diagnose(syscall.ENETUNREACH,
		"%v is a loopback address: RDMA needs the interface's own, so connect to %v to reach this host", addr, own)
}

func errNotLocal(addr netip.Addr) error {
	return diagnose(syscall.EADDRNOTAVAIL,
		"no interface in this network namespace has the address %v: use one that `ip addr` shows, or enter the namespace that has it", addr)
}

func errNoDeviceOn(iface string) error {
	return diagnose(syscall.ENODEV,
		"interface %s has no RDMA device: use one that `rdma link` shows, or add one with `rdma link add NAME type rxe netdev %[1]s`", iface)
}

func errAddrNotServed(name string, addr netip.Addr) error {
	return diagnose(syscall.ENODEV,
		"RDMA device %s does not serve %v: the address may be too new, or another device may have claimed it; check `rdma link`", name, addr)
}

func errNoInterfaceFor(port kernelPort) error {
	return diagnose(syscall.ENODEV,
		"port %d of %s has no network interface: bring its interface up (on InfiniBand, `modprobe ib_ipoib`) and give it an address",
		port.number, port.device)
}

func errPortDown(port Port) error {
	return diagnose(syscall.ENETDOWN,
		"port %d of %s is down: check the cable and `ip link`, and on InfiniBand the subnet manager", port.Number, port.Device)
}

func errOtherPort(own Port, name string, number int) error {
	return diagnose(syscall.ENETUNREACH,
		"the route uses port %d of %s, but the adapter is port %d of %s: open the adapter that faces the peer",
		number, name, own.Number, own.Device)
}

const deviceFolder = "/dev/infiniband/"

func verbsFile(name string) string { return deviceFolder + name }

func checkCMFile() error { return checkDeviceFile(deviceFolder+"rdma_cm", "rdma_ucm") }

func checkVerbsFile(port kernelPort) error {
	if port.verbsName == "" {
		return diagnose(syscall.ENOENT, "RDMA device %s has no uverbs file: run `modprobe ib_uverbs`", port.device)
	}
	return checkDeviceFile(verbsFile(port.verbsName), "ib_uverbs")
}

func checkDeviceFile(path, module string) error {
	if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) {
		return diagnose(syscall.ENOENT, "%s is missing: run `modprobe %s`, or give the container `--device %s`", path, module, deviceFolder)
	}
	return checkPermission(path)
}

// checkPermission opens the file, since a container's device rules do not show
// in its mode.
func checkPermission(path string) error {
	fd, err := unix.Open(path, unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err == nil {
		return unix.Close(fd)
	}
	if errors.Is(err, fs.ErrPermission) {
		return diagnose(err,
			"no permission to open %s: install rdma-core's udev rules or run `chmod a+rw %[1]s`, or give the container `--device %s`",
			path, deviceFolder)
	}
	if errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE) {
		return errNoDescriptors(err)
	}
	return nil
}

// blameLockedMemory adds the likely reason for a refusal to pin memory.
func blameLockedMemory(errno error) error {
	var limit unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_MEMLOCK, &limit) != nil || limit.Cur == unix.RLIM_INFINITY || mayLockAnything() {
		return errno
	}
	return diagnose(errno,
		"%v: the locked-memory limit is %d KiB; raise it with `ulimit -l unlimited`, LimitMEMLOCK=infinity (systemd) or `--ulimit memlock=-1` (Docker)",
		errno, limit.Cur>>10)
}

// mayLockAnything reports whether the process has CAP_IPC_LOCK where it counts:
// outside any user namespace.
func mayLockAnything() bool {
	const initialUserNamespace = "user:[4026531837]"
	if namespace, _ := os.Readlink("/proc/self/ns/user"); namespace != initialUserNamespace {
		return false
	}
	var caps [2]unix.CapUserData
	err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &caps[0])
	return err == nil && caps[0].Effective&(1<<unix.CAP_IPC_LOCK) != 0
}

// hasIBACM reports whether the daemon is there that librdmacm asks for each route.
func hasIBACM() bool { return len(glob("/run/ibacm*")) > 0 }

func cmModuleLoaded() bool { return readLine("/sys/class/misc/rdma_cm", "dev") != "" }

func errInterfaceDown(iface string) error {
	return diagnose(syscall.ENETDOWN, "interface %s is down: run `ip link set %[1]s up`", iface)
}
