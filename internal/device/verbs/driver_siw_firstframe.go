//go:build linux && cgo

package verbs

import (
	"container/list"
	"encoding/binary"
	"fmt"
	"maps"
	"net/netip"
	"os"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/udapl/udapl/internal/device"
)

// firstFrames is a queue pair's part in the rule of first frames; see [device.FirstFrameWait].
type firstFrames struct {
	mu        sync.Mutex
	timer     *time.Timer   // an acceptor's pause, or an initiator's next reminder
	held      *device.Event // an acceptor's Established, during its pause
	pause     *list.Element // its place in the adapter's pauses, while held is set
	notified  bool          // the peer has spoken
	connected bool
	ended     bool

	late      []device.Event // a disconnect that waits for others' pauses, and what followed it
	lateTimer *time.Timer
}

// raise holds back an acceptor's Established, since its caller may send at once.
func (q *siwQP) raise(event device.Event) {
	f := &q.first
	f.mu.Lock()
	defer f.mu.Unlock()
	if event.Kind != device.Established || f.ended {
		q.endPause()
		q.raiseAfterPauses(event)
		return
	}
	f.connected = true
	q.owner.connections.Add(1)
	q.sends.setReadDepth(int(event.ReadsOut))

	i := event.ID.(*id)
	switch {
	case !i.accepted:
		q.scheduleReminder(0)
	case !f.notified:
		f.held, f.pause = &event, q.owner.pauses.add(q)
		f.timer = time.AfterFunc(device.FirstFramePause, q.releaseEstablished)
		if event.ReadsOut > 0 {
			q.owner.unread.add(q, socketName{i.local, i.remote})
		}
		return
	}
	q.qp.raise(event)
}

func (q *siwQP) notified() { q.releaseEstablished() }

func (q *siwQP) releaseEstablished() {
	f := &q.first
	f.mu.Lock()
	defer f.mu.Unlock()
	f.notified = true
	if q.endPause() {
		q.adapter.sources.wake()
	}
}

// endPause needs first.mu, and reports whether it raised Established.
func (q *siwQP) endPause() bool {
	f := &q.first
	if f.held == nil {
		return false
	}
	f.timer.Stop()
	q.qp.raise(*f.held)
	q.dropHeld()
	return true
}

// dropHeld needs first.mu.
func (q *siwQP) dropHeld() {
	if f := &q.first; f.held != nil {
		q.owner.pauses.remove(f.pause)
		f.held, f.pause = nil, nil
	}
}

// scheduleReminder needs first.mu. An initiator that has sent nothing has nothing overlooked.
func (q *siwQP) scheduleReminder(n int) {
	pause, due := device.FirstFrameReminder(n)
	if !due {
		return
	}
	f := &q.first
	f.timer = time.AfterFunc(pause, func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		if f.ended || q.quiet.Load() || q.sends.heard.Load() {
			return
		}
		if q.sends.spoken.Load() {
			q.sends.postOwn(device.OpWrite)
		}
		q.scheduleReminder(n + 1)
	})
}

func (q *siwQP) endFirstFrames() {
	f := &q.first
	f.mu.Lock()
	defer f.mu.Unlock()
	f.ended = true
	if f.timer != nil {
		f.timer.Stop()
	}
	if f.connected {
		q.owner.connections.Add(-1)
	}
	q.owner.unread.remove(q)
	q.dropHeld()
	q.raiseLate()
}

// unreadSearch finds the accepted connections whose first frames lie unread, and makes
// their peers send more, with a read of no bytes. A C peer sends no reminder by itself.
// It must be sure, because such a read breaks a peer that is busy sending.
//
// The sockets are the kernel's own, so only the table of TCP connections tells. One
// search serves all the connections that were accepted since the last.
type unreadSearch struct {
	mu       sync.Mutex
	accepted map[*siwQP]socketName
	timer    *time.Timer // nil unless a search is due
}

const (
	// unreadWait leaves time for a peer that does send a reminder.
	unreadWait = time.Second
	// unreadLooks is how often the same bytes must be seen waiting. A connection that is
	// being read has some for a moment.
	unreadLooks   = 8
	unreadLookGap = 5 * time.Millisecond
)

type socketName struct{ local, remote netip.AddrPort }

func (s *unreadSearch) add(q *siwQP, name socketName) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.timer == nil {
		s.accepted = map[*siwQP]socketName{}
		s.timer = time.AfterFunc(unreadWait, s.run)
	}
	s.accepted[q] = name
}

func (s *unreadSearch) remove(q *siwQP) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.accepted, q)
}

func (s *unreadSearch) stop() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.timer != nil {
		s.timer.Stop()
	}
}

func (s *unreadSearch) run() {
	s.mu.Lock()
	accepted := s.accepted
	s.accepted, s.timer = nil, nil
	s.mu.Unlock()

	maps.DeleteFunc(accepted, func(q *siwQP, _ socketName) bool { return q.sends.heard.Load() })
	if len(accepted) == 0 {
		return
	}
	var keys []string
	for _, name := range accepted {
		keys = append(keys, name.key())
	}
	stuck := findUnread(keys, readTCPTables)
	for q, name := range accepted {
		if stuck[name.key()] != 0 && !q.quiet.Load() {
			q.sends.postOwn(device.OpRead)
		}
	}
}

// key is how the TCP tables write the two addresses.
func (n socketName) key() string { return tableAddr(n.local) + " " + tableAddr(n.remote) }

// tableAddr writes each 32 bits of the address as a number in the host's byte order.
func tableAddr(addr netip.AddrPort) string {
	var text strings.Builder
	for bytes := addr.Addr().AsSlice(); len(bytes) > 0; bytes = bytes[4:] {
		fmt.Fprintf(&text, "%08X", binary.NativeEndian.Uint32(bytes))
	}
	return fmt.Sprintf("%s:%04X", &text, addr.Port())
}

func readTCPTables() string {
	// Without a table, nothing is found.
	ipv4, _ := os.ReadFile("/proc/net/tcp")
	ipv6, _ := os.ReadFile("/proc/net/tcp6")
	return string(ipv4) + string(ipv6)
}

// findUnread returns those of the sockets on which the same bytes keep waiting, with
// their number. A listing can miss a socket, which then stays in doubt.
func findUnread(keys []string, readTables func() string) map[string]uint64 {
	waiting := map[string]uint64{} // 0 until it is seen
	for _, key := range keys {
		waiting[key] = 0
	}
	for look := 0; look < unreadLooks && len(waiting) > 0; look++ {
		if look > 0 {
			time.Sleep(unreadLookGap) // No event tells that bytes have been read.
		}
		for line := range strings.Lines(readTables()) {
			key, now := parseTableLine(line)
			switch before, inDoubt := waiting[key]; {
			case !inDoubt:
			case now == 0, before != 0 && before != now:
				delete(waiting, key)
			default:
				waiting[key] = now
			}
		}
	}
	return waiting
}

// parseTableLine returns a socket's key, and the bytes that wait to be read from it.
func parseTableLine(line string) (key string, unread uint64) {
	const local, remote, queues = 1, 2, 4
	fields := strings.Fields(line)
	if len(fields) <= queues {
		return "", 0
	}
	_, received, _ := strings.Cut(fields[queues], ":")
	unread, _ = strconv.ParseUint(received, 16, 64) // The heading has none.
	return fields[local] + " " + fields[remote], unread
}
