//go:build linux && cgo

package main

// #cgo LDFLAGS: -Wl,--wrap=pthread_create -ldl -lpthread
// #include "provider.h"
import "C"

import (
	"log/slog"
	"os"
	"runtime/debug"
	"strings"
	"sync/atomic"
	"unsafe"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/internal/env"
)

// logger gets the causes that DAT's codes cannot carry. Each open sets it afresh.
var logger atomic.Pointer[slog.Logger]

func init() { logger.Store(slog.New(slog.DiscardHandler)) }

// udapl_attach_thread is a thread's first call, in which the runtime adopts it.
//
//export udapl_attach_thread
func udapl_attach_thread() {}

// catchPanic is deferred by every function that C calls.
func catchPanic(ret *C.DAT_RETURN) {
	if cause := recover(); cause != nil {
		logger.Load().Error("a call panicked", "cause", cause, "stack", string(debug.Stack()))
		*ret = failure(dat.ErrInternal, C.DAT_NO_SUBTYPE)
	}
}

// readEnvironment takes over uDAPL's variables from C. Go's copy dates from the start
// of the process, and programs set them in main.
func readEnvironment() {
	current := make(map[string]string)
	for next := C.program_environment(); next != nil && *next != nil; next = (**C.char)(unsafe.Add(unsafe.Pointer(next), unsafe.Sizeof(*next))) {
		name, value, _ := strings.Cut(C.GoString(*next), "=")
		if isSetting(name) {
			current[name] = value
		}
	}
	for _, variable := range os.Environ() {
		name, _, _ := strings.Cut(variable, "=")
		if _, set := current[name]; !set && isSetting(name) {
			_ = os.Unsetenv(name) // it never fails
		}
	}
	for name, value := range current {
		if os.Getenv(name) != value {
			_ = os.Setenv(name, value) // C has accepted it
		}
	}
	log, _ := env.Logger() // ia.Open reports a bad value
	logger.Store(log)
}

func isSetting(name string) bool {
	return strings.HasPrefix(name, "DAPL_") || strings.HasPrefix(name, "DAT_")
}
