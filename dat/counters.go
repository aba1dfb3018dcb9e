package dat

import "strconv"

// Count is a number that not every device can give. The zero Count is absent.
type Count struct {
	Value   uint64
	Present bool
}

// String returns the number, or "absent".
func (c Count) String() string {
	if !c.Present {
		return "absent"
	}
	return strconv.FormatUint(c.Value, 10)
}

// Failures counts the operations that were reported with each failing [Status].
type Failures struct {
	Flushed                                    uint64
	LocalLength, LocalEP, LocalProtection      uint64
	BadResponse, RemoteAccess, RemoteResponder uint64
	Transport, ReceiverNotReady, RMRFailed     uint64
}
