// Package compat runs this version against a build of each release, in both roles.
// It builds the releases from the repository's history, so it has a build tag:
//
//	go test -tags compat ./test/compat
package compat
