// Command generate fills a template on stdin from package cli's table, and prints it.
//
// It replaces the line that ends in @MANUAL@ with the commands in roff. It replaces the line that ends in
// @ROWS@ with calls of `_lockrun_row COMMAND WORD VALUE DESCRIPTION`, which bash, zsh and fish can all read.
// WORD is a verb or an option of COMMAND, or empty for its first operand.
//
// It is separate from lockrun so that it can run on the host of a cross-build.
package main

import (
	"fmt"
	"io"
	"log"
	"os"
	"slices"
	"strings"

	"github.com/lockrun/lockrun/internal/cli"
)

func main() {
	template, err := io.ReadAll(os.Stdin)
	if err != nil {
		log.Fatal(err)
	}
	commands := slices.DeleteFunc(cli.All(), func(c *cli.Command) bool { return c.Unsupported || c == &cli.Runtime })
	var out strings.Builder
	for line := range strings.Lines(string(template)) {
		switch {
		case strings.HasSuffix(line, "@MANUAL@\n"):
			for _, command := range commands {
				writeSection(&out, command)
			}
		case strings.HasSuffix(line, "@ROWS@\n"):
			for _, command := range commands {
				writeRows(&out, command)
			}
		default:
			out.WriteString(line)
		}
	}
	if _, err := fmt.Print(out.String()); err != nil {
		log.Fatal(err)
	}
}

// helpOption is not in the table, since the parser gives it to every command.
var helpOption = cli.Option{Usage: "-h, --help", Help: "print the help"}

func writeSection(out io.Writer, command *cli.Command) {
	roff := func(text string) string { return `\&` + strings.NewReplacer("-", `\-`, "'", `\(aq`).Replace(text) }
	writeOptions := func(options []cli.Option) {
		for _, option := range options {
			fmt.Fprintf(out, ".TP\n.B %s\n%s\n", roff(option.Usage), roff(option.Help))
		}
	}
	fmt.Fprintf(out, ".SS %s\n%s\n", roff(command.Synopsis()), roff(command.Sentence()))
	writeOptions(command.ShownOptions())
	if command == &cli.Run {
		writeOptions([]cli.Option{helpOption})
		fmt.Fprintln(out, ".PP\nThese global options come before an OCI command instead:")
		writeOptions(cli.Runtime.ShownOptions())
	}
}

func writeRows(out io.Writer, command *cli.Command) {
	row := func(fields ...string) {
		fmt.Fprint(out, "_lockrun_row")
		for _, field := range fields {
			fmt.Fprintf(out, " '%s'", strings.ReplaceAll(field, "'", `'\''`))
		}
		fmt.Fprintln(out)
	}
	path, options := strings.TrimSpace("lockrun "+command.Name), command.ShownOptions()
	if command == &cli.Run {
		options = slices.Concat(options, []cli.Option{helpOption}, cli.Runtime.ShownOptions())
	} else {
		row(strings.TrimSuffix(path, " "+command.Word()), command.Word(), "", command.Summary)
		if first, _, _ := strings.Cut(command.Operands, " "); first != "" {
			row(path, "", strings.TrimSuffix(first, "..."), "")
		}
	}
	for _, option := range options {
		short, name, value := option.Split()
		value = strings.Replace(value, "|N[,N]", "|none", 1) // the shells offer each choice as it is written
		if short != "" {
			row(path, "-"+short, value, option.Help)
		}
		row(path, "--"+name, value, option.Help)
	}
}
