//go:build udapl_portable

package testenv

// needingEpoll is empty, since those adapters refuse to open in this build, or are plain soft.
var needingEpoll []Adapter
