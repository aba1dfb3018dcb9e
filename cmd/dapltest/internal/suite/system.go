package suite

import (
	"cmp"
	"fmt"
	"os"
	"runtime"
	"runtime/debug"
	"strings"

	"github.com/udapl/udapl/cmd/internal/cli"
	"github.com/udapl/udapl/ia"
)

// System is what a suite ran on, as the reader of a bug report needs it. A field
// is empty where it does not apply, as an embedded device has no driver.
type System struct {
	Version   string `json:"version"`
	Go        string `json:"go"`
	OS        string `json:"os"`
	Kernel    string `json:"kernel"`
	Device    string `json:"device"`
	Transport string `json:"transport"`
	Vendor    string `json:"vendor"`
	Hardware  string `json:"hardware"`
	Driver    string `json:"driver"`
	Firmware  string `json:"firmware"`
	RDMACore  string `json:"rdma_core"`
	Habits    string `json:"habits"`
}

// Describe returns this program's and this machine's part, and an adapter's.
func Describe(attr ia.Attributes) System {
	kernel, _ := os.ReadFile("/proc/sys/kernel/osrelease") // which only Linux has
	return System{
		Version: version(), Go: runtime.Version(), OS: runtime.GOOS + "/" + runtime.GOARCH, Kernel: strings.TrimSpace(string(kernel)),
		Device: attr.Device, Transport: attr.Transport.String(), Vendor: attr.Vendor, Hardware: fmt.Sprintf("%#x", attr.HardwareVersion),
		Driver: attr.Driver, Firmware: attr.Firmware, RDMACore: attr.Library, Habits: attr.Habits,
	}
}

func version() string {
	build, known := debug.ReadBuildInfo()
	if !known {
		return ""
	}
	return build.Main.Version
}

type property struct {
	Name  string `xml:"name,attr"`
	Value string `xml:"value,attr"`
}

func (s System) properties() []property {
	return []property{
		{"udapl", s.Version}, {"Go", s.Go}, {"OS", s.OS}, {"Kernel", s.Kernel},
		{"Device", s.Device}, {"Transport", s.Transport}, {"Vendor", s.Vendor}, {"Hardware", s.Hardware},
		{"Driver", s.Driver}, {"Firmware", s.Firmware}, {"rdma-core", s.RDMACore}, {"Habits", s.Habits},
	}
}

// Print prints a line for each field.
func (s System) Print(console *cli.Console) {
	for _, p := range s.properties() {
		console.Printf("%-11s %s", p.Name+":", cli.Safe(cmp.Or(p.Value, "none")))
	}
}
