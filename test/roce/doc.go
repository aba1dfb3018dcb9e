// Package roce tests the embedded RoCE device against the kernel's, in the guest.
package roce
