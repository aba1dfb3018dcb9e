// Package dat is the vocabulary of the Direct Access Transport (DAT) 2.0 API
// for RDMA: handles, flags, events and errors. It makes nothing by itself.
//
// A program opens an adapter with package ia, which also registers memory and
// listens. It makes event dispatchers with package evd and endpoints with
// package ep, posts work to the endpoints, and learns of every outcome from an
// [Event]. Package datnet wraps all of that in a [net.Conn].
//
// Constants have the numeric values of DAT's C headers, and print as DAT's names.
//
// # Rules for every package
//
// Every call is safe for concurrent use, and only a call that takes a
// [context.Context] waits for a peer. The zero value of every settings struct
// works. A call on a closed handle fails with [ErrInvalidHandle].
//
// Memory that a posted operation names belongs to the device until that
// operation, or a later one on the same queue, completes, or the connection's
// final event arrives. Only an event orders a buffer's bytes: to spin on memory
// that a peer writes is a data race. Every other slice given to a call is copied
// or finished with before the call returns.
package dat
