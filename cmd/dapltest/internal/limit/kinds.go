package limit

import (
	"fmt"
	"time"

	"github.com/udapl/udapl/cmd/dapltest/internal/link"
	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/ep"
	"github.com/udapl/udapl/evd"
	"github.com/udapl/udapl/ia"
)

const bufferSize = 4096

// kinds have C's names and labels, and its order.
var kinds = []struct {
	name, label string
	run         func(*trial) error
}{
	{"limit_ia", "IAs opened", func(t *trial) error {
		return t.repeat(func() error { return t.keep(t.opener.Open()) })
	}},
	{"limit_pz", "PZs created", spread(func(t *trial, s site) error { return t.keep(s.NewPZ()) })},
	{"limit_cno", "CNOs created", spread(func(t *trial, s site) error { return t.keep(evd.NewCNO(s.IA, evd.CNOConfig{})) })},
	{"limit_evd", "EVDs created", spread(func(t *trial, s site) error { return t.keep(evd.New(s.IA, evd.Config{})) })},
	{"limit_ep", "EPs created", spread(func(t *trial, s site) error {
		_, err := t.newEndpoint(s, 1)
		return err
	})},
	{"limit_rsp", "RSPs created", spread(func(t *trial, s site) error {
		endpoint, err := t.newEndpoint(s, 1)
		if err != nil {
			return err
		}
		return t.keep(s.Listen(dat.AnyQualifier, s.events, ia.ListenOptions{Reserved: endpoint}))
	})},
	{"limit_psp", "PSPs created", spread(func(t *trial, s site) error {
		return t.keep(s.Listen(dat.AnyQualifier, s.events, ia.ListenOptions{}))
	})},
	{"limit_lmr", "LMRs created", spread(func(t *trial, s site) error {
		return t.keep(s.zone.Register(make([]byte, bufferSize), dat.AllPrivileges))
	})},
	{"limit_rpost", "recv buffers posted per EP", (*trial).postReceives},
	{"limit_size_lmr", "bytes in the largest LMR", (*trial).growRegion},
}

// site is an adapter, and what other objects need in order to be made on it.
type site struct {
	*link.Adapter
	zone   *ia.PZ
	events *evd.EVD
}

func (t *trial) openSite() (s site, err error) {
	if s.Adapter, err = t.opener.Open(); t.keep(s.Adapter, err) != nil {
		return s, err
	}
	if s.zone, err = s.NewPZ(); t.keep(s.zone, err) != nil {
		return s, err
	}
	s.events, err = evd.New(s.IA, evd.Config{Length: evd.MaxLength})
	return s, t.keep(s.events, err)
}

func (t *trial) openSites() ([]site, error) {
	var sites []site
	for len(sites) < t.Width {
		s, err := t.openSite()
		if err == nil && time.Now().After(t.deadline) {
			err = dat.ErrTimeoutExpired
		}
		if err != nil {
			return nil, fmt.Errorf("opening adapter %d of -w %d: %w", len(sites)+1, t.Width, err)
		}
		sites = append(sites, s)
	}
	return sites, nil
}

// spread returns a test that calls add on each site in turn.
func spread(add func(*trial, site) error) func(*trial) error {
	return func(t *trial) error {
		sites, err := t.openSites()
		if err != nil {
			return err
		}
		return t.repeat(func() error { return add(t, sites[t.Count%len(sites)]) })
	}
}

func (t *trial) newEndpoint(s site, receives int) (*ep.EP, error) {
	endpoint, err := ep.New(s.zone, ep.Config{EVD: s.events, MaxRecvs: receives, MaxRequests: 1, MaxRecvSegments: 1})
	return endpoint, t.keep(endpoint, err)
}

// postReceives fills the deepest receive queue, on an endpoint at each site.
func (t *trial) postReceives() error {
	const bytesPerReceive = 256 // a generous guess, since a queue is allocated whole
	sites, err := t.openSites()
	if err != nil {
		return err
	}
	affordable := max(1, t.Memory/t.Width/bytesPerReceive)
	var posts []func() error
	for _, s := range sites {
		endpoint, err := t.newEndpoint(s, min(t.Maximum, affordable, s.Attr.MaxRecvs))
		if err != nil {
			return err
		}
		region, err := s.zone.Register(make([]byte, bufferSize), dat.LocalWrite)
		if t.keep(region, err) != nil {
			return err
		}
		posts = append(posts, func() error { return endpoint.PostRecv(0, region.All()) })
	}
	err = t.repeat(func() error {
		for _, post := range posts {
			if err := post(); err != nil {
				return err
			}
		}
		return nil
	})
	if t.Stop == AtLimit && t.Count >= affordable {
		t.Stop, t.Refusal = AtMemory, ""
	}
	return err
}

// growRegion registers one region at a time, each twice as large as the last.
func (t *trial) growRegion() error {
	s, err := t.openSite()
	if err != nil {
		return err
	}
	memory := make([]byte, t.Memory)
	for size := bufferSize; t.Stop == ""; size += min(size, len(memory)-size) {
		region, err := s.zone.Register(memory[:size], dat.AllPrivileges)
		if err != nil {
			return t.refused(err)
		}
		if err := region.Close(); err != nil {
			return err
		}
		switch t.Count = size; {
		case size == len(memory):
			t.Stop = AtMemory
		case time.Now().After(t.deadline):
			t.Stop = AtTimeout
		case t.ctx.Err() != nil:
			return t.ctx.Err()
		}
	}
	return nil
}
