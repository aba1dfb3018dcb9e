package testenv

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestWithoutQuitRaceKeepsOtherComplaints(t *testing.T) {
	const (
		command = "Test Error: Client_Cmd_Send-reaping DTO problem, status = FAILURE\n"
		answer  = "Test Error: Server_Info_Send-reaping DTO problem, status = FAILURE\n"
		status  = "DTO completion ERR: status 2, op OP_SEND, vendor_err 0x0\n"
		other   = "Test Error: Client_Info_Send-reaping DTO problem, status = FAILURE\n"
		// The send succeeded, but its event has a wrong length, cookie or endpoint.
		wrongEvent = "Test Error: Client_Cmd_Send-reaping DTO problem, status = OK\n"
	)
	assert.Equal(t, wrongEvent, WithoutQuitRace(wrongEvent))
	assert.Equal(t, other, WithoutQuitRace(command+other))
	assert.Empty(t, WithoutQuitRace(status+answer))
	assert.Equal(t, status+other, WithoutQuitRace(status+other))
}
