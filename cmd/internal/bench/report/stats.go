package report

import (
	"math"
	"slices"
)

// MinRounds is the fewest rounds that give a median a 95% interval.
const MinRounds = 6

// Estimate is a median and the interval that holds the true one.
type Estimate struct {
	Median, Low, High float64
	// Confident is false if there were too few values for 95%. The interval is
	// then just their range.
	Confident bool
}

// Median estimates the median of values, of which there must be some. The
// interval is the sign test's: it assumes no distribution, so a round that was
// disturbed cannot drag it.
func Median(values []float64) Estimate {
	sorted := slices.Sorted(slices.Values(values))
	n := len(sorted)
	// The median lies below the value of rank k with the chance that n fair coins
	// show at most k heads.
	rank := -1
	for logTerm, tail := -float64(n)*math.Ln2, 0.0; ; rank++ {
		tail += math.Exp(logTerm)
		if tail > 0.025 {
			break
		}
		logTerm += math.Log(float64(n-rank-1) / float64(rank+2))
	}
	trim := max(rank, 0)
	return Estimate{(sorted[(n-1)/2] + sorted[n/2]) / 2, sorted[trim], sorted[n-1-trim], rank >= 0}
}

// Target bounds a row's figure. The zero value is no target.
type Target struct {
	Relation Relation `json:"relation"`
	Bound    float64  `json:"bound"`
}

// Relation says on which side of its bound a figure must lie.
type Relation string

// The relations.
const (
	AtMost  Relation = "≤"
	Below   Relation = "<"
	AtLeast Relation = "≥"
	Above   Relation = ">"
)

func (t Target) holds(value float64) bool {
	switch t.Relation {
	case AtMost:
		return value <= t.Bound
	case Below:
		return value < t.Bound
	case AtLeast:
		return value >= t.Bound
	default:
		return value > t.Bound
	}
}

// Verdict says how a row stands against its target.
type Verdict string

// The verdicts. A "probably" goes by the median, where the interval does not decide.
const (
	NoTarget       Verdict = ""
	Met            Verdict = "met"
	ProbablyMet    Verdict = "probably met"
	ProbablyMissed Verdict = "probably missed"
	Missed         Verdict = "missed"
)

// Judge compares an estimate with the target.
func (t Target) Judge(e Estimate) Verdict {
	decided := e.Confident && t.holds(e.Low) == t.holds(e.High)
	switch met := t.holds(e.Median); {
	case t == Target{}:
		return NoTarget
	case met && decided:
		return Met
	case met:
		return ProbablyMet
	case decided:
		return Missed
	default:
		return ProbablyMissed
	}
}
