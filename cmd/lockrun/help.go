package main

import (
	"strings"

	"github.com/spf13/pflag"
)

// optionsHelp lists the flags, without the value that pflag shows after each switch.
func optionsHelp(flags *pflag.FlagSet) string {
	const value = "[=true|false]"
	return strings.ReplaceAll(flags.FlagUsages(), value, strings.Repeat(" ", len(value)))
}
