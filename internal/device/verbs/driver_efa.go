//go:build linux && cgo

package verbs

// efa drives Amazon's Elastic Fabric Adapter, which has datagram queue pairs only, and
// no connection manager. It is here to be listed with that reason.
var efa = driver{name: "efa", mayLackRC: true}
