//go:build linux && cgo

package verbs

// mlx4 drives ConnectX-3 and earlier, on InfiniBand and RoCE. It has windows, and leaves
// max_mw at 0 (hw/mlx4/main.c), which every driver may do.
var mlx4 = driver{name: "mlx4"}
