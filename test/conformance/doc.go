// Package conformance tests the behaviour of the public API, the same on every
// device: on soft, and with the build tag guest on soft RoCE and soft iWARP too.
// A test skips only for a capability that the adapter's attributes deny.
package conformance
