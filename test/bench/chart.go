package main

import (
	"fmt"
	"html"
	"slices"
	"strings"
)

// A bar is lockrun's median and a peer's, in milliseconds.
type bar struct {
	Peer       string
	Own, Other float64
}

// drawChart returns an SVG picture with a pair of bars, all on one scale, for each row that has them.
func drawChart(rows []row) string {
	const width, margin, longestBar, lineHeight, pairHeight = 680, 16, 500, 18, 68
	rows = slices.DeleteFunc(slices.Clone(rows), func(r row) bool { return r.Bar == nil })
	longest := 0.0
	for _, r := range rows {
		longest = max(longest, r.Bar.Own, r.Bar.Other)
	}
	var svg strings.Builder
	fmt.Fprintf(&svg, `<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" font-family="sans-serif" font-size="13" fill="#1f2328">
<rect width="100%%" height="100%%" fill="#fff"/>
<text x="%d" y="24" font-weight="bold">Median time from start to exit; shorter is better</text>
`, width, 44+len(rows)*pairHeight, margin)
	for i, r := range rows {
		y := 52 + i*pairHeight
		fmt.Fprintf(&svg, "<text x=\"%d\" y=\"%d\">%s</text>\n", margin, y, html.EscapeString(strings.ReplaceAll(r.Work, "`", "")))
		draw := func(name, color string, value float64) {
			length := int(value / longest * longestBar)
			y += lineHeight
			fmt.Fprintf(&svg, "<rect x=\"%d\" y=\"%d\" width=\"%d\" height=\"15\" fill=\"%s\"/>", margin, y-12, length, color)
			fmt.Fprintf(&svg, "<text x=\"%d\" y=\"%d\">%s %s</text>\n", margin+length+6, y, html.EscapeString(name), milliseconds(value))
		}
		draw("lockrun", "#0969da", r.Bar.Own)
		draw(r.Bar.Peer, "#afb8c1", r.Bar.Other)
	}
	return svg.String() + "</svg>\n"
}
