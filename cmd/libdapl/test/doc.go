// Package test runs C programs on the provider: our own, Debian's uDAPL tools, and
// NetPIPE. It is apart from the provider so that its own process is not the library.
package test
