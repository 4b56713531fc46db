package cli

import (
	"fmt"
	"strings"
	"text/tabwriter"
)

// Synopsis returns the command's usage on one line.
func (c *Command) Synopsis() string {
	options := "[OPTIONS]"
	if len(c.Options)+len(c.Shared) == 0 {
		options = ""
	}
	return strings.Join(strings.Fields("lockrun "+c.Name+" "+options+" "+c.Operands), " ")
}

// Sentence returns the summary with a capital letter and a full stop.
func (c *Command) Sentence() string { return strings.ToUpper(c.Summary[:1]) + c.Summary[1:] + "." }

// Help returns the text for --help.
func (c *Command) Help() string {
	var parts []string
	switch options := c.ShownOptions(); {
	case c == &Run:
		parts = []string{c.intro, twoColumns(options[:commonOptions]) + "\n" + usageList(options[commonOptions:]), c.notes}
	case c == &Runtime:
		parts = []string{c.intro, "COMMANDS:\n" + c.verbList(), "GLOBAL OPTIONS:\n" + optionList(options)}
	case c.Verbs != nil:
		parts = []string{c.intro, c.verbList(), c.notes}
	default:
		parts = []string{"usage: " + c.Synopsis() + "\n" + c.Sentence(), optionList(options), c.notes}
	}
	return strings.TrimSpace(strings.Join(parts, "\n\n")) + "\n"
}

// OptionsHelp returns the text for `lockrun options`, which describes those that the one-screen help only names.
func OptionsHelp() string {
	return "usage: " + Run.Synopsis() + "\n\n" + optionList(Run.ShownOptions()) + "\n"
}

// verbList gives each verb a line or, if they have topics, each topic.
func (c *Command) verbList() string {
	var rows []string
	for _, verb := range c.Verbs {
		switch {
		case c.Verbs[0].topic == "":
			rows = append(rows, verb.Word()+" "+verb.Operands+"\t"+verb.Summary)
		case verb.topic != "":
			rows = append(rows, verb.topic+"\t"+verb.Word())
		default:
			rows[len(rows)-1] += "  " + verb.Word()
		}
	}
	return align(rows)
}

func optionList(options []Option) string {
	var rows []string
	for _, option := range options {
		rows = append(rows, option.indented()+"\t"+option.Help)
	}
	return align(rows)
}

// indented returns the usage, placed so that the long names of a list are beneath each other.
func (o Option) indented() string {
	if strings.HasPrefix(o.Usage, "--") {
		return "    " + o.Usage
	}
	return o.Usage
}

// align indents the rows, and lines up what follows their tabs.
func align(rows []string) string {
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		fmt.Fprintln(table, "  "+row)
	}
	_ = table.Flush() // A strings.Builder cannot fail.
	return strings.TrimSuffix(text.String(), "\n")
}

const screenWidth = 80

// usageList returns the options without their help, on as few lines as they fit.
func usageList(options []Option) string {
	lines := []string{""}
	for _, option := range options {
		_, name, value := option.Split()
		value, _, _ = strings.Cut(value, "[")
		usage := strings.TrimSuffix("  --"+name+" "+value, " ")
		if len(lines[len(lines)-1])+len(usage) > screenWidth {
			lines = append(lines, "")
		}
		lines[len(lines)-1] += usage
	}
	return strings.Join(lines, "\n")
}

// twoColumns lists the options so that the single run's help fits a terminal of 24 lines and 80 columns.
func twoColumns(options []Option) string {
	const leftWidth = 44
	height := (len(options) + 1) / 2
	lines := make([]string, height)
	for i, option := range options[:height] {
		lines[i] = "  " + option.cell(23, leftWidth-1)
	}
	for i, option := range options[height:] {
		cell := option.cell(21, screenWidth-leftWidth)
		text := strings.TrimLeft(cell, " ")
		column := min(leftWidth+len(cell)-len(text), screenWidth-len(text)) // A long one moves left.
		lines[i] = fmt.Sprintf("%-*s%s", column, lines[i], text)
	}
	return strings.Join(lines, "\n")
}

// cell returns the usage, followed by the start of the help if that fits the width.
func (o Option) cell(usageWidth, width int) string {
	brief, _, _ := strings.Cut(o.Help, ";")
	if cell := fmt.Sprintf("%-*s  %s", usageWidth, o.indented(), brief); len(cell) <= width {
		return cell
	}
	return o.indented()
}
