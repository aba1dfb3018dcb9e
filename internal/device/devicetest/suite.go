// Package devicetest states the contract of package device as tests, which every device
// runs. Its [Host] and [End] also serve a device's own tests.
package devicetest

import (
	"slices"
	"testing"

	"github.com/udapl/udapl/internal/device"
)

// Open opens a device that has an address of its own, and that can reach the others that
// this function opens. They may share the address.
type Open func(t *testing.T) device.Device

// clause is one part of the contract.
type clause struct {
	name string
	test func(t *testing.T, near, far *Host)
}

// Run runs the whole contract. A clause is skipped only for a capability that the device
// lacks. Both devices are opened anew for each.
func Run(t *testing.T, open Open) {
	run(t, open, slices.Concat(objectClauses, connectionClauses, transferClauses, protectionClauses, queueClauses))
}

// RunLocal runs the clauses that need no peer, for a device that has none.
func RunLocal(t *testing.T, open Open) { run(t, open, objectClauses) }

func run(t *testing.T, open Open, clauses []clause) {
	for _, c := range clauses {
		t.Run(c.name, func(t *testing.T) { c.test(t, NewHost(t, open(t)), NewHost(t, open(t))) })
	}
	t.Run("CloseEndsNextEvent", func(t *testing.T) { closeEndsNextEvent(t, open(t)) })
}
