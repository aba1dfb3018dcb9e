// Package udp carries RoCEv2 packets over a Linux UDP socket, many to a system call.
// It makes and checks their invariant CRC, which depends on how the kernel sends them.
//
// Its calls never block, so they bypass Go's scheduler and never cost a thread.
package udp
