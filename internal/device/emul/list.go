package emul

// list is a queue that any member can leave in constant time. Unlike container/list it
// never allocates, since each member holds its own link.
type list[T any] struct{ first, last *link[T] }

type link[T any] struct {
	member     *T // nil while it is in no list
	prev, next *link[T]
}

func (l *list[T]) empty() bool { return l.first == nil }

// add appends member, unless it is in the list.
func (l *list[T]) add(k *link[T], member *T) {
	if k.member != nil {
		return
	}
	*k = link[T]{member: member, prev: l.last}
	if l.last == nil {
		l.first = k
	} else {
		l.last.next = k
	}
	l.last = k
}

// remove takes k's member out, if it is in the list.
func (l *list[T]) remove(k *link[T]) {
	if k.member == nil {
		return
	}
	if k.prev == nil {
		l.first = k.next
	} else {
		k.prev.next = k.next
	}
	if k.next == nil {
		l.last = k.prev
	} else {
		k.next.prev = k.prev
	}
	*k = link[T]{}
}
