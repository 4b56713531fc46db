package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"text/tabwriter"

	"github.com/lockrun/lockrun/internal/cli"
	"github.com/lockrun/lockrun/internal/sys/display"
)

func printJSON(value any) error { return printJSONIndented(value, "  ") }

// printJSONIndented prints a value on one line if the indent is "".
func printJSONIndented(value any, indent string) error {
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetIndent("", indent)
	if err := encoder.Encode(value); err != nil {
		return err
	}
	_, err := os.Stdout.Write(display.PrintableJSON(text.Bytes()))
	return err
}

// printEither prints a report as JSON if the call has --json, and otherwise one line.
func printEither(call *cli.Call, report any, line string) error {
	if call.Bool("json") {
		return printJSON(report)
	}
	_, err := fmt.Println(line)
	return err
}

func newTable() *tabwriter.Writer { return tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0) }
