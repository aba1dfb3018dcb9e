// Package services tests net/http, net/rpc and gRPC on datnet. It is a module of its
// own, so that the library does not depend on gRPC.
package services
