//go:build linux && cgo

package main

// #include "provider.h"
import "C"

import (
	"errors"

	"github.com/udapl/udapl/dat"
)

// failure puts a return code together.
func failure(code dat.Return, subtype C.DAT_RETURN_SUBTYPE) C.DAT_RETURN {
	return C.DAT_CLASS_ERROR | C.DAT_RETURN(code) | subtype
}

// bare is a code without the error class. C uDAPL returns a few so, and programs
// compare those with ==.
func bare(code dat.Return) C.DAT_RETURN { return C.DAT_RETURN(code) }

func invalidHandle(subtype C.DAT_RETURN_SUBTYPE) C.DAT_RETURN {
	return failure(dat.ErrInvalidHandle, subtype)
}

func invalidParameter(subtype C.DAT_RETURN_SUBTYPE) C.DAT_RETURN {
	return failure(dat.ErrInvalidParameter, subtype)
}

// refuse logs why a call fails, where its code does not say.
func refuse(code dat.Return, subtype C.DAT_RETURN_SUBTYPE, cause string) C.DAT_RETURN {
	logger.Load().Error("a call failed", "code", code, "error", cause)
	return failure(code, subtype)
}

// subtypeRanges says which subtypes go with which code.
var subtypeRanges = map[dat.Return]struct{ first, last C.DAT_RETURN_SUBTYPE }{
	dat.ErrInsufficientResources: {C.DAT_RESOURCE_MEMORY, C.DAT_RESOURCE_SRQ},
	dat.ErrInvalidHandle:         {C.DAT_INVALID_HANDLE_IA, C.DAT_INVALID_HANDLE1},
	dat.ErrInvalidParameter:      {C.DAT_INVALID_ARG1, C.DAT_INVALID_ARG10},
	dat.ErrInvalidState:          {C.DAT_INVALID_STATE_EP_UNCONNECTED, C.DAT_INVALID_STATE_SRQ_SHUTDOWN},
	dat.ErrInvalidAddress:        {C.DAT_INVALID_ADDRESS_UNSUPPORTED, C.DAT_INVALID_ADDRESS_MALFORMED},
}

// result turns the error of a Go call into C's code, and logs it. Of the subtypes
// that the call can have, it takes the one that goes with the code.
func result(err error, subtypes ...C.DAT_RETURN_SUBTYPE) C.DAT_RETURN {
	if err == nil {
		return C.DAT_SUCCESS
	}
	// A bare code has no cause to log, and is routine: a full queue, say.
	code, routine := err.(dat.Return) //nolint:errorlint // Only a bare one is meant.
	if !routine {
		logger.Load().Error("a call failed", "error", err)
		code = codeOf(err)
	}
	fitting, known := subtypeRanges[code]
	for _, subtype := range subtypes {
		if known && subtype >= fitting.first && subtype <= fitting.last {
			return failure(code, subtype)
		}
	}
	if code == dat.ErrInsufficientResources {
		return failure(code, C.DAT_RESOURCE_MEMORY)
	}
	return failure(code, C.DAT_NO_SUBTYPE)
}

func codeOf(err error) dat.Return {
	if code, ok := errors.AsType[dat.Return](err); ok {
		return code
	}
	return dat.ErrInternal
}
