//go:build !race

package udp

func orderForRaceDetector() {}
