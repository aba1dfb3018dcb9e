//go:build udapl_portable

package testenv

// needingEpoll is empty, since those adapters refuse to open in this build.
var needingEpoll []Adapter
