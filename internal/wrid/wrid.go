// Package wrid lays out the IDs of work requests, by which an EVD finds the queue
// that a completion belongs to, and the queue finds the request.
package wrid

import "github.com/udapl/udapl/internal/device"

// A work request's ID is its queue's Tag plus its place in that queue:
//
//	shared (1 bit) | generation (14) | queue (24) | receive (1) | place (24)
//
// The generation discards a latecomer for a queue's former holder. A receive on
// an SRQ has only the shared bit and its place, and is routed by queue pair. The
// receive bit keeps a queue pair's IDs apart when two EVDs give it the same tag.
const (
	PlaceBits  = 24
	PlaceMask  = 1<<PlaceBits - 1
	receiveBit = 1 << PlaceBits
	QueueShift = PlaceBits + 1
	QueueBits  = 24
	SharedTag  = Tag(1) << 63
)

// Tag is the part of a work request's ID that names its queue.
type Tag device.WRID

// ID returns the ID of the request at place, which wraps.
func (t Tag) ID(place uint32) device.WRID { return device.WRID(t) | device.WRID(place&PlaceMask) }

// RecvID is ID for a receive.
func (t Tag) RecvID(place uint32) device.WRID { return t.ID(place) | receiveBit }

// Split undoes [Tag.ID] and [Tag.RecvID].
func Split(id device.WRID) (Tag, uint32) {
	return Tag(id &^ (receiveBit | PlaceMask)), uint32(id & PlaceMask)
}
