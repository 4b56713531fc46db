package main

import (
	"cmp"
	"fmt"
	"runtime"

	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/lockrun/lockrun/internal/seccomp"
)

const version = "0.1.0"

// commit is set by the Makefile.
var commit string

// printVersion writes the lines that Docker parses from any runtime.
func printVersion() {
	fmt.Printf("lockrun version %s\ncommit: %s\nspec: %s\ngo: %s\nlibseccomp: %s\n",
		version, cmp.Or(commit, "unknown"), specs.Version, runtime.Version(), seccomp.LibraryVersion())
}
