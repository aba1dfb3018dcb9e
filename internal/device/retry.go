package device

import "time"

const (
	// MaxRetries is the most that the three bits of a retry count hold. In
	// [ConnParam.RNRRetries] it means for ever.
	MaxRetries = 7
	// MaxFiniteRetries is the highest count that nothing takes to mean for ever. Some
	// devices read MaxRetries so in [ConnParam.Retries] too, and then never notice a
	// dead peer. An acceptor may inherit the connector's count.
	MaxFiniteRetries = 6
)

// MaxRNRDelay is the longest wait that a receiver-not-ready NAK can ask for.
const MaxRNRDelay = 655360 * time.Microsecond

// RNRDelay returns the wait that InfiniBand's five-bit RNR timer code stands for. From
// code 2 on it doubles with every second code, and code 0 is the longest.
func RNRDelay(code uint8) time.Duration {
	const unit = 10 * time.Microsecond
	switch code {
	case 0:
		return MaxRNRDelay
	case 1:
		return unit
	}
	return unit * time.Duration(2+code%2) << (code/2 - 1)
}

// RNRCode returns the code of the shortest wait that is at least delay, or else of
// the longest.
func RNRCode(delay time.Duration) uint8 {
	const codes = 32
	for code := uint8(1); code < codes; code++ {
		if RNRDelay(code) >= delay {
			return code
		}
	}
	return 0
}
