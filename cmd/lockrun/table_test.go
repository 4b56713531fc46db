package main

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/lockrun/lockrun/internal/cli"
)

func wantHandlers[Handler any](t *testing.T, group *cli.Command, handlers map[string]Handler) {
	for _, verb := range group.Verbs {
		if _, found := handlers[verb.Word()]; !found && !verb.Unsupported && verb.Name != "help" {
			t.Errorf("lockrun %s has no handler", verb.Name)
		}
		delete(handlers, verb.Word())
	}
	for word := range handlers {
		t.Errorf("lockrun %s %s is not in the table", group.Name, word)
	}
}

func TestEveryVerbHasAHandler(t *testing.T) {
	wantHandlers(t, &cli.Box, boxHandlers())
	wantHandlers(t, &cli.Image, imageHandlers())
	wantHandlers(t, &cli.Changes, changesHandlers())
	wantHandlers(t, &cli.Preset, presetHandlers())
	wantHandlers(t, &cli.Home, homeHandlers())
	wantHandlers(t, &cli.Runtime, runtimeHandlers())
}

// The compiler cannot check the names by which handlers read options, so this looks for them in the source.
func TestHandlersReadExactlyTheOptionsOfTheTable(t *testing.T) {
	reading := regexp.MustCompile(`(?:\.(?:Bool|Has|Value|Values|ValueOr)\(|(?:Convert|optional)\([\w.]+, )"([^"]+)"`)
	for pattern, group := range map[string]*cli.Command{
		"box*.go": &cli.Box, "image.go": &cli.Image, "changes.go": &cli.Changes, "check.go": &cli.Check, "runtime*.go": &cli.Runtime,
		"preset.go": &cli.Preset, "home.go": &cli.Home,
	} {
		var read []string
		files, _ := filepath.Glob(pattern)
		for _, file := range files {
			source, err := os.ReadFile(file)
			if err != nil {
				t.Fatal(err)
			}
			for _, match := range reading.FindAllStringSubmatch(string(source), -1) {
				read = append(read, match[1])
			}
		}
		commands := append([]cli.Command{*group}, group.Verbs...)
		for _, name := range read {
			if !slices.ContainsFunc(commands, func(c cli.Command) bool { return c.HasOption(name) }) {
				t.Errorf("%s reads --%s, which is not in the table", pattern, name)
			}
		}
		for _, command := range commands {
			for _, option := range command.ShownOptions() {
				_, name, _ := option.Split()
				readByPolicy := strings.HasPrefix(command.Name, "box ") && cli.Run.HasOption(name) || command.Name == "box update"
				if !readByPolicy && !slices.Contains(read, name) {
					t.Errorf("nothing reads lockrun %s --%s", command.Name, name)
				}
			}
		}
	}
}
