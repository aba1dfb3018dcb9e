// Package handle gives the public packages a way into each other's handles,
// and keeps the tree that says which handle is open and which uses which.
package handle

import (
	"reflect"
	"sync/atomic"
)

// Sealed is satisfied only by types that embed [Node].
type Sealed interface{ node() *Node }

// Node is embedded, under an unexported alias, in every handle. It exports
// nothing but the consumer context.
type Node struct {
	inner    any
	consumer atomic.Pointer[any]
}

func (n *Node) node() *Node { return n }

// ConsumerContext returns the value last given to SetConsumerContext, or nil.
func (n *Node) ConsumerContext() any {
	if value := n.consumer.Load(); value != nil {
		return *value
	}
	return nil
}

// SetConsumerContext keeps value on the handle, for the application's own use.
func (n *Node) SetConsumerContext(value any) { n.consumer.Store(&value) }

// SetInner gives a new handle the side that [Inner] returns.
func SetInner(h Sealed, inner any) { h.node().inner = inner }

// Inner returns the internal side of h. It reports false if h is nil, holds a
// nil pointer, or was not made by a constructor.
func Inner[T any](h Sealed) (inner T, ok bool) {
	inner, ok = innerOf(h).(T)
	return inner, ok
}

// innerOf is not generic, so that the compiler inlines the calls to reflect.
func innerOf(h Sealed) any {
	if v := reflect.ValueOf(h); h == nil || v.Kind() == reflect.Pointer && v.IsNil() {
		return nil
	}
	return h.node().inner
}
