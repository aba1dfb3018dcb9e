package devicetest

import (
	"math/rand/v2"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/udapl/udapl/internal/device"
)

const (
	// Patience bounds every wait for something that must happen.
	Patience = 30 * time.Second

	// AllAccess is every right.
	AllAccess = device.AccessLocalWrite | device.AccessRemoteWrite | device.AccessRemoteRead |
		device.AccessRemoteAtomic | device.AccessBindWindow
)

// Host is a device, with its events on a channel. When the test ends, it destroys what
// was made through it, newest first, and closes the device.
type Host struct {
	T      testing.TB
	Dev    device.Device
	PD     device.PD
	Events chan device.Event // all but TimewaitExit
	// AnswersLate leaves a peer's disconnect for the test to answer.
	AnswersLate atomic.Bool

	mu        sync.Mutex // also serialises the calls that end an ID
	undo      []func() error
	destroyed []device.ID
}

// NewHost takes dev over.
func NewHost(t testing.TB, dev device.Device) *Host {
	t.Helper()
	h := &Host{T: t, Dev: dev, Events: make(chan device.Event, 1024)}
	ended := make(chan struct{})
	var reader sync.WaitGroup
	reader.Go(func() { h.readEvents(ended) })
	t.Cleanup(func() {
		close(ended)
		for _, undo := range slices.Backward(h.undo) {
			assert.NoError(t, undo())
		}
		assert.NoError(t, dev.Close())
		reader.Wait()
	})
	h.PD = h.NewPD()
	return h
}

func (h *Host) readEvents(ended <-chan struct{}) {
	for {
		event, err := h.Dev.NextEvent()
		if err != nil {
			return
		}
		if event.Kind == device.TimewaitExit {
			continue
		}
		if event.Kind == device.Disconnected && !h.AnswersLate.Load() {
			_ = h.Disconnect(event.ID)
		}
		select {
		case h.Events <- event:
		case <-ended:
		}
	}
}

// Own has undo called when the test ends, unless the function that it returns has been.
func (h *Host) Own(undo func() error) func() error {
	once := sync.OnceValue(undo)
	h.mu.Lock()
	defer h.mu.Unlock()
	h.undo = append(h.undo, once)
	return once
}

// Disconnect is id's, unless id has been destroyed.
func (h *Host) Disconnect(id device.ID) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if slices.Contains(h.destroyed, id) {
		return nil
	}
	return id.Disconnect()
}

// Destroy is id's, unless id has been destroyed.
func (h *Host) Destroy(id device.ID) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if slices.Contains(h.destroyed, id) {
		return nil
	}
	h.destroyed = append(h.destroyed, id)
	return id.Destroy()
}

// Next waits for an event.
func (h *Host) Next() device.Event {
	h.T.Helper()
	select {
	case event := <-h.Events:
		if event.Kind == device.ConnectRequest {
			h.Own(func() error { return h.Destroy(event.ID) })
		}
		return event
	case <-time.After(Patience):
		require.FailNow(h.T, "no event")
		return device.Event{}
	}
}

// Expect waits for an event, which must be of that kind.
func (h *Host) Expect(kind device.EventKind) device.Event {
	h.T.Helper()
	event := h.Next()
	require.Equal(h.T, kind.String(), event.Kind.String(), "its error is %v", event.Err)
	return event
}

// ExpectBroken returns the cause of a failed connection.
func (h *Host) ExpectBroken() error {
	h.T.Helper()
	err := h.Expect(device.QPError).Err
	h.Expect(device.Disconnected)
	return err
}

// Need skips the test unless the device has caps, which name describes.
func (h *Host) Need(caps device.Caps, name string) {
	h.T.Helper()
	if !h.Dev.Attr().Caps.Has(caps) {
		h.T.Skipf("the device lacks %s", name)
	}
}

// NewPD makes a protection domain.
func (h *Host) NewPD() device.PD {
	pd, err := h.Dev.AllocPD()
	require.NoError(h.T, err)
	h.Own(pd.Dealloc)
	return pd
}

// NewCQ makes a completion queue.
func (h *Host) NewCQ() device.CQ {
	cq, err := h.Dev.CreateCQ(device.CQConfig{})
	require.NoError(h.T, err)
	h.Own(cq.Destroy)
	return cq
}

// NewSRQ makes a shared receive queue, with one SGE for each receive.
func (h *Host) NewSRQ(depth int) device.SRQ {
	srq, err := h.PD.CreateSRQ(depth, 1)
	require.NoError(h.T, err)
	h.Own(srq.Destroy)
	return srq
}

// NewID makes a CM identifier.
func (h *Host) NewID() device.ID {
	id, err := h.Dev.CreateID()
	require.NoError(h.T, err)
	h.Own(func() error { return h.Destroy(id) })
	return id
}

// Listen returns the address of a new listener.
func (h *Host) Listen() netip.AddrPort {
	id := h.NewID()
	require.NoError(h.T, id.Listen(0, 16))
	return id.LocalAddr()
}

// Memory is a registered buffer.
type Memory struct {
	device.MR
	Bytes []byte
	// Close deregisters it before the test ends.
	Close func() error
}

// RegisterBytes registers bytes, without the rights that the device cannot give.
func (h *Host) RegisterBytes(bytes []byte, access device.Access) Memory {
	caps := h.Dev.Attr().Caps
	if !caps.Has(device.CapAtomics) {
		access &^= device.AccessRemoteAtomic
	}
	if caps&(device.CapWindowType1|device.CapWindowType2) == 0 {
		access &^= device.AccessBindWindow
	}
	mr, err := h.PD.Register(bytes, access)
	require.NoError(h.T, err)
	return Memory{mr, bytes, h.Own(mr.Deregister)}
}

// Register registers size zeros.
func (h *Host) Register(size int, access device.Access) Memory {
	return h.RegisterBytes(make([]byte, size), access)
}

// Random registers size bytes of noise, with every right.
func (h *Host) Random(size int) Memory {
	m := h.Register(size, AllAccess)
	_, _ = rand.NewChaCha8([32]byte{byte(size)}).Read(m.Bytes)
	return m
}

// SGE names a part of m.
func (m Memory) SGE(offset, length int) device.SGE {
	return device.SGE{Addr: m.Addr() + uint64(offset), Length: uint32(length), LKey: m.LKey()}
}

// All names the whole of m.
func (m Memory) All() device.SGE { return m.SGE(0, len(m.Bytes)) }

// Scatter cuts the first size bytes of m into at most n SGEs.
func (m Memory) Scatter(rng *rand.Rand, size, n int) (sges []device.SGE) {
	for offset := 0; offset < size; {
		length := size - offset
		if len(sges) < n-1 {
			length = 1 + rng.IntN(length)
		}
		sges = append(sges, m.SGE(offset, length))
		offset += length
	}
	return sges
}

// At aims a signalled request at m.
func (m Memory) At(op device.Opcode, offset int) device.SendWR {
	return device.SendWR{Opcode: op, RKey: m.RKey(), RemoteAddr: m.Addr() + uint64(offset), Flags: device.SendSignaled}
}
