//go:build linux && cgo

package verbs

import (
	"fmt"
	"os"
	"regexp"
	"strings"
)

// unreadLooks is how often the same bytes must be seen waiting. A connection that is
// being read has some for a moment.
const unreadLooks = 32

// IsReading implements [device.InputWatcher]. siw's sockets are the kernel's own, so
// only the table of TCP connections tells.
func (i *id) IsReading() bool {
	local, remote := i.LocalAddr(), i.RemoteAddr()
	path := "/proc/net/tcp"
	if !local.Addr().Unmap().Is4() {
		path += "6"
	}
	return isReading(path, local.Port(), remote.Port())
}

// isReading reports whether the bytes that wait between the ports are none, or change.
func isReading(path string, local, remote uint16) bool {
	entry := regexp.MustCompile(fmt.Sprintf(`:%04X [0-9A-F]+:%04X 01 [0-9A-F]{8}:([0-9A-F]{8}) `, local, remote))
	var last string
	for look := range unreadLooks {
		table, _ := os.ReadFile(path) // Without it, nothing is known.
		var waiting string
		for _, found := range entry.FindAllSubmatch(table, -1) {
			waiting += string(found[1])
		}
		switch {
		case waiting == "" && last == "" && look > 0: // One listing can miss it, but not two.
			return false
		case waiting == "":
		case strings.Trim(waiting, "0") == "", last != "" && waiting != last:
			return true
		default:
			last = waiting
		}
	}
	return false
}
