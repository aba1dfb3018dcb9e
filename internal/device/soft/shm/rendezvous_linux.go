package shm

import (
	"bytes"
	"crypto/rand"
	"crypto/subtle"
	"encoding/hex"
	"fmt"
	"io"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// The two processes already share a TCP connection, which the kernel gave to the true
// owner of the port. All trust comes from that:
//
//	listener                                  dialler
//	binds an abstract socket, randomly named
//	        ── TCP: the name, and a secret ──►
//	                                          connects, and sends the secret there
//	        ◄─ TCP: yes or no ────────────────
//	accepts whoever has the secret, and
//	sends the memory there
//	        ── TCP: yes or no ───────────────►
//
// Nobody can bind the name first, and whoever sees it later lacks the secret. After a no,
// the connection goes on over TCP.

const (
	// offerKey starts an offer. Its first byte starts no MPA reply.
	offerKey   = "\xd5udapl shm v1\x00\x00\x00"
	nameSize   = 16
	secretSize = 16

	no, yes byte = 0, 1

	backlog     = 16
	socketFlags = unix.SOCK_CLOEXEC | unix.SOCK_NONBLOCK
)

type offer [len(offerKey) + nameSize + secretSize]byte

func (o *offer) secret() []byte { return o[len(o)-secretSize:] }

func (o *offer) address() *unix.SockaddrUnix {
	return &unix.SockaddrUnix{Name: "@udapl-" + hex.EncodeToString(o[len(offerKey):][:nameSize])}
}

func say(tcp io.Writer, agreed bool) error {
	answer := no
	if agreed {
		answer = yes
	}
	_, err := tcp.Write([]byte{answer})
	return err
}

func hear(tcp io.Reader) (bool, error) {
	var answer [1]byte
	_, err := io.ReadFull(tcp, answer[:])
	return answer[0] == yes, err
}

// Offer is the listener's side. With no link and no error, the connection goes on over tcp.
func Offer(tcp io.ReadWriter) (*Link, error) {
	var o offer
	copy(o[:], offerKey)
	_, _ = rand.Read(o[len(offerKey):]) // It never fails.
	listener, ok := newSocket()
	if !ok {
		return nil, nil
	}
	defer closeListener(listener)
	if unix.Bind(listener, o.address()) != nil || unix.Listen(listener, backlog) != nil {
		return nil, nil
	}
	if _, err := tcp.Write(o[:]); err != nil {
		return nil, err
	}
	connected, err := hear(tcp)
	if !connected {
		return nil, err
	}
	link := share(listener, o.secret())
	err = say(tcp, link != nil)
	if err != nil && link != nil {
		link.Close()
		return nil, err
	}
	return link, err
}

func newSocket() (int, bool) {
	if links.Load() >= maxLinks || setAside.Load() >= maxSetAside {
		return 0, false
	}
	socket, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|socketFlags, 0)
	return socket, err == nil
}

// share sends new memory to the dialler, or returns nil.
func share(listener int, secret []byte) *Link {
	socket, found := acceptSecret(listener, secret)
	if !found {
		return nil
	}
	memory, err := newMemory()
	if err != nil {
		hangUp(socket)
		return nil
	}
	defer unix.Close(memory)
	link, err := attach(socket, memory, Listener)
	if err != nil {
		hangUp(socket)
		return nil
	}
	if unix.Sendmsg(socket, []byte{yes}, unix.UnixRights(memory), nil, unix.MSG_NOSIGNAL) != nil {
		link.Close()
		return nil
	}
	return link
}

// acceptSecret waits for nobody: the dialler sent the secret before it said yes.
func acceptSecret(listener int, secret []byte) (int, bool) {
	for range backlog + 1 {
		socket, ok := accept(listener)
		if !ok {
			break
		}
		var got [secretSize]byte
		n, _ := receivePlain(socket, got[:])
		if n == secretSize && subtle.ConstantTimeCompare(got[:], secret) == 1 {
			return socket, true
		}
		hangUp(socket)
	}
	return 0, false
}

// Take is the dialler's side. The listener may make no offer. Either way, its next bytes
// come from rest.
func Take(tcp io.ReadWriter) (link *Link, rest io.Reader, err error) {
	var o offer
	if _, err := io.ReadFull(tcp, o[:1]); err != nil {
		return nil, nil, err
	}
	n := 1
	if o[0] == offerKey[0] {
		if _, err := io.ReadFull(tcp, o[1:]); err != nil {
			return nil, nil, err
		}
		n = len(o)
	}
	if string(o[:len(offerKey)]) != offerKey {
		return nil, io.MultiReader(bytes.NewReader(o[:n]), tcp), nil
	}
	socket, connected := connect(&o)
	err = say(tcp, connected)
	if !connected {
		return nil, tcp, err
	}
	var sent bool
	if err == nil {
		sent, err = hear(tcp)
	}
	if !sent {
		withdraw(socket)
		return nil, tcp, err
	}
	link, err = receive(socket)
	if err != nil {
		hangUp(socket)
	}
	return link, tcp, err
}

// withdraw closes the dialler's socket, on which the memory may have come already. It takes
// that first, so that an honest listener leaves nothing to be closed aside.
func withdraw(socket int) {
	_ = unix.Shutdown(socket, unix.SHUT_RDWR)
	if link, err := receive(socket); err == nil {
		link.Close()
	} else {
		hangUp(socket)
	}
}

// connect fails where the listener is on another machine or in another network namespace.
func connect(o *offer) (int, bool) {
	socket, ok := newSocket()
	if !ok {
		return 0, false
	}
	keepInOrder(socket)
	if unix.Connect(socket, o.address()) != nil || unix.Sendto(socket, o.secret(), unix.MSG_NOSIGNAL, nil) != nil {
		hangUp(socket)
		return 0, false
	}
	return socket, true
}

// receive maps the memory that the listener has sent.
func receive(socket int) (*Link, error) {
	rights := make([]byte, unix.CmsgSpace(4))
	// It only peeks, because reading would release any descriptors that do not fit.
	var word [1]byte
	_, n, flags, _, err := unix.Recvmsg(socket, word[:], rights, unix.MSG_CMSG_CLOEXEC|unix.MSG_PEEK)
	if err != nil {
		return nil, fmt.Errorf("the peer sent no shared memory: %w", os.NewSyscallError("recvmsg", err))
	}
	var fds []int
	if messages, _ := unix.ParseSocketControlMessage(rights[:n]); len(messages) > 0 {
		fds, _ = unix.ParseUnixRights(&messages[0])
	}
	if len(fds) == 0 && flags&unix.MSG_CTRUNC != 0 {
		return nil, fmt.Errorf("cannot receive shared memory: %w", syscall.EMFILE)
	}
	if len(fds) != 1 || flags&unix.MSG_CTRUNC != 0 || checkMemory(fds[0]) != nil {
		for _, fd := range fds {
			closeAside(fd)
		}
		return nil, errUnsafeMemory
	}
	defer unix.Close(fds[0])
	_, _ = unix.Read(socket, word[:]) // The byte is there.
	return attach(socket, fds[0], Dialler)
}
