//go:build race

package udp

import "sync/atomic"

var transfers atomic.Uint32

// orderForRaceDetector shows it that a read follows the send that it saw, as package
// syscall does for its own calls.
func orderForRaceDetector() { transfers.Add(1) }
