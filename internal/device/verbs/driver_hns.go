//go:build linux && cgo

package verbs

// hns drives HiSilicon's Kunpeng, on RoCE. Reading it showed no habit to allow for: it
// grants less inline data by itself, and resizes no CQ.
var hns = driver{name: "hns"}
