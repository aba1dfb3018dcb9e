package soft

import (
	"bytes"
	"sync"
	"testing"
	"time"
	"unsafe"

	"github.com/stretchr/testify/assert"

	"github.com/udapl/udapl/internal/device"
	"github.com/udapl/udapl/internal/device/devicetest"
)

// Only the race detector can fail this test's first half. The program changes a store
// that its peer reads, and looks at memory that its peer changes, with no event between.
func TestOneSidedAccessesAreNoDataRace(t *testing.T) {
	onEveryTransport(t, func(t *testing.T, config Config) {
		const size = 4 << 20 // enough to leave a backlog
		a, b := newPair(t, config)
		local, store := a.Random(size), b.Register(size, allAccess)
		var program sync.WaitGroup
		stop := make(chan struct{})
		program.Go(func() {
			for tick := time.Tick(time.Millisecond); ; {
				for i := 0; i < size; i += 4096 {
					store.Bytes[i]++
				}
				select {
				case <-stop:
					return
				case <-tick:
				}
			}
		})
		for _, n := range []int{8, size} {
			a.Do(store.At(device.OpRead, 0), local.SGE(0, n))
			a.Do(store.At(device.OpWrite, 0), local.SGE(0, n))
		}
		a.Do(store.At(device.OpFetchAdd, 0), local.SGE(0, 8))
		close(stop)
		program.Wait()
		a.Do(store.At(device.OpRead, 0), local.All())
		assert.True(t, bytes.Equal(store.Bytes, local.Bytes))
	})
}

// The race detector sees it if a completion does not follow what came before its send.
func TestCompletionOrdersMemory(t *testing.T) {
	a, b := newPair(t, Settings{})
	b.Recv(1)
	var shared int
	var sender sync.WaitGroup
	defer sender.Wait()
	sender.Go(func() {
		shared = 1
		a.Send()
	})
	b.Succeed()
	assert.Equal(t, 1, shared)
}

func TestRealAddressesAndMemoryPolling(t *testing.T) {
	near, far := newHost(t, Settings{}), newHost(t, Settings{})
	far.Dev.(device.Embedded).UseRealAddresses()
	far.Dev.(device.Embedded).ExpectMemoryPolling()
	m := far.Random(8)
	assert.EqualValues(t, uintptr(unsafe.Pointer(&m.Bytes[0])), m.Addr())
	a, b := devicetest.Pair(near, far)
	devicetest.CheckTransfers(a, b, 1, 7, 8, 9, 1000, maxPayload+1)
}
