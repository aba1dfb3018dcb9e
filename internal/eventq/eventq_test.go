package eventq

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/internal/handle"
)

type endpoint struct{ handle.Node }

func (*endpoint) State() dat.EPState { return dat.StateConnected }

// model is a queue beside the slice of events that it should hold.
type model struct {
	t      *testing.T
	random *rand.Rand
	queue  Queue
	want   []dat.Event
	peak   int
	eps    [3]dat.EP
	srqs   [2]dat.Handle
}

// TestEventsAgreeWithASlice adds, takes and removes events of every sort at random.
func TestEventsAgreeWithASlice(t *testing.T) {
	m := &model{t: t, random: rand.New(rand.NewPCG(1, 2))}
	for i := range m.eps {
		m.eps[i] = new(endpoint)
	}
	for i := range m.srqs {
		m.srqs[i] = new(handle.Node)
	}
	steps := []func(){m.addRun, m.addOne, m.addOne, m.addOne, m.addOne, m.addOne, m.addOne, m.take, m.take, m.close}
	for range 20000 {
		steps[m.random.IntN(len(steps))]()
		m.check()
	}
}

func (m *model) endpoint() dat.EP { return m.eps[m.random.IntN(len(m.eps))] }

func (m *model) next(ep dat.EP) dat.Event {
	return dat.Event{Number: dat.DTOCompletion, EP: ep, Op: dat.OpWrite, Cookie: dat.Cookie(m.random.Uint64()), Length: m.random.IntN(100)}
}

func (m *model) addRun() {
	ep := m.endpoint()
	origin, room := &m.queue.Owner(ep).Origin, m.queue.Room()
	require.Equal(m.t, m.queue.size < len(m.queue.ring), len(room) > 0)
	room = room[:min(len(room), 1+m.random.IntN(5))]
	for i := range room {
		event := m.next(ep)
		room[i].Work = Work{Cookie: event.Cookie, Length: uint32(event.Length), Op: event.Op}
		m.want = append(m.want, event)
	}
	if len(room) > 0 {
		m.queue.Commit(&room[0], origin, len(room))
	}
}

func (m *model) addOne() {
	ep := m.endpoint()
	event := m.next(ep)
	length, value := uint32(event.Length), m.random.Uint32()
	origin, class := &m.queue.Owner(ep).Origin, MessageWithValue
	if m.random.IntN(2) == 0 {
		event.Source = m.srqs[m.random.IntN(len(m.srqs))]
		origin = m.queue.Owner(ep).Shared(event.Source)
	}
	switch m.random.IntN(5) {
	case 0:
		event = dat.Event{Number: dat.Established, EP: ep, PrivateData: []byte("hello")}
		m.queue.AddEvent(ep, event, true)
		m.want = append(m.want, event)
		return
	case 1:
		event.Op, class = dat.OpRecv, Message
	case 2:
		event.Op, event.Immediate = dat.OpRecvImmediate, value
	case 3:
		event.Op, event.Invalidated = dat.OpRecvInvalidate, dat.RemoteKey(value)
	case 4:
		event.Op, event.Status, event.Err, event.Length, class = dat.OpRecv, dat.StatusLocalLength, dat.StatusLocalLength, 0, Failure
	}
	entry := m.queue.Add(origin, class, true)
	entry.Cookie, entry.Op, entry.Length, entry.Status, entry.Value = event.Cookie, event.Op, length, event.Status, value
	m.want = append(m.want, event)
}

func (m *model) take() {
	got := slices.Repeat([]dat.Event{{Immediate: 1, Err: dat.ErrAbort}}, 1+m.random.IntN(5))
	n := m.queue.Take(got)
	require.Equal(m.t, min(len(got), len(m.want)), n)
	for i := range n {
		require.True(m.t, m.want[i].EP == got[i].EP && m.want[i].Source == got[i].Source, "another handle's event")
		require.Equal(m.t, m.want[i], got[i])
	}
	m.want = m.want[n:]
}

// close removes an endpoint, whose receives only the first SRQ takes back, or that SRQ.
func (m *model) close() {
	srq := m.srqs[0]
	i := m.random.IntN(4 * len(m.eps))
	switch {
	case i == len(m.eps):
		m.queue.Remove(srq, nil)
		m.want = slices.DeleteFunc(m.want, func(event dat.Event) bool { return event.EP == nil })
	case i < len(m.eps):
		m.queue.Remove(m.eps[i], func(source dat.Handle) bool { return source == srq })
		for j, event := range m.want {
			if event.EP == m.eps[i] && event.Source == srq {
				m.want[j] = dat.Event{
					Number: dat.DTOCompletion, Op: dat.OpRecv, Cookie: event.Cookie, Source: srq, Status: dat.StatusFlushed, Err: dat.StatusFlushed,
				}
			}
		}
		m.want = slices.DeleteFunc(m.want, func(event dat.Event) bool { return event.EP == m.eps[i] })
		m.eps[i] = new(endpoint)
	}
}

func (m *model) check() {
	m.peak = max(m.peak, len(m.want))
	require.Equal(m.t, len(m.want), m.queue.Len())
	require.Equal(m.t, m.peak, m.queue.Peak())
	require.Equal(m.t, len(m.want) > 0, m.queue.Notifying())
	require.LessOrEqual(m.t, m.queue.size, 2*len(m.want), "removed entries pile up")
	require.LessOrEqual(m.t, len(m.queue.owners), len(m.eps)+1, "closed handles are kept")
	ep, messages := m.endpoint(), 0
	for _, event := range m.want {
		if event.EP == ep && event.Number == dat.DTOCompletion && event.Op != dat.OpWrite && event.Err == nil {
			messages++
		}
	}
	require.Equal(m.t, messages, m.queue.Owner(ep).Messages())
}

func TestShrinkKeepsWhatIsNeeded(t *testing.T) {
	const burst, left = 16 * keptRing, 100
	var queue Queue
	origin := &queue.Owner(nil).Origin
	for cookie := range dat.Cookie(burst) {
		queue.Add(origin, Plain, true).Cookie = cookie
	}
	require.False(t, queue.Oversized())
	events := make([]dat.Event, burst-left)
	queue.Take(events)
	require.True(t, queue.Oversized())
	queue.Shrink()
	require.Len(t, queue.ring, burst, "another burst may follow")
	queue.Shrink()
	require.Len(t, queue.ring, keptRing)
	require.Equal(t, burst, queue.Peak())

	require.Equal(t, left, queue.Take(events))
	for i, event := range events[:left] {
		require.Equal(t, dat.Event{Number: dat.SoftwareEvent, Cookie: dat.Cookie(burst - left + i)}, event)
	}
}
