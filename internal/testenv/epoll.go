//go:build !udapl_portable

package testenv

// needingEpoll is the embedded adapters that have no portable path.
var needingEpoll = []Adapter{SharedMemory, EmbeddedRoCE}
