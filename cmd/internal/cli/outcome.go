package cli

import "errors"

// Outcome is how every tool's JSON report begins.
type Outcome struct {
	Passed bool   `json:"passed"`
	Error  string `json:"error,omitempty"`
	// Event is the DAT event that caused the error, if one did.
	Event string `json:"event,omitempty"`
}

// OutcomeOf returns the outcome of a run that ended with err.
func OutcomeOf(err error) Outcome {
	if err == nil {
		return Outcome{Passed: true}
	}
	outcome := Outcome{Error: err.Error()}
	if failure, ok := errors.AsType[*EventError](err); ok {
		outcome.Event = failure.Event.Number.String()
	}
	return outcome
}
