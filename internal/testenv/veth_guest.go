//go:build guest && linux

package testenv

import (
	"fmt"
	"net/netip"
	"os"
	"runtime"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

// Veth is a cable from the kernel's soft RoCE to the embedded RoCE device. The kernel
// holds RoCE's UDP port throughout the first network namespace, so the embedded end
// is in another.
type Veth struct {
	Kernel, Embedded Adapter
	LosesPackets     bool // Set by [EachVeth].
}

const vethNamespace = "roce"

// TheVeth is what [NewVeth] makes. Its ends also have the addresses 2001:db8::1 and ::2.
var TheVeth = Veth{
	Kernel:   Adapter{Label: "rxe", Name: "ofa-v2-veth0", Addr: netip.MustParseAddr("203.0.113.1"), Interface: "veth0", Device: "rxe1"},
	Embedded: Adapter{Label: "roce", Name: "roce:203.0.113.2", Addr: netip.MustParseAddr("203.0.113.2"), Interface: "veth1"},
}

// NewVeth makes the cable, until the test ends.
func NewVeth(t testing.TB, mtu int) Veth {
	t.Helper()
	v := TheVeth
	t.Cleanup(func() {
		Run(t, "sh", "-ec", "sed -i /veth0/d /etc/dat.conf; rdma link delete rxe1; ip link delete veth0; ip netns delete "+vethNamespace)
	})
	Run(t, "sh", "-ec", fmt.Sprintf(`
		ip netns add %[1]s
		printf '%%s\n' 'link add veth0 mtu %[2]d type veth peer name veth1 mtu %[2]d netns %[1]s' \
			'addr add %[3]v/24 dev veth0' 'addr add 2001:db8::1/64 dev veth0 nodad' 'link set veth0 up' | ip -batch -
		printf '%%s\n' 'addr add %[4]v/24 dev veth1' 'addr add 2001:db8::2/64 dev veth1 nodad' 'link set veth1 up' \
			'link set lo up' | ip -n %[1]s -batch -
		rdma link add rxe1 type rxe netdev veth0
		echo 'ofa-v2-veth0 u2.0 nonthreadsafe default libdaplofa.so.2 dapl.2.0 "veth0 0" ""' >>/etc/dat.conf`,
		vethNamespace, mtu, v.Kernel.Addr, v.Embedded.Addr))
	return v
}

// Impair has netem treat each packet, in both directions, until the test ends.
func (v Veth) Impair(t testing.TB, netem string) {
	t.Helper()
	shape(t, v.AtKernel, v.Kernel, "tc qdisc add dev X root netem "+netem)
	shape(t, v.AtEmbedded, v.Embedded, "tc qdisc add dev X root netem "+netem)
}

// makeLossy loses 1% of the packets each way, and reorders 1% of those that the kernel sends.
// It spares the peers two things that no sender could mend. A late ACK amid a read's responses
// breaks soft RoCE, so nothing is reordered on the way there. And C's tools exit before their
// kernel would repeat a DREQ, so over IPv4 that packet always arrives.
func (v *Veth) makeLossy(t testing.TB) {
	t.Helper()
	// Offsets are from the IP header: the opcode of a datagram, and its MAD's attribute.
	const isDREQ = "match u8 0x64 0xff at 28 match u16 0x15 0xffff at 64"
	shape(t, v.AtKernel, v.Kernel, `
		tc qdisc add dev X root handle 1: prio bands 2 priomap 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0
		tc qdisc add dev X parent 1:1 netem loss 1% delay 1ms reorder 99%
		tc filter add dev X parent 1: protocol ip u32 `+isDREQ+" flowid 1:2")
	shape(t, v.AtEmbedded, v.Embedded, "tc qdisc add dev X root netem loss 1%")
	v.LosesPackets = true
}

// shape runs tc's commands for what one end sends, with X for its interface.
func shape(t testing.TB, at func(testing.TB, func()), end Adapter, commands string) {
	t.Helper()
	run := func(command string) {
		at(t, func() { Run(t, "sh", "-ec", strings.ReplaceAll(command, "X", end.Interface)) })
	}
	// netem would otherwise lose or keep a whole batch of segments.
	run("ip link set dev X gso_max_segs 1; " + commands)
	t.Cleanup(func() { run("tc qdisc del dev X root") })
}

// AtEmbedded calls start so that the processes and sockets that it makes are at the embedded end.
func (Veth) AtEmbedded(t testing.TB, start func()) {
	inNamespace(t, "/run/netns/"+vethNamespace, start)
}

// AtKernel is AtEmbedded for the kernel's end.
func (Veth) AtKernel(t testing.TB, start func()) { inNamespace(t, "/proc/1/ns/net", start) }

func inNamespace(t testing.TB, path string, start func()) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	open := func(path string) *os.File {
		file, err := os.Open(path)
		if err != nil {
			t.Fatal(err)
		}
		return file
	}
	enter := func(namespace *os.File) {
		defer namespace.Close()
		if err := unix.Setns(int(namespace.Fd()), unix.CLONE_NEWNET); err != nil {
			t.Fatal(err)
		}
	}
	defer enter(open("/proc/thread-self/ns/net"))
	enter(open(path))
	start()
}

// EachVeth runs test on a sound cable, and in a full run on some that lose and reorder
// packets too. C's tools have time limits that an unlucky loss can exceed.
func EachVeth(t *testing.T, test func(*testing.T, Veth)) {
	type cable struct {
		mtu   int
		lossy bool
	}
	for _, c := range SampleOrAll([]cable{{1500, false}}, []cable{{9000, false}, {1500, false}, {9000, true}, {1500, true}}) {
		name := fmt.Sprint("MTU ", c.mtu)
		if c.lossy {
			name += " lossy"
		}
		t.Run(name, func(t *testing.T) {
			v := NewVeth(t, c.mtu)
			if c.lossy {
				v.makeLossy(t)
			}
			test(t, v)
		})
	}
}

// SampleOrAll returns all under `.ci/run full`, and otherwise sample.
func SampleOrAll[T any](sample, all []T) []T {
	if Full() {
		return all
	}
	return sample
}
