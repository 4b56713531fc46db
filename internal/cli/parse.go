package cli

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/pflag"
)

// ErrHelp means that the arguments ask for help.
var ErrHelp = pflag.ErrHelp

// Call is a parsed command line. Its methods take an option's long name.
type Call struct {
	Command *Command
	// Flags are the options that were given, in order.
	Flags    []Flag
	Operands []string
}

// Flag is one use of an option. A switch has the value "true" or "false".
type Flag struct{ Name, Value string }

// Parse reads the arguments that follow the command's name. With an error, the call has what came before it.
// The caller goes on to check the values, and to call [Call.CheckOperands].
func (c *Command) Parse(args []string) (*Call, error) {
	call := &Call{Command: c}
	own := args
	if c.optionsEnd == atDashes {
		own, _ = CutAtDashes(args)
	}
	if len(own) == 0 {
		return call, nil
	}
	flags := call.flagSet(own)
	err := flags.Parse(own)
	call.Operands = flags.Args()
	if err == nil && c.optionsEnd == atSecondOperand && flags.NArg() > 1 && flags.ArgsLenAtDash() < 0 {
		first := flags.Arg(0)
		err = flags.Parse(call.Operands[1:])
		call.Operands = append([]string{first}, flags.Args()...)
	}
	if err == nil {
		return call, nil
	}
	if c.likeDocker {
		err = ExplainFlagError(err, args)
	}
	return call, c.parseError(err)
}

// CutAtDashes returns the arguments before and after the first "--".
func CutAtDashes(args []string) (before, after []string) {
	if i := slices.Index(args, "--"); i >= 0 {
		return args[:i], args[i+1:]
	}
	return args, nil
}

// flagSet returns a parser that records each flag in the call.
func (c *Call) flagSet(args []string) *pflag.FlagSet {
	flags := pflag.NewFlagSet("lockrun", pflag.ContinueOnError)
	flags.SetOutput(io.Discard)
	flags.Usage = func() {}
	flags.SetInterspersed(c.Command.optionsEnd == mixedWithOperands || c.Command.optionsEnd == atDashes)
	for _, option := range c.Command.AllOptions() {
		short, name, value := option.Split()
		if value == "" {
			flags.BoolFuncP(name, short, "", func(text string) error {
				on, err := strconv.ParseBool(text)
				if err != nil {
					return errors.New("want true or false")
				}
				c.Flags = append(c.Flags, Flag{name, strconv.FormatBool(on)})
				return nil
			})
			continue
		}
		flags.FuncP(name, short, "", func(text string) error {
			if name == "timeout" && hasTTYFlag(args) && isWord(text) { // Docker's -t has taken the next word.
				return errors.New("want a duration, such as 30, 1.5s or 10m")
			}
			c.Flags = append(c.Flags, Flag{name, text})
			return nil
		})
	}
	return flags
}

func (c *Command) parseError(err error) error {
	switch c {
	case &Run:
		return fmt.Errorf("%w (see lockrun --help)", err)
	case &Runtime:
		return fmt.Errorf("%w (see lockrun help)", err)
	}
	return fmt.Errorf("%s: %w; %w", c.Name, err, c.usageError())
}

func (c *Command) usageError() error {
	return errors.New(strings.TrimSuffix("usage: "+c.Synopsis()+"; "+c.hint, "; "))
}

// CheckOperands returns the usage as an error if there are too few or too many operands.
func (c *Call) CheckOperands() error {
	if least, most := c.Command.operandRange(); len(c.Operands) < least || len(c.Operands) > most {
		return c.Command.usageError()
	}
	return nil
}

// Operand returns the operand at an index, or the fallback if there are fewer.
func (c *Call) Operand(index int, fallback string) string {
	if index < len(c.Operands) {
		return c.Operands[index]
	}
	return fallback
}

// Values returns every value that an option was given.
func (c *Call) Values(name string) (values []string) {
	for _, flag := range c.Flags {
		if flag.Name == name {
			values = append(values, flag.Value)
		}
	}
	return values
}

// Has reports whether an option was given.
func (c *Call) Has(name string) bool { return c.Values(name) != nil }

// ValueOr returns an option's last value, or the fallback if it was not given.
func (c *Call) ValueOr(name, fallback string) string {
	if values := c.Values(name); values != nil {
		return values[len(values)-1]
	}
	return fallback
}

// Value returns an option's last value, or "".
func (c *Call) Value(name string) string { return c.ValueOr(name, "") }

// Bool reports whether a switch is on.
func (c *Call) Bool(name string) bool { return c.Value(name) == "true" }

// Convert parses each value of an option, and stores the last. If there is none, it leaves the target as it is.
func Convert[T any](c *Call, name string, target *T, parse func(string) (T, error)) (err error) {
	for _, text := range c.Values(name) {
		if *target, err = parse(text); err != nil {
			return fmt.Errorf("--%s %q: %w", name, text, err)
		}
	}
	return nil
}
