package dtest

import "fmt"

// Scripts written for C's dtest, such as its dtest_suite.sh, count the lines that
// hold these words and cut their figures out of them. Each may appear only once.
const (
	cWaiting  = "Server is waiting for client connection"
	cComplete = "DAPL Test Complete."
	// cValidate in the usage tells a script that -D exists.
	cValidate = "validate data"
)

// cFigures returns a test's figures in the words of C's dtest, or "" if that prints none.
func (l *link) cFigures(r result) string {
	if r.Seconds == 0 || l.has(flagAllSizes) {
		return ""
	}
	total := r.Seconds * 1e6
	switch r.Name {
	case testWrite:
		own, peer := l.shares()
		if own == 0 {
			return ""
		}
		directions := "bi-direction"
		if peer == 0 {
			directions = "uni-direction"
		}
		writes := own + peer
		return fmt.Sprintf("RDMA write (%s): Total=%.2f usec, %d x %d, %.2f MB/sec",
			directions, total, writes, r.Size, float64(writes)*float64(r.Size)/total)
	case testPing, testWritePing:
		kind := "Message"
		if r.Name == testWritePing {
			kind = "RDMA write"
		}
		latency := total / float64(r.Count) / 2
		return fmt.Sprintf("%s PingPong: (%d x %d) Total %.2f us: latency %.2f us, BW %.2f MB/s",
			kind, r.Count, r.Size, total, latency, r.BytesPerSecond/1e6)
	}
	return ""
}
