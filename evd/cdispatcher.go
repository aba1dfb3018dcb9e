package evd

import "github.com/udapl/udapl/internal/spi"

var _ spi.CDispatcher = (*dispatcher)(nil)

func (d *dispatcher) Queued() int {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.events.Len()
}

func (d *dispatcher) SetSolicitedOnly() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.solicitedOnly = true
}

func (d *dispatcher) Announce() {
	d.mu.Lock()
	defer d.mu.Unlock()
	newest := d.events.Added()
	taken := newest - uint64(d.events.Len())
	d.announced = min(max(d.announced, taken)+1, newest)
	(*EVD)(d).settle()
}
