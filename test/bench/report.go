package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"text/tabwriter"
)

// A row is a line of the report.
type row struct {
	Work, Lockrun, Against, Ratio, Target string
	// Bar is set for a row of the chart.
	Bar *bar
}

// A figure is one program's result. Less is better.
type figure struct {
	name, text string
	value      float64
	// target is the most that lockrun's value may be, as a multiple of this one; or 0.
	target float64
}

func milliseconds(value float64) string {
	if value >= 100 {
		return fmt.Sprintf("%.0f ms", value)
	}
	return fmt.Sprintf("%.1f ms", value)
}

// timeFigure gives the 99th percentile too, where there are enough samples to have one.
func timeFigure(name string, samples timings) figure {
	f := figure{name: name, value: samples.median(), text: milliseconds(samples.median())}
	if len(samples) >= 100 {
		f.text += ", p99 " + milliseconds(samples.percentile(99))
	}
	return f
}

// ratios returns a row for the first figure against each of the others.
func ratios(w workload, figures ...figure) (rows []row) {
	own := figures[0]
	for _, other := range figures[1:] {
		ratio := own.value / other.value
		r := row{Against: other.name + ": " + other.text, Ratio: fmt.Sprintf("%.2f", ratio)}
		if other.target > 0 {
			r.Target = verdict(fmt.Sprint(other.target), ratio <= other.target)
		}
		rows = append(rows, r)
	}
	if len(rows) == 0 {
		rows = []row{{}}
	} else if w.headline {
		rows[0].Bar = &bar{Peer: figures[1].name, Own: own.value, Other: figures[1].value}
	}
	rows[0].Work, rows[0].Lockrun = w.title, own.text
	return rows
}

func verdict(limit string, met bool) string {
	if met {
		return "≤ " + limit + ", met"
	}
	return "≤ " + limit + ", **missed**"
}

func printRows(rows []row) {
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 3, ' ', 0)
	for _, r := range rows {
		fmt.Fprintf(table, "  %s\t%s\t%s\t%s\n", r.Lockrun, r.Against, r.Ratio, strings.ReplaceAll(r.Target, "*", ""))
	}
	_ = table.Flush()
}

const (
	pageStart = "<!-- From here to the next comment, make bench writes this page. -->\n"
	pageEnd   = "<!-- End of what make bench writes. -->\n"
)

// writePage replaces the marked part of a Markdown file, and draws the chart that it shows.
func writePage(path, setting string, rows []row) error {
	old, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	head, rest, hasStart := strings.Cut(string(old), pageStart)
	_, tail, hasEnd := strings.Cut(rest, pageEnd)
	if !hasStart || !hasEnd {
		return fmt.Errorf("%s lacks the lines\n%s%s", path, pageStart, pageEnd)
	}
	chart := strings.TrimSuffix(path, ".md") + ".svg"
	var text strings.Builder
	fmt.Fprintf(&text, "\n![Median times of lockrun and its nearest peer](%s)\n\n%s\n\n", filepath.Base(chart), setting)
	text.WriteString("| Work | lockrun | Against | Ratio | Target |\n|---|---|---|---|---|\n")
	for _, r := range rows {
		fmt.Fprintf(&text, "| %s | %s | %s | %s | %s |\n", r.Work, r.Lockrun, r.Against, r.Ratio, r.Target)
	}
	return errors.Join(
		os.WriteFile(chart, []byte(drawChart(rows)), 0o644),
		os.WriteFile(path, []byte(head+pageStart+text.String()+"\n"+pageEnd+tail), 0o644))
}
