package workq

import (
	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/internal/device"
)

func datStatus(status device.Status) dat.Status {
	switch status {
	case device.StatusSuccess:
		return dat.StatusSuccess
	case device.StatusFlushed:
		return dat.StatusFlushed
	case device.StatusLocalLength:
		return dat.StatusLocalLength
	case device.StatusLocalProtection, device.StatusLocalAccess:
		return dat.StatusLocalProtection
	case device.StatusWindowBind:
		return dat.StatusRMRFailed
	case device.StatusBadResponse:
		return dat.StatusBadResponse
	case device.StatusRemoteAccess:
		return dat.StatusRemoteAccess
	case device.StatusRemoteInvalid, device.StatusRemoteOperation, device.StatusRemoteAbort:
		return dat.StatusRemoteResponder
	case device.StatusRetryExceeded, device.StatusResponseTimeout:
		return dat.StatusTransport
	case device.StatusRNRRetryExceeded:
		return dat.StatusReceiverNotReady
	default:
		return dat.StatusLocalEP
	}
}
