// Package cli has the table of lockrun's commands and options. The parser, --help, the manual page and
// the shell completions are all made from it.
//
// To add an option, add its row to the table. Then read it from the [Call] in cmd/lockrun or, if it is
// an option of the sandbox, bind it to a field in package policy. A test fails if either half is missing.
// The Python client in clients/python must follow, for a sandbox's options and a box's verbs.
//
// The table consists of literals, so the linker lays it out and no code runs for it at start-up.
package cli

import (
	"math"
	"slices"
	"strings"
)

// Command is one command, or a group of them such as "box".
type Command struct {
	// Name is the words after "lockrun", such as "box exec".
	Name string
	// Alias is another spelling of the last word.
	Alias string
	// Operands is the synopsis, which also sets their number: [X] is optional, and X... can be repeated.
	// The shells complete a first operand called NAME with the boxes, and one called ID with the containers.
	Operands string
	Summary  string
	// Options are the command's own, and Shared is a list that another command has too.
	Options, Shared []Option
	// Verbs are the commands of a group.
	Verbs []Command
	// Unsupported marks one of runc's commands that lockrun only refuses.
	Unsupported bool

	optionsEnd optionsEnd
	// likeDocker marks a command that users may give Docker's flags, which then get advice.
	likeDocker bool
	// hint is added to the errors in a command line.
	hint string
	// intro and notes are printed before and after the list in the help.
	intro, notes string
	// topic starts a row of verbs in the help of a group that has too many to describe.
	topic string
}

// optionsEnd says where a command's options end, apart from at a "--".
type optionsEnd int

const (
	mixedWithOperands optionsEnd = iota
	atFirstOperand
	atSecondOperand
	// atDashes is for the single run, where not even an option's value can be "--".
	atDashes
)

// Option is one flag.
type Option struct {
	// Usage is "--name", with "-n, " before it if it has a short form, and " VALUE" after it if it takes one.
	Usage string
	// Help describes it. The one-screen help has room only for the part before a semicolon.
	// An option without help is accepted, but not shown.
	Help string
}

// Split returns the parts of the option's usage, without the dashes. A switch has no value.
func (o Option) Split() (short, name, value string) {
	short, rest, _ := strings.Cut(o.Usage, "--")
	name, value, _ = strings.Cut(rest, " ")
	return strings.Trim(short, "-, "), name, value
}

// AllOptions returns the options that the command accepts.
func (c *Command) AllOptions() []Option { return slices.Concat(c.Shared, c.Options) }

// ShownOptions returns the options that are documented.
func (c *Command) ShownOptions() []Option {
	return slices.DeleteFunc(c.AllOptions(), func(o Option) bool { return o.Help == "" })
}

// HasOption reports whether the command accepts the option with this long name.
func (c *Command) HasOption(name string) bool {
	return slices.ContainsFunc(c.AllOptions(), func(o Option) bool {
		_, long, _ := o.Split()
		return long == name
	})
}

// Word returns the last word of the command's name.
func (c *Command) Word() string { return c.Name[strings.LastIndex(c.Name, " ")+1:] }

// Verb returns the group's command that a word names, or nil.
func (c *Command) Verb(word string) *Command {
	for i := range c.Verbs {
		if verb := &c.Verbs[i]; word == verb.Word() || word == verb.Alias && word != "" {
			return verb
		}
	}
	return nil
}

// operandRange returns the least and the most operands that the synopsis allows.
func (c *Command) operandRange() (least, most int) {
	for word := range strings.FieldsSeq(c.Operands) {
		if word == "--" {
			continue
		}
		if !strings.HasSuffix(word, "]") {
			least++
		}
		most++
	}
	if strings.Contains(c.Operands, "...") {
		most = math.MaxInt
	}
	return least, most
}

// All returns every command in the order of the manual, with each group before its verbs.
func All() []*Command {
	var all []*Command
	for _, command := range []*Command{&Run, &Check, &Box, &Image, &Changes, &Preset, &Home, &Serve, &Options, &Runtime} {
		all = append(all, command)
		for i := range command.Verbs {
			all = append(all, &command.Verbs[i])
		}
	}
	return all
}
