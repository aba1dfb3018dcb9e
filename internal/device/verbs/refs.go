//go:build linux && cgo

package verbs

import "sync/atomic"

// refs counts the users of a library object, so that destroying it never waits
// for a blocked call: the last user out frees it. The zero value counts the owner.
type refs struct{ others atomic.Int32 }

// hold adds a user. The caller is one already.
func (r *refs) hold() { r.others.Add(1) }

// drop removes a user, and reports whether it was the last.
func (r *refs) drop() bool { return r.others.Add(-1) < 0 }
