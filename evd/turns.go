package evd

// turns is a circular list of EVDs. It is linked through them, so that an event which
// triggers a CNO allocates nothing.
type turns struct {
	first *EVD
	len   int
}

// turn is an EVD's place in a list.
type turn struct{ previous, next *EVD }

func (t *turn) listed() bool { return t.next != nil }

// add puts e last.
func (t *turns) add(e *EVD) {
	t.len++
	if t.first == nil {
		t.first, e.turn = e, turn{e, e}
		return
	}
	last := t.first.turn.previous
	e.turn = turn{last, t.first}
	last.turn.next, t.first.turn.previous = e, e
}

func (t *turns) remove(e *EVD) {
	t.len--
	previous, next := e.turn.previous, e.turn.next
	previous.turn.next, next.turn.previous = next, previous
	e.turn = turn{}
	switch {
	case t.len == 0:
		t.first = nil
	case t.first == e:
		t.first = next
	}
}

// rotate puts the first last.
func (t *turns) rotate() { t.first = t.first.turn.next }
