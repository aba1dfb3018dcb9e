//go:build !windows

package soft

// systemError makes sure that err wraps the errno that Unix would give.
func systemError(err error) error { return err }
