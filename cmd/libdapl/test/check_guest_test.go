//go:build guest && linux && cgo

package test

import (
	"testing"

	"github.com/udapl/udapl/internal/testenv"
)

// The cases that say what C uDAPL does must hold for it too.
func TestCUDAPLAgrees(t *testing.T) {
	if !full {
		t.Skip("it tests the cases rather than this library; `.ci/run full` runs this")
	}
	ourProvider(t)
	runCases(t, "like-c", testenv.CProvider, testenv.RoCE)
}
