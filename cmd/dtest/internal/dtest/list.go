package dtest

import (
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"text/tabwriter"

	"github.com/udapl/udapl/cmd/internal/cli"
	"github.com/udapl/udapl/internal/registry"
)

type listedAdapter struct {
	Name    string     `json:"name"`
	Usable  bool       `json:"usable"`
	Reason  string     `json:"reason"`
	Device  string     `json:"device,omitempty"`
	Address netip.Addr `json:"address,omitzero"`
}

// list prints the adapters. It fails only if dat.conf cannot be read at all.
func list(console *cli.Console, asJSON bool) error {
	listing, unreadable := registry.List()
	for _, line := range listing.Malformed {
		console.Errorf("%s", cli.Safe(line.Error()))
	}
	var adapters []listedAdapter
	for _, entry := range listing.Adapters {
		adapter := listedAdapter{Name: entry.Name, Usable: entry.Err == nil, Device: entry.Device, Address: entry.Addr}
		if entry.Err != nil {
			adapter.Reason = entry.Err.Error()
		}
		adapters = append(adapters, adapter)
	}
	if asJSON {
		return errors.Join(unreadable, console.JSON(adapters))
	}

	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "NAME\tUSABLE\tDETAIL")
	for _, adapter := range listing.Adapters {
		usable, detail := "yes", fmt.Sprintf("%s at %v", adapter.Device, adapter.Addr)
		switch {
		case adapter.Err != nil:
			usable, detail = "no", adapter.Err.Error()
		case adapter.Embedded():
			detail = registry.Summary(adapter.Device) + ", on " + cli.DescribeAddr(adapter.Addr)
		}
		fmt.Fprintf(table, "%s\t%s\t%s\n", cli.Safe(adapter.Name), usable, cli.Safe(detail))
	}
	table.Flush()
	console.Printf("%s", text.String())
	if listing.NoDevices != nil {
		console.Printf("\nOnly the embedded devices can work here: %v", listing.NoDevices)
	}
	return unreadable
}
