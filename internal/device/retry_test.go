package device

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestRNRTimerCodes(t *testing.T) {
	// Linux's enum ib_rnr_timeout, in microseconds.
	for code, want := range map[uint8]time.Duration{0: 655360, 1: 10, 2: 20, 3: 30, 5: 60, 12: 640, 13: 960, 20: 10240, 31: 491520} {
		delay := want * time.Microsecond
		assert.Equal(t, delay, RNRDelay(code))
		assert.Equal(t, code, RNRCode(delay))
		assert.Equal(t, code, RNRCode(delay-1), "it rounds up")
	}
}
