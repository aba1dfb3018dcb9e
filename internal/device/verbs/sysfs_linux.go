package verbs

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/udapl/udapl/internal/device"
)

// devicesFolder has a folder for each RDMA device.
const devicesFolder = "/sys/class/infiniband"

// kernelPort is a port as sysfs shows it, whether or not it can be used.
type kernelPort struct {
	device    string
	number    int
	transport device.Transport
	iface     string // its own interface, in whichever namespace; may be empty
	verbsName string // "uverbs0"; may be empty
}

func kernelPorts() []kernelPort {
	verbsNames := map[string]string{}
	for _, folder := range glob("/sys/class/infiniband_verbs/uverbs*") {
		verbsNames[readLine(folder, "ibdev")] = filepath.Base(folder)
	}
	var ports []kernelPort
	for _, folder := range glob(devicesFolder + "/*/ports/*") {
		root := filepath.Dir(filepath.Dir(folder))
		port := kernelPort{device: filepath.Base(root), transport: device.InfiniBand}
		port.number, _ = strconv.Atoi(filepath.Base(folder))
		port.verbsName = verbsNames[port.device]
		switch {
		case strings.Contains(readLine(root, "node_type"), "RNIC"):
			port.transport = device.IWARP
		case readLine(folder, "link_layer") == "Ethernet":
			port.transport = device.RoCE
		}
		port.iface = portInterface(root, folder, port.number)
		ports = append(ports, port)
	}
	return ports
}

func portInterface(root, folder string, number int) string {
	for _, name := range []string{readLine(folder, "gid_attrs/ndevs/0"), readLine(root, "parent")} {
		if name != "" {
			return name
		}
	}
	for _, iface := range glob(filepath.Join(root, "device/net/*")) {
		if readLine(iface, "dev_port") == strconv.Itoa(number-1) {
			return filepath.Base(iface)
		}
	}
	return ""
}

// kernelName returns the present name of the device behind a file such as "uverbs0".
func kernelName(verbsName string) string {
	return readLine(filepath.Join("/sys/class/infiniband_verbs", verbsName), "ibdev")
}

// numaNode returns the node that the device with this folder is attached to, if the kernel knows one.
func numaNode(folder string) (int, bool) {
	node, err := strconv.Atoi(readLine(folder, "device/numa_node"))
	return max(node, 0), err == nil && node >= 0
}

func glob(pattern string) []string {
	matches, _ := filepath.Glob(pattern) // A bad pattern matches nothing.
	return matches
}

// readLine returns a sysfs attribute, or nothing if it cannot be read.
func readLine(folder, name string) string {
	text, _ := os.ReadFile(filepath.Join(folder, name))
	return strings.TrimSpace(string(text))
}
