package env

import (
	"log/slog"
	"math"
	"os"
)

// Logger returns the log on standard error that DAPL_DBG_TYPE asks for. That is
// C's mask of message types, and any type beyond its errors and warnings asks for
// everything. With an error, the log is one that discards.
func Logger() (*slog.Logger, error) {
	const errorType, warningType = 0x1, 0x2
	types, err := Int("DAPL_DBG_TYPE", 0, 0, math.MaxUint32)
	level := slog.LevelDebug
	switch types {
	case 0:
		return slog.New(slog.DiscardHandler), err
	case errorType:
		level = slog.LevelError
	case warningType, errorType | warningType:
		level = slog.LevelInfo
	}
	return slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: level})), nil
}
