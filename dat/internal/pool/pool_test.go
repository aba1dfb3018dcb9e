package pool

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/udapl/udapl/dat"
)

func get(t *testing.T, p *Pool, class Class) *Buffer {
	b, err := p.Get(class)
	require.NoError(t, err)
	return b
}

func TestGrowsAndShrinks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := New(nil, 0)
		var buffers []*Buffer
		for i := range 200 {
			b := get(t, p, Class(i)%Size512K)
			require.Len(t, b.Bytes, Headroom+b.Class.Payload())
			b.Bytes[0], b.Bytes[len(b.Bytes)-1] = byte(i), byte(i)
			buffers = append(buffers, b)
		}
		for i, b := range buffers[1:] {
			require.Equal(t, []byte{byte(i + 1), byte(i + 1)}, []byte{b.Bytes[0], b.Bytes[len(b.Bytes)-1]}, "buffers overlap")
			b.Free()
		}
		full := p.Size()
		get(t, p, Size64K).Free()
		assert.Equal(t, full, p.Size(), "a free buffer is used again")

		time.Sleep(3 * trimInterval)
		assert.Equal(t, len(buffers[0].slab.memory), p.Size(), "only the slab in use stays")

		p.Close()
		buffers[0].Bytes[0] = 1 // it is still memory
		buffers[0].Free()
		assert.Zero(t, p.Size())
	})
}

func TestInsistTakesLargeBuffersBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := New(nil, 0)
		defer p.Close()
		needsAllMemory := func() error {
			if p.Size() > 0 {
				return dat.ErrInsufficientResources
			}
			return nil
		}
		start := time.Now()
		time.AfterFunc(time.Second, p.Borrow(Size64K, Size8K).Free)
		require.NoError(t, p.Insist(t.Context(), needsAllMemory))
		assert.Equal(t, time.Second, time.Since(start))

		assert.Nil(t, p.Borrow(Size64K, Size8K), "large buffers are rationed")
		small := p.Borrow(Size64K, Size256)
		assert.Equal(t, Size1K, small.Class)
		require.ErrorIs(t, p.Insist(t.Context(), needsAllMemory), dat.ErrInsufficientResources)
		assert.Equal(t, time.Second, time.Since(start), "there was nothing to wait for")
		small.Free()

		time.Sleep(2 * rationTime)
		defer p.Borrow(Size64K, Size64K).Free()
		cancelled, cancel := context.WithCancel(t.Context())
		cancel()
		start = time.Now()
		require.ErrorIs(t, p.Insist(cancelled, needsAllMemory), context.Canceled)
		for range 2 {
			require.ErrorIs(t, p.Insist(t.Context(), needsAllMemory), dat.ErrInsufficientResources)
		}
		assert.Equal(t, reclaimWait, time.Since(start), "a buffer that never comes back is waited for once")
	})
}
