package evd

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/udapl/udapl/internal/device"
)

type liveSink struct{ discard }

func TestLateCompletionOfARemovedQueueIsDiscarded(t *testing.T) {
	var r routes
	first := r.add(liveSink{}, nil)
	late := &device.Completion{ID: first.ID(0)}
	assert.Equal(t, liveSink{}, r.find(late))

	r.remove(first)
	assert.Equal(t, discard{}, r.find(late), "its entry is vacant")
	r.add(liveSink{}, nil)
	assert.Equal(t, discard{}, r.find(late), "its entry is another's")
}
