package cli

import (
	"errors"
	"math"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
)

func TestEveryOptionIsParsedAndDocumented(t *testing.T) {
	wellFormed := regexp.MustCompile(`^(-[a-zA-Z], )?--[a-z][a-z0-9-]+( \S+)?$`)
	for _, command := range All() {
		for _, option := range command.AllOptions() {
			if !wellFormed.MatchString(option.Usage) {
				t.Errorf("%s: %q is malformed", command.Name, option.Usage)
			}
			short, name, value := option.Split()
			want, forms := "5", []string{"--" + name + " 5", "--" + name + "=5", "-" + short + " 5", "-" + short + "5"}
			if value == "" {
				want, forms = "true", []string{"--" + name, "--" + name + "=1", "-" + short}
			}
			if short == "" {
				forms = forms[:2]
			}
			for _, form := range forms {
				call, err := command.Parse(strings.Fields(form))
				if err != nil || !slices.Equal(call.Flags, []Flag{{name, want}}) || len(call.Operands) > 0 {
					t.Errorf("%s %s: got %v, %q, %v", command.Name, form, call.Flags, call.Operands, err)
				}
			}
			// An option can be hidden only if another command documents it, except for --criu.
			if option.Help != "" && !strings.Contains(fullHelp(command), option.Usage) || name != "criu" && !documented(name) {
				t.Errorf("%s: --%s is not documented", command.Name, name)
			}
		}
	}
}

func fullHelp(command *Command) string {
	if command == &Run {
		return OptionsHelp()
	}
	return command.Help()
}

func documented(name string) bool {
	return slices.ContainsFunc(All(), func(c *Command) bool { return strings.Contains(fullHelp(c), "--"+name+" ") })
}

func TestEveryVerbIsFoundAndListed(t *testing.T) {
	for _, group := range All() {
		for i, verb := range group.Verbs {
			if group.Verb(verb.Word()) != &group.Verbs[i] || !strings.Contains(group.Help(), "  "+verb.Word()) {
				t.Errorf("%s is not found, or not in the help", verb.Name)
			}
			if _, err := verb.Parse([]string{"--help"}); !errors.Is(err, ErrHelp) {
				t.Errorf("%s --help: %v", verb.Name, err)
			}
		}
	}
}

func TestWhereOptionsEnd(t *testing.T) {
	for _, test := range []struct {
		command        *Command
		args, operands string
		flags          []Flag
	}{
		{&Run, "-e A -- ls -e B", "", []Flag{{"env", "A"}}},
		{Box.Verb("exec"), "-i b -e A ls -e B", "b ls -e B", []Flag{{"interactive", "true"}, {"env", "A"}}},
		{Box.Verb("exec"), "b -- -i", "b -i", nil},
		{Box.Verb("exec"), "-- b -i", "b -i", nil},
		{Box.Verb("rm"), "a -f b", "a b", []Flag{{"force", "true"}}},
		{Runtime.Verb("exec"), "-t c -t", "c -t", []Flag{{"tty", "true"}}},
		{Runtime.Verb("kill"), "c --all=0 9", "c 9", []Flag{{"all", "false"}}},
		{&Runtime, "--debug list --debug", "list --debug", []Flag{{"debug", "true"}}},
	} {
		call, err := test.command.Parse(strings.Fields(test.args))
		if err != nil || strings.Join(call.Operands, " ") != test.operands || !reflect.DeepEqual(call.Flags, test.flags) {
			t.Errorf("%s %s: got %v, %q, %v", test.command.Name, test.args, call.Flags, call.Operands, err)
		}
	}
}

func TestTheSynopsisSetsTheNumberOfOperands(t *testing.T) {
	for operands, want := range map[string][2]int{
		"": {0, 0}, "[SET]": {0, 1}, "NAME JOB [TEXT]": {2, 3}, "NAME [[ADDRESS:]HOSTPORT:]PORT": {2, 2},
		"NAME...": {1, math.MaxInt}, "NAME -- CMD [ARG...]": {2, math.MaxInt},
	} {
		if least, most := (&Command{Operands: operands}).operandRange(); [2]int{least, most} != want {
			t.Errorf("%q: got %d to %d, want %v", operands, least, most, want)
		}
	}
}
