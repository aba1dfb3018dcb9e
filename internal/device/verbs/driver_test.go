//go:build linux && cgo

package verbs

import (
	"os"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/udapl/udapl/internal/device"
)

func TestDriverIsKnownByItsLibrary(t *testing.T) {
	for path, want := range map[string]*driver{
		"/usr/lib/libibverbs/libmlx5-rdmav34.so": &mlx5,
		"/opt/a-b.c/libmlx5.so.1":                &mlx5,
		"libbnxt_re-rdmav59.so":                  &bnxtRE,
		"libhfi1verbs-rdmav34.so":                &hfi1,
		"libi40iw-rdmav22.so":                    &irdma,
	} {
		assert.Same(t, want, driverInFile(path), path)
	}
	assert.Equal(t, &driver{name: "ocrdma", mayLackRC: true}, driverInFile("libocrdma-rdmav34.so"))
}

func TestEachDriverHasAFileAndARowInTheManual(t *testing.T) {
	manual := string(must(os.ReadFile("../../../docs/drivers.md")))
	for _, d := range drivers {
		assert.FileExists(t, "driver_"+d.name+".go")
		assert.Contains(t, manual, "\n| `"+d.name+"` |")
		for _, habit := range d.habits() {
			assert.Contains(t, manual, "`"+habit+"`")
		}
	}
}

func TestUnequalReadDepthsComeOutRight(t *testing.T) {
	// This side serves 2 and issues 4. Each pair is what librdmacm passes up for that.
	asked := device.ConnParam{ReadsIn: 2, ReadsOut: 4}
	for d, reported := range map[*driver][2]uint8{&siw: {4, 2}, &irdma: {4, 2}, &qedr: {4, 2}, &cxgb4: {2, 4}, &erdma: {}, &mlx5: {}} {
		event := device.Event{ReadsIn: reported[0], ReadsOut: reported[1]}
		agreeDepths(&event, d, asked)
		assert.Equal(t, device.Event{ReadsIn: 2, ReadsOut: 4}, event, d.name)
	}
	var none device.Event
	agreeDepths(&none, &siw, asked)
	assert.Zero(t, none, "the peer granted none")
}

func TestResetIsAFaultWhereTheDriverReportsIt(t *testing.T) {
	for _, c := range []struct {
		driver *driver
		status error
		want   []device.EventKind
	}{
		{&cxgb4, syscall.ECONNRESET, []device.EventKind{device.QPError, device.Disconnected, 0}},
		{&cxgb4, nil, []device.EventKind{device.Disconnected, 0}},
		{&irdma, syscall.ECONNRESET, []device.EventKind{device.Disconnected, 0}},
	} {
		a := &adapter{openPort: &openPort{Port: Port{Transport: device.IWARP}, driver: c.driver}, sources: &eventSources{wakes: -1}}
		i := &id{adapter: a, qp: &qp{adapter: a}}
		i.handle(device.Event{Kind: device.Disconnected, Err: c.status})
		for _, want := range c.want {
			assert.Equal(t, want, must(a.dequeue()).Kind, "%s: %v", c.driver.name, c.status)
		}
	}
}

func TestMLX5SendDepth(t *testing.T) {
	for sges, want := range map[int]int{1: 8192, 4: 8192, 5: 6553, 20: 4096, 30: 2978} {
		assert.Equal(t, want, mlx5SendDepth(sges), "%d SGEs", sges)
	}
}
