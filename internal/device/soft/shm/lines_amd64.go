package shm

const canBypassCache = true

// storeLines copies to whole cache lines, at least one, with non-temporal stores. They are
// visible before any store that follows.
//
//go:noescape
func storeLines(dst, src []byte)
