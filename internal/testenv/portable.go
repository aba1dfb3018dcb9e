//go:build udapl_portable

package testenv

// Portable reports whether the build has the tag udapl_portable.
const Portable = true

// needingEpoll is empty, since those adapters refuse to open in this build, or are plain soft.
var needingEpoll []Adapter
