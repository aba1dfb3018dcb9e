package report

import (
	"fmt"
	"html"
	"math"
	"slices"
	"strings"
)

// The chart's layout, in pixels, and the range of its axis.
const (
	chartWidth          = 960
	plotLeft, plotRight = 470, 800
	plotTop             = 72
	lineHeight          = 20
	slowest, fastest    = 0.25, 32
)

var colours = map[Verdict]string{
	NoTarget: "#57606a", Met: "#0b6bcb", ProbablyMet: "#0b6bcb", ProbablyMissed: "#c2410c", Missed: "#c2410c",
}

// position places a speed on the logarithmic axis.
func position(speed float64) float64 {
	share := math.Log(speed/slowest) / math.Log(fastest/slowest)
	return plotLeft + min(max(share, 0), 1)*(plotRight-plotLeft)
}

// Chart draws the ratios among results as SVG. Ratios of times are inverted, so
// that further right is always faster.
func Chart(results []Result) string {
	var body strings.Builder
	y := plotTop
	ratios := slices.DeleteFunc(slices.Clone(results), func(r Result) bool { return r.Comparison != Ratio })
	for _, rows := range sections(ratios) {
		y += lineHeight
		fmt.Fprintf(&body, `<text x="12" y="%d" font-weight="bold">%s</text>`+"\n", y, html.EscapeString(rows[0].Section))
		for _, r := range rows {
			y += lineHeight
			r.draw(&body, y)
		}
		y += lineHeight / 2
	}

	var svg strings.Builder
	fmt.Fprintf(&svg, `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 %d %d" font-family="sans-serif" font-size="12" fill="#1f2328">
<rect width="100%%" height="100%%" fill="white"/>
<text x="12" y="24" font-size="15" font-weight="bold">udapl's speed as a multiple of each peer's</text>
<text x="12" y="44">Further right is faster. A dot is the median, its line the 95%% interval, and a black bar the target.</text>
`, chartWidth, y+lineHeight)
	for speed := slowest; speed <= fastest; speed *= 2 {
		colour := "#e1e4e8"
		if speed == 1 {
			colour = "#8c959f"
		}
		fmt.Fprintf(&svg, `<path d="M%.1f %dV%d" stroke="%s"/><text x="%.1[1]f" y="%[5]d" text-anchor="middle">%v×</text>`+"\n",
			position(speed), plotTop+6, y, colour, plotTop, speed)
	}
	return svg.String() + body.String() + "</svg>\n"
}

func (r Result) draw(svg *strings.Builder, baseline int) {
	speed := func(ratio float64) float64 {
		if r.LowerIsBetter {
			return 1 / ratio
		}
		return ratio
	}
	e, verdict, y := r.Estimate(), r.Verdict(), baseline-4
	fmt.Fprintf(svg, `<text x="24" y="%d">%s <tspan fill="#57606a">/ %s</tspan></text>`,
		baseline, html.EscapeString(r.Title), html.EscapeString(r.Peer))
	if verdict != NoTarget {
		fmt.Fprintf(svg, `<path d="M%.1f %dv14" stroke="black" stroke-width="2"/>`, position(speed(r.Target.Bound)), y-7)
	}
	fmt.Fprintf(svg, `<g fill="%s"><path d="M%.1f %dH%.1f" stroke="%[1]s" stroke-width="2"/>`,
		colours[verdict], position(speed(e.Low)), y, position(speed(e.High)))
	fmt.Fprintf(svg, `<circle cx="%.1f" cy="%d" r="4"/><text x="%d" y="%d">%.2f %s</text></g>`+"\n",
		position(speed(e.Median)), y, plotRight+6, baseline, speed(e.Median), verdict)
}
