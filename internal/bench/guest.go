package main

import (
	"context"
	"path/filepath"
)

// runInGuest runs this program in the guest, with its results going to dir.
func runInGuest(ctx context.Context, dir, self string, args []string) error {
	cmd := attended(ctx, "test/guest/run", append([]string{self, "--results", filepath.Join("/out", resultsFile)}, args...)...)
	cmd.Env = append(cmd.Environ(), "GUEST_OUT="+dir)
	return cmd.Run()
}
