package cli

import "golang.org/x/sys/windows"

// checkMemory commits size bytes as Go's heap would, and gives them back untouched.
func checkMemory(size int) error {
	address, err := windows.VirtualAlloc(0, uintptr(size), windows.MEM_RESERVE|windows.MEM_COMMIT, windows.PAGE_READWRITE)
	if err != nil {
		return err
	}
	return windows.VirtualFree(address, 0, windows.MEM_RELEASE)
}
