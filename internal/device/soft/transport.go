package soft

import (
	"time"

	"github.com/udapl/udapl/internal/device/emul"
)

// transport is a reliable stream of bytes on which no call blocks. It is made for one
// [emul.Source], whose lock guards it, and has that source served when it is ready.
//
// The slices given to read and write may be an [emul.Span]'s, so their pages may fault.
type transport interface {
	// serveFrom names the poller that watches the transport from now on.
	serveFrom(*emul.Poller)
	// want says what the source waits for.
	want(emul.Readiness) error
	// ready turns what the poller reported into what is worth trying.
	ready(reported emul.Readiness) emul.Readiness
	// read fills first, which is not empty, and then second. It returns 0 and nil if nothing
	// has arrived, io.EOF after the peer's closeWrite, and EFAULT for a page fault.
	read(first, second []byte) (int, error)
	// room is the most that is worth giving to write now, up to largeSize. It is 0, or holds
	// a batch of one full frame.
	room() int
	// write takes as much as fits, which may be nothing. It stops at a page fault, with no error.
	write(pieces [][]byte) (int, error)
	// segmentSize is the most that travels in one packet, or 0 if frames may have any size.
	segmentSize() int
	// flushed reports whether all that write took will outlive close.
	flushed() bool
	// undelivered counts the bytes that write took and the peer's machine lacks. Unless it
	// is exact, there may be more.
	undelivered() (bytes int, exact bool)
	// limitStalls has the transport fail if the peer leaves output unread for so long.
	limitStalls(time.Duration)
	// silence is how long the peer's machine has left repeated packets unanswered.
	silence() time.Duration
	// hungUp reports whether the peer is known to have closed, behind unread input.
	hungUp() bool
	setTOS(uint8)
	closeWrite()
	close()
}
