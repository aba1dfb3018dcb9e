//go:build !udapl_portable

package testenv

// Portable reports whether the build has the tag udapl_portable.
const Portable = false

// needingEpoll is the embedded adapters that have no portable path.
var needingEpoll = []Adapter{SharedMemory, EmbeddedRoCE}
