package ibcm

import "time"

// maxHistory bounds what a flood of requests can leave behind.
const maxHistory = 4096

// history remembers the latest requests that are over. Otherwise a late copy of a REQ,
// or one that is sent again because its REJ was lost, would pass for a new request.
type history struct {
	outcomes map[requestKey]outcome
	order    []requestKey // oldest first
}

type outcome struct {
	rejection *message // nil if the peer knows already
	expires   time.Time
}

func (h *history) add(key requestKey, rejection *message) {
	now := time.Now()
	for len(h.order) > 0 && (len(h.order) >= maxHistory || now.After(h.outcomes[h.order[0]].expires)) {
		delete(h.outcomes, h.order[0])
		h.order = h.order[1:]
	}
	if h.outcomes == nil {
		h.outcomes = map[requestKey]outcome{}
	}
	h.outcomes[key] = outcome{rejection, now.Add(answerLimit)}
	h.order = append(h.order, key)
}

// answerFromHistory reports whether in belongs to a request that is over, and repeats
// the rejection that its sender has missed.
func (m *Manager) answerFromHistory(in received) bool {
	past, found := m.history.outcomes[requestKey{in.from.GID, in.localID}]
	if !found || in.kind != req && in.kind != rtu || time.Now().After(past.expires) {
		return false
	}
	if past.rejection != nil {
		again := *past.rejection
		if in.kind == req {
			again.subject = aboutREQ // The peer has had no REP, whatever was sent.
		}
		m.answer(in, &again)
	}
	return true
}
