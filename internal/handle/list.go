package handle

import (
	"cmp"
	"fmt"
	"slices"
	"time"
)

var kindNames = [kinds]string{
	ServicePoint: "service point", EP: "EP", SRQ: "SRQ", RMR: "RMR", LMR: "LMR", EVD: "EVD", CNO: "CNO", PZ: "PZ",
}

// Name tells a member from the others of its tree. Each kind is numbered from 1.
type Name struct {
	Kind   Kind
	Serial uint64
}

// String returns a name such as "EVD 2".
func (n Name) String() string { return fmt.Sprintf("%s %d", kindNames[n.Kind], n.Serial) }

// Listing describes an open handle.
type Listing struct {
	Name   Name
	Handle Sealed
	Made   time.Time
	Uses   []Name
}

// List returns the open handles, each after those that it uses, and oldest first.
func (t *Tree) List() []Listing {
	var all []Listing
	t.mu.Lock()
	for _, members := range t.open {
		for m := range members {
			listing := Listing{Name: m.name, Handle: m.handle, Made: m.made}
			for _, used := range m.uses {
				if !slices.Contains(listing.Uses, used.name) {
					listing.Uses = append(listing.Uses, used.name)
				}
			}
			all = append(all, listing)
		}
	}
	t.mu.Unlock()
	slices.SortFunc(all, func(a, b Listing) int {
		return cmp.Or(cmp.Compare(b.Name.Kind, a.Name.Kind), cmp.Compare(a.Name.Serial, b.Name.Serial))
	})
	return all
}
