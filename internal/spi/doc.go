// Package spi holds the interfaces through which EVDs, endpoints and the provider
// use each other, and the plain values that pass through them.
//
// Locks are taken in this order: endpoint, the provider's lock over service
// points, work queue, EVD, asynchronous EVD, SRQ or RMR, device.
package spi
