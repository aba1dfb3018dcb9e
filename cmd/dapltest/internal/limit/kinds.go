package limit

import (
	"fmt"
	"time"

	"github.com/udapl/udapl/cmd/dapltest/internal/link"
	"github.com/udapl/udapl/cmd/internal/cli"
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
	{"limit_pz", "PZs created", spread(func(t *trial, s adapterSet) error { return t.keep(s.NewPZ()) })},
	{"limit_cno", "CNOs created", spread(func(t *trial, s adapterSet) error { return t.keep(evd.NewCNO(s.IA, evd.CNOConfig{})) })},
	{"limit_evd", "EVDs created", spread(func(t *trial, s adapterSet) error { return t.keep(evd.New(s.IA, evd.Config{})) })},
	{"limit_ep", "EPs created", spread(func(t *trial, s adapterSet) error {
		_, err := t.newEndpoint(s, 1)
		return err
	})},
	{"limit_rsp", "RSPs created", spread(func(t *trial, s adapterSet) error {
		endpoint, err := t.newEndpoint(s, 1)
		if err != nil {
			return err
		}
		return t.keep(s.Listen(dat.AnyQualifier, s.events, ia.ListenOptions{Reserved: endpoint}))
	})},
	{"limit_psp", "PSPs created", spread(func(t *trial, s adapterSet) error {
		return t.keep(s.Listen(dat.AnyQualifier, s.events, ia.ListenOptions{}))
	})},
	{"limit_lmr", "LMRs created", spread(func(t *trial, s adapterSet) error {
		return t.keep(s.zone.Register(make([]byte, bufferSize), dat.AllPrivileges))
	})},
	{"limit_rpost", "recv buffers posted per EP", (*trial).postReceives},
	{"limit_size_lmr", "bytes in the largest LMR", (*trial).growRegion},
}

// adapterSet is an adapter, and what other objects need in order to be made on it.
type adapterSet struct {
	*link.Adapter
	zone   *ia.PZ
	events *evd.EVD
}

func (t *trial) openAdapterSet() (s adapterSet, err error) {
	s.Adapter, err = t.opener.Open()
	if err := t.keep(s.Adapter, err); err != nil {
		return s, err
	}
	s.zone, err = s.NewPZ()
	if err := t.keep(s.zone, err); err != nil {
		return s, err
	}
	s.events, err = evd.New(s.IA, evd.Config{Length: evd.MaxLength})
	return s, t.keep(s.events, err)
}

func (t *trial) openAdapterSets() ([]adapterSet, error) {
	var sets []adapterSet
	for len(sets) < t.Width {
		s, err := t.openAdapterSet()
		if err == nil && time.Now().After(t.deadline) {
			err = dat.ErrTimeoutExpired
		}
		if err != nil {
			return nil, fmt.Errorf("opening adapter %d of -w %d: %w", len(sets)+1, t.Width, err)
		}
		sets = append(sets, s)
	}
	return sets, nil
}

// spread returns a test that calls add on each adapterSet in turn.
func spread(add func(*trial, adapterSet) error) func(*trial) error {
	return func(t *trial) error {
		sets, err := t.openAdapterSets()
		if err != nil {
			return err
		}
		return t.repeat(func() error { return add(t, sets[t.Count%len(sets)]) })
	}
}

func (t *trial) newEndpoint(s adapterSet, receives int) (*ep.EP, error) {
	endpoint, err := ep.New(s.zone, ep.Config{EVD: s.events, MaxRecvs: receives, MaxRequests: 1, MaxRecvSegments: 1})
	return endpoint, t.keep(endpoint, err)
}

// postReceives fills the deepest receive queue, on an endpoint at each adapterSet.
func (t *trial) postReceives() error {
	const bytesPerReceive = 256 // a generous guess, since a queue is allocated whole
	sets, err := t.openAdapterSets()
	if err != nil {
		return err
	}
	affordable := max(1, t.Memory/t.Width/bytesPerReceive)
	var posts []func() error
	for _, s := range sets {
		endpoint, err := t.newEndpoint(s, min(t.Maximum, affordable, s.Attr.MaxRecvs))
		if err != nil {
			return err
		}
		region, err := s.zone.Register(make([]byte, bufferSize), dat.LocalWrite)
		if err := t.keep(region, err); err != nil {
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
	s, err := t.openAdapterSet()
	if err != nil {
		return err
	}
	memory, err := cli.Allocate(t.Memory)
	if err != nil {
		return err
	}
	for size := bufferSize; t.Stop == ""; size += min(size, len(memory)-size) {
		region, err := s.zone.Register(memory[:size], dat.AllPrivileges)
		if err != nil {
			return t.refused(err)
		}
		if err := region.Close(); err != nil {
			return err
		}
		t.Count = size
		switch {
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
