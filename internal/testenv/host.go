//go:build !guest

package testenv

// InGuest reports whether the tests were built to run under test/guest/run.
const InGuest = false
