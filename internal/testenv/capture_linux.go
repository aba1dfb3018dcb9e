package testenv

import (
	"encoding/binary"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

// Capture holds the IPv4 packets to and from one address, on every interface.
type Capture struct {
	t  testing.TB
	fd int
}

// StartCapture needs root, and otherwise calls [Missing]. It holds about a hundred packets.
func StartCapture(t testing.TB, addr netip.Addr) Capture {
	t.Helper()
	Tool(t, "tshark")
	fd, err := unix.Socket(unix.AF_PACKET, unix.SOCK_DGRAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		Missing(t, "capturing packets needs root: %v", err)
	}
	t.Cleanup(func() { _ = unix.Close(fd) })
	const atSource, atDestination = 12, 16
	want := binary.BigEndian.Uint32(addr.AsSlice())
	filter := []unix.SockFilter{
		{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: atSource},
		{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: want, Jt: 2},
		{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: atDestination},
		{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: want, Jf: 1},
		{Code: unix.BPF_RET | unix.BPF_K, K: 1 << 16},
		{Code: unix.BPF_RET | unix.BPF_K},
	}
	err = unix.SetsockoptSockFprog(fd, unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, &unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]})
	if err == nil {
		err = unix.Bind(fd, &unix.SockaddrLinklayer{Protocol: binary.NativeEndian.Uint16([]byte{0, unix.ETH_P_ALL})})
	}
	if err != nil {
		t.Fatal(err)
	}
	return Capture{t, fd}
}

// Decode returns tshark's fields for the packets so far: a line for each, with spaces
// between the fields that it has. A packet that is malformed fails the test.
func (c Capture) Decode(fields ...string) string {
	c.t.Helper()
	path := filepath.Join(c.t.TempDir(), "capture.pcap")
	if err := os.WriteFile(path, c.pcap(), 0o600); err != nil {
		c.t.Fatal(err)
	}
	args := []string{"-n", "-r", path, "-T", "fields", "-e", "_ws.malformed"}
	for _, field := range fields {
		args = append(args, "-e", field)
	}
	var decoded strings.Builder
	for line := range strings.Lines(Run(c.t, "tshark", args...)) {
		if !strings.HasPrefix(line, "\t") {
			c.t.Errorf("tshark finds a packet malformed: %s", line)
		}
		decoded.WriteString(strings.Join(strings.Fields(line), " ") + "\n")
	}
	return decoded.String()
}

func (c Capture) pcap() (file []byte) {
	words := func(values ...uint32) {
		for _, value := range values {
			file = binary.BigEndian.AppendUint32(file, value)
		}
	}
	const magic, version, rawIP = 0xa1b2c3d4, 2<<16 | 4, 101
	packet := make([]byte, 1<<16)
	words(magic, version, 0, 0, uint32(len(packet)), rawIP)
	for {
		n, from, err := unix.Recvfrom(c.fd, packet, 0)
		if err != nil {
			return file
		}
		// Loopback shows each packet twice.
		if link := from.(*unix.SockaddrLinklayer); link.Hatype != unix.ARPHRD_LOOPBACK || link.Pkttype != unix.PACKET_OUTGOING {
			words(0, 0, uint32(n), uint32(n))
			file = append(file, packet[:n]...)
		}
	}
}
