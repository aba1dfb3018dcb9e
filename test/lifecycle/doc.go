// Package lifecycle tests end to end that each connection's outcome is reported
// truthfully and once, and that nothing leaks, with faults that really happen.
//
// The tests with the build tag guest change the guest's network and devices. Those
// that cut a cable need a second guest, which test/guest/test provides.
package lifecycle
