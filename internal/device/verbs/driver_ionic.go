//go:build linux && cgo

package verbs

// ionic drives AMD Pensando, on RoCE. Reading its library showed no habit to allow for.
// It has no shared receive queues, and resizes no CQ.
var ionic = driver{name: "ionic"}
