package ibcm

import (
	"time"

	"github.com/udapl/udapl/internal/device"
)

// maxHistory bounds what a flood of requests can leave behind.
const maxHistory = 4096

// historyLife outlasts a peer's asking. An MRA lets that go on for the service timeout and
// a full set of retries; the second set allows for datagrams in flight and slower peers.
var historyLife = serviceTimeout.Duration() + 2*answerLimit

// history remembers the latest requests that are over. Otherwise a late copy of a REQ,
// or one that is sent again because its REJ was lost, would pass for a new request.
type history struct {
	outcomes map[requestKey]outcome
	order    []requestKey // oldest first
}

type outcome struct {
	rejection
	expires time.Time
}

// rejection is what this side said in a REJ. Its reason is 0 if it sent none.
type rejection struct {
	reason            device.RejectReason
	localID           commID
	info, privateData string
}

func (r rejection) message(about subject) *message {
	return &message{
		kind: rej, subject: about, reason: r.reason, localID: r.localID,
		info: []byte(r.info), Terms: Terms{PrivateData: []byte(r.privateData)},
	}
}

func (h *history) add(key requestKey, sent rejection) {
	now := time.Now()
	for len(h.order) > 0 && (len(h.order) >= maxHistory || now.After(h.outcomes[h.order[0]].expires)) {
		delete(h.outcomes, h.order[0])
		h.order = h.order[1:]
	}
	if h.outcomes == nil {
		h.outcomes = map[requestKey]outcome{}
	}
	h.outcomes[key] = outcome{sent, now.Add(historyLife)}
	h.order = append(h.order, key)
}

// answerFromHistory reports whether in belongs to a request that is over, and repeats
// the rejection that its sender has missed.
func (m *Manager) answerFromHistory(in received) bool {
	past, found := m.history.outcomes[requestKey{in.from.GID, in.localID}]
	if !found || in.kind != req && in.kind != rtu || time.Now().After(past.expires) {
		return false
	}
	switch {
	case past.reason == 0:
	case in.kind == req:
		m.answer(in, past.message(aboutREQ))
	default:
		m.answer(in, past.message(aboutOther))
	}
	return true
}
