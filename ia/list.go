package ia

import (
	"fmt"
	"net/netip"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/internal/registry"
)

// Listing is what [List] found.
type Listing struct {
	// Adapters holds each name of dat.conf once, in the file's order, then the
	// RDMA devices, then the embedded ones, of which "soft" is the last.
	Adapters []Entry
	// Malformed holds the lines of dat.conf that are no entry.
	Malformed []MalformedLine
	// NoDevices says why this machine has no RDMA device at all, and what to do.
	NoDevices error
}

// Entry is a name that [Open] knows.
type Entry struct {
	Name string
	// Device, such as "mlx5_0", and Addr are set as far as they were found.
	// An embedded device that uses every local address has no Addr.
	Device string
	Addr   netip.Addr
	// Err is nil if the adapter is usable, and otherwise says why not.
	Err error
}

// MalformedLine is a line of dat.conf that could not be understood.
type MalformedLine struct {
	File string
	Line int // from 1
	Err  error
}

// String returns "FILE:LINE: cause".
func (m MalformedLine) String() string { return fmt.Sprintf("%s:%d: %v", m.File, m.Line, m.Err) }

// List lists the adapters, usable or not, as dat_registry_list_providers does. It
// leaves nothing open, and asks DNS only about an entry that gives this machine's
// own host name.
//
// To have no dat.conf is no error. If there is one that cannot be read, List
// returns [dat.ErrInternal], as C does, together with the other adapters.
func List() (Listing, error) {
	found, err := registry.List()
	listing := Listing{NoDevices: found.NoDevices}
	for _, adapter := range found.Adapters {
		listing.Adapters = append(listing.Adapters, Entry{Name: adapter.Name, Device: adapter.Device, Addr: adapter.Addr, Err: adapter.Err})
	}
	for _, problem := range found.Malformed {
		listing.Malformed = append(listing.Malformed, MalformedLine{File: problem.File, Line: problem.Line, Err: problem.Err})
	}
	if err != nil {
		return listing, &dat.Error{Op: "ia.List", Code: dat.ErrInternal, Err: err}
	}
	return listing, nil
}
