//go:build !linux

package workload

import (
	"errors"
	"fmt"
)

func readUsage() (usage, error) {
	return usage{}, fmt.Errorf("resident memory is read on Linux only: %w", errors.ErrUnsupported)
}
