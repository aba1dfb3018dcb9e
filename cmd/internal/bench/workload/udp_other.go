//go:build !linux

package workload

import (
	"context"
	"errors"
)

func (Spec) serveUDP(context.Context, func(uint16)) (Sample, error) {
	return nil, errors.ErrUnsupported
}
func (Spec) driveUDP(context.Context, uint16) (Sample, error) { return nil, errors.ErrUnsupported }
func loseOnePercent() error                                   { return errors.ErrUnsupported }
