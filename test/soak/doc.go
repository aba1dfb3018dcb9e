// Package soak has one long test, which mixes slow, starved, paused and killed
// peers with many connections at once. It checks every byte, and afterwards counts
// every descriptor, goroutine and registration.
//
//	go test ./test/soak -timeout 0 -soak 20m -adapter soft -seed 7
//
// A seed fixes what each round attempts, but not how its threads interleave. Each
// kind of traffic is a workload, in a file of its own: see workload_test.go.
package soak
