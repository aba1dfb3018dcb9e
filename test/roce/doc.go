// Package roce tests the embedded RoCE device against other peers: the kernel's, in the guest, and a bare connection manager.
package roce
