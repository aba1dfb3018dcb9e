//go:build linux && !udapl_portable

package roce

import (
	"context"
	"errors"
	"fmt"
	"hash/fnv"
	"net/netip"
	"sync"
	"syscall"
	"time"

	"github.com/udapl/udapl/internal/device"
	"github.com/udapl/udapl/internal/device/emul"
	"github.com/udapl/udapl/internal/device/ibcm"
	"github.com/udapl/udapl/internal/device/roce/udp"
	"github.com/udapl/udapl/internal/device/roce/wire"
)

// closeLinger is how long the last Close waits for peers to answer its disconnects.
// It allows one DREQ to be lost.
const closeLinger = 500 * time.Millisecond

// ports holds the addresses that this process has open.
var ports = struct {
	sync.Mutex
	byAddr map[netip.Addr]*port
}{byAddr: map[netip.Addr]*port{}}

// port is what all opens of one address share.
type port struct {
	addr   netip.Addr
	socket *udp.Socket
	poller *emul.Poller
	cm     *ibcm.Manager
	input  input
	peers  peers
	users  int // guarded by ports

	mu         sync.Mutex
	queuePairs map[device.QPNum]*queuePair

	datagramPSN wire.PSN // guarded by the connection manager
}

func acquirePort(addr netip.Addr) (*port, error) {
	ports.Lock()
	defer ports.Unlock()
	p := ports.byAddr[addr]
	if p == nil {
		var err error
		if p, err = openPort(addr); err != nil {
			return nil, err
		}
		ports.byAddr[addr] = p
	}
	p.users++
	return p, nil
}

func openPort(addr netip.Addr) (*port, error) {
	socket, err := udp.Open(addr)
	if err != nil {
		return nil, explainOpen(addr, err)
	}
	poller, err := emul.NewPoller()
	if err != nil {
		socket.Close()
		return nil, err
	}
	p := &port{addr: addr, socket: socket, poller: poller, queuePairs: map[device.QPNum]*queuePair{}}
	p.peers.port = p
	p.cm = ibcm.New(ibcm.Config{GID: addr.As16(), GUID: guidOf(addr)}, p)
	if err := p.input.start(p); err != nil {
		p.close()
		return nil, err
	}
	return p, nil
}

func explainOpen(addr netip.Addr, err error) error {
	switch {
	case errors.Is(err, syscall.EADDRINUSE):
		return fmt.Errorf("UDP port %d of %v is taken, and RoCE has no other. If another process has it, give each its own address, "+
			"such as roce:127.0.0.2. If the kernel's soft RoCE has it (see `rdma link`), use that device or another network namespace: %w",
			wire.Port, addr, err)
	case errors.Is(err, syscall.EADDRNOTAVAIL), errors.Is(err, syscall.EINVAL), errors.Is(err, syscall.ENODEV):
		return fmt.Errorf("cannot use %v; give an address of this machine, with its zone if link-local: %w", addr, err)
	}
	return err
}

// guidOf makes a GUID that the address will have again after a restart.
func guidOf(addr netip.Addr) uint64 {
	const locallyAdministered, group = 2 << 56, 1 << 56
	hash := fnv.New64a()
	_, _ = hash.Write(addr.AsSlice()) // It never fails.
	return hash.Sum64()&^group | locallyAdministered
}

// release ends a device's use of the port.
func (p *port) release(d *adapter) {
	for _, q := range p.queuePairsOf(d) {
		q.conn.Abandon()
	}
	ports.Lock()
	defer ports.Unlock()
	if p.users == 1 {
		// Other addresses need not wait, and this one may be opened again meanwhile.
		ports.Unlock()
		ctx, cancel := context.WithTimeout(context.Background(), closeLinger)
		p.cm.Drain(ctx)
		cancel()
		ports.Lock()
	}
	p.users--
	if p.users == 0 {
		delete(ports.byAddr, p.addr)
		p.close()
	}
}

func (p *port) close() {
	p.input.stop()
	p.cm.Close()
	p.peers.stop()
	p.poller.Close()
	p.socket.Close()
}

// Send implements [ibcm.Carrier].
func (p *port) Send(from device.QPNum, to ibcm.Address, mad []byte) {
	p.sendDatagram(from, to, p.datagramPSN, mad)
	p.datagramPSN = p.datagramPSN.Add(1)
}

func (p *port) sendDatagram(from device.QPNum, to ibcm.Address, psn wire.PSN, mad []byte) {
	h := wire.Header{Opcode: wire.DatagramSend, PKey: to.PKey, DestQP: to.QP, PSN: psn, QKey: to.QKey, SourceQP: from}
	sender := p.socket.SenderTo(addrOf(to.GID), to.TrafficClass)
	copy(h.Put(sender.Reserve(wire.Size(h.Opcode, len(mad))), len(mad)), mad)
	sender.Commit()
	sender.Flush()
}

func addrOf(gid ibcm.GID) netip.Addr { return netip.AddrFrom16(gid).Unmap() }

// zoned gives a peer's link-local address the zone of this port.
func (p *port) zoned(addr netip.Addr) netip.Addr {
	if addr.IsLinkLocalUnicast() {
		return addr.WithZone(p.addr.Zone())
	}
	return addr.WithZone("")
}

// pathMTU returns the largest of InfiniBand's MTUs that fits the route to a peer.
func (p *port) pathMTU(to netip.Addr) (ibcm.MTU, error) {
	if to.Is4() != p.addr.Is4() {
		return 0, fmt.Errorf("%v cannot be reached from %v, which is of the other IP version: %w", to, p.addr, syscall.ENETUNREACH)
	}
	if !isUnicast(to) {
		return 0, fmt.Errorf("%v is not the address of one host: %w", to, syscall.ENETUNREACH)
	}
	size, err := p.socket.PathMTU(to)
	if err != nil {
		return 0, fmt.Errorf("finding the route from %v to %v: %w", p.addr, to, err)
	}
	for mtu := ibcm.MTU4096; mtu >= ibcm.MTU256; mtu-- {
		if mtu.Bytes()+wire.MaxOverhead+wire.IPOverhead(to) <= size {
			return mtu, nil
		}
	}
	return 0, fmt.Errorf("the route to %v has an MTU of %d, which is too small for RoCE: %w", to, size, syscall.EMSGSIZE)
}
