package main

import (
	"fmt"
	"runtime"
	"runtime/debug"

	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/lockrun/lockrun/internal/seccomp"
)

const version = "0.1.0"

// commit is set by the Makefile.
var commit string

// printVersion writes the lines that Docker parses from any runtime.
func printVersion() {
	fmt.Printf("lockrun version %s\ncommit: %s\nspec: %s\ngo: %s\nlibseccomp: %s\n",
		version, builtFrom(), specs.Version, runtime.Version(), seccomp.LibraryVersion())
}

// builtFrom returns the Makefile's commit, or else what `go install` records: a clone's commit, or a downloaded module's version.
func builtFrom() string {
	if commit != "" {
		return commit
	}
	info, ok := debug.ReadBuildInfo()
	if !ok {
		return "unknown"
	}
	settings := map[string]string{}
	for _, setting := range info.Settings {
		settings[setting.Key] = setting.Value
	}
	switch revision := settings["vcs.revision"]; {
	case revision != "" && settings["vcs.modified"] == "true":
		return revision + "-dirty"
	case revision != "":
		return revision
	case info.Main.Sum != "":
		return info.Main.Version
	}
	return "unknown"
}
