// Libdapl is a DAT provider for C programs: a shared library that the system's
// libdat2 loads from a line of dat.conf. It needs Linux and a C compiler.
//
//	go build -buildmode=c-shared -o libdaplgo.so.2 ./cmd/libdapl
//
// The command in ./setup runs that, and prints the lines. docs/c.md is the manual.
//
// A call comes through the table in table.c to the function udapl_NAME, in the file of
// its object. That looks up its handles, calls the Go API, and turns the error into
// C's code. Where C uDAPL and the Go API differ, the difference is made up there.
package main

func main() {}
