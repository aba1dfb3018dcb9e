package registry

// Adapter is a name that [Resolve] knows.
type Adapter struct {
	// Target's Device and Addr are set as far as they were found.
	Target
	// Err says why the adapter is unusable.
	Err error
}

// Listing is everything that has a name.
type Listing struct {
	// Adapters holds the names of dat.conf in their order, then those of each kind of device.
	Adapters  []Adapter
	Malformed []Problem
	// NoDevices says why there is no RDMA device at all.
	NoDevices error
}

// List lists the adapters. Its error says why dat.conf could not be read, and the
// rest of the listing is valid even then.
func List() (Listing, error) { return thisHost.search().list() }

func (s *search) list() (Listing, error) {
	c := s.conf()
	listing := Listing{Malformed: c.problems}
	_, listing.NoDevices = s.ports()
	for _, e := range c.entries {
		target, err := s.entryTarget(e)
		listing.Adapters = append(listing.Adapters, Adapter{Target: target, Err: err})
	}
	for _, k := range kinds {
		listing.Adapters = append(listing.Adapters, k.list(s)...)
	}
	return listing, c.err
}
