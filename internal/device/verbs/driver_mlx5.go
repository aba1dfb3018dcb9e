//go:build linux && cgo

package verbs

import "github.com/udapl/udapl/internal/device"

// mlx5 drives NVIDIA ConnectX-4 and later, on InfiniBand and RoCE.
var mlx5 = driver{
	name:         "mlx5",
	caps:         device.CapRelaxedOrdering,
	maxSendDepth: mlx5SendDepth,
}

// mlx5SendDepth follows mlx5_calc_sq_size in providers/mlx5/verbs.c. A send queue is
// made of blocks, and each request gets room for a window's bind as well as its SGEs.
// Older kernels report the number of blocks as the number of requests.
func mlx5SendDepth(sges int) int {
	const blocks, blockSize, bindSize, sgeSize = 1 << 15, 64, 192, 16
	blocksEach := (bindSize + sges*sgeSize + blockSize - 1) / blockSize
	return blocks / blocksEach
}
