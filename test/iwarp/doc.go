// Package iwarp tests what DAT programs see of the embedded iWARP device in particular.
package iwarp
