package workload

import (
	"context"
	"errors"
	"time"

	"golang.org/x/sys/unix"
)

// A full RoCE packet, and as many as one call can send.
const (
	rocePayload  = 4096
	rocePacket   = rocePayload + 16
	batchPackets = 15
	batchBytes   = batchPackets * rocePacket
)

// udpEnd is a bare UDP socket that spins. As RoCE's must be, it is not connected.
type udpEnd struct {
	ctx  context.Context
	fd   int
	peer unix.Sockaddr
	// window is how many batches a socket surely holds, up to RoCE's own limit of 1 MiB.
	window int
}

func (s Spec) openUDP(ctx context.Context) (*udpEnd, error) {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	err = errors.Join(unix.Bind(fd, &unix.SockaddrInet4{Addr: loopback.As4()}), unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUF, 4<<20))
	if s.Kind == UDPStream {
		err = errors.Join(err, unix.SetsockoptInt(fd, unix.IPPROTO_UDP, unix.UDP_SEGMENT, rocePacket), unix.SetsockoptInt(fd, unix.IPPROTO_UDP, unix.UDP_GRO, 1))
	}
	room, roomErr := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUF)
	if err = errors.Join(err, roomErr); err != nil {
		return nil, errors.Join(err, unix.Close(fd))
	}
	return &udpEnd{ctx: ctx, fd: fd, window: min(max(room/2/batchBytes, 1), 16)}, nil
}

func (e *udpEnd) send(b []byte) error { return unix.Sendto(e.fd, b, 0, e.peer) }

func (e *udpEnd) receive(b []byte) (n int, err error) {
	for spins := uint16(1); spins != 0 || e.ctx.Err() == nil; spins++ {
		if e.peer == nil {
			n, e.peer, err = unix.Recvfrom(e.fd, b, 0)
		} else {
			n, err = unix.Read(e.fd, b)
		}
		if !errors.Is(err, unix.EAGAIN) {
			return n, err
		}
	}
	return 0, e.ctx.Err()
}

// batchesPerACK spares the receiver a call for each batch.
func (e *udpEnd) batchesPerACK() int { return max(e.window/4, 1) }

// serveUDP echoes, or acknowledges batches, until an empty datagram comes. Batches go
// to each part of a message's buffer in turn, as RDMA's do.
func (s Spec) serveUDP(ctx context.Context, ready func(uint16)) (Sample, error) {
	e, err := s.openUDP(ctx)
	if err != nil {
		return nil, err
	}
	defer unix.Close(e.fd)
	local, err := unix.Getsockname(e.fd)
	if err != nil {
		return nil, err
	}
	ready(uint16(local.(*unix.SockaddrInet4).Port))
	buf := touched(s.Size + batchBytes)
	for count := 1; ; count++ {
		n, err := e.receive(buf[count*batchBytes%s.Size:])
		switch {
		case err != nil || n == 0:
			return Sample{}, err
		case s.Kind == UDPPingPong:
			err = e.send(buf[:n])
		case count%e.batchesPerACK() == 0:
			err = e.send(buf[:1])
		}
		if err != nil {
			return nil, err
		}
	}
}

func (s Spec) driveUDP(ctx context.Context, port uint16) (Sample, error) {
	e, err := s.openUDP(ctx)
	if err != nil {
		return nil, err
	}
	defer unix.Close(e.fd)
	e.peer = &unix.SockaddrInet4{Addr: loopback.As4(), Port: int(port)}
	buf := touched(s.Size + batchBytes)
	work := repeat(func() error {
		if err := e.send(buf[:s.Size]); err != nil {
			return err
		}
		_, err := e.receive(buf)
		return err
	})
	if s.Kind == UDPStream {
		work = e.stream(buf, s.Size)
	}
	sample, err := s.timed(work, nil)
	if err != nil {
		return nil, err
	}
	if s.Kind == UDPStream {
		sample[Operations] *= batchPackets * rocePayload / float64(s.Size) // from batches to messages
	}
	return sample, e.send(nil)
}

// stream counts batches.
func (e *udpEnd) stream(buf []byte, size int) phase {
	ack := make([]byte, 1)
	return func(deadline time.Time) (int, error) {
		sent, acknowledged := 0, 0
		for more := true; more || acknowledged < sent; more = time.Now().Before(deadline) {
			for ; more && sent-acknowledged < e.window || sent%e.batchesPerACK() != 0; sent++ {
				if err := e.send(buf[sent*batchBytes%size:][:batchBytes]); err != nil {
					return 0, err
				}
			}
			if _, err := e.receive(ack); err != nil {
				return 0, err
			}
			acknowledged += e.batchesPerACK()
		}
		return sent, nil
	}
}

// loseOnePercent has the kernel drop 1% of the packets that come to this process's RoCE
// socket. Not every kernel has netem, so a socket filter does it. That sees a whole batch,
// and can only cut it short, so the packets behind the lost one go too.
func loseOnePercent() error {
	const loadRandom, rocePort, withAllHeaders = 0xfffff000 + 56, 4791, rocePayload + 40
	filter := []unix.SockFilter{
		{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: loadRandom},
		{Code: unix.BPF_ALU | unix.BPF_MOD | unix.BPF_K, K: 100},
		{Code: unix.BPF_ALU | unix.BPF_MUL | unix.BPF_K, K: withAllHeaders},
		{Code: unix.BPF_RET | unix.BPF_A},
	}
	for fd := range 256 {
		local, _ := unix.Getsockname(fd) // Most descriptors are not sockets.
		if addr, isIP := local.(*unix.SockaddrInet4); isIP && addr.Port == rocePort {
			return unix.SetsockoptSockFprog(fd, unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, &unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]})
		}
	}
	return errors.New("the RoCE socket was not found")
}
