package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/moby/sys/userns"
	"github.com/opencontainers/cgroups/systemd"
	"github.com/spf13/pflag"

	"github.com/lockrun/lockrun/internal/oci"
	"github.com/lockrun/lockrun/internal/policy"
	"github.com/lockrun/lockrun/internal/sandbox/result"
)

// verb is one of the OCI runtime's commands.
type verb struct {
	name, operands, summary string
	// minArgs and maxArgs bound the operands. With a maxArgs of -1, flags end at the first.
	minArgs, maxArgs int
	// define adds the verb's flags, and returns what runs it.
	define func(flags *pflag.FlagSet) action
}

// action returns the exit status.
type action func(runtime oci.Runtime, args []string) (int, error)

func verbs() []verb {
	return []verb{
		{"create", "ID", "create a container, ready to start", 1, 1, defineCreate},
		{"start", "ID", "run the program of a created container", 1, 1, onContainer((*oci.Container).Start)},
		{"run", "ID", "create and start a container", 1, 1, defineRun},
		{"exec", "ID CMD [ARG...]", "run a further process in a container", 1, -1, defineExec},
		{"state", "ID", "print a container's state", 1, 1, onContainer(printState)},
		{"kill", "ID [SIGNAL]", "send a signal (default: SIGTERM) to a container", 1, 2, defineKill},
		{"delete", "ID", "remove a container", 1, 1, defineDelete},
		{"list", "", "list the containers", 0, 0, defineList},
		{"ps", "ID [PS OPTIONS]", "list a container's processes", 1, -1, definePs},
		{"pause", "ID", "freeze a container's processes", 1, 1, onContainer((*oci.Container).Pause)},
		{"resume", "ID", "thaw a paused container", 1, 1, onContainer((*oci.Container).Resume)},
		{"update", "ID", "change a container's limits", 1, 1, defineUpdate},
		{"events", "ID", "print a container's statistics and out-of-memory events", 1, 1, defineEvents},
		{"spec", "", "write a starting config.json", 0, 0, defineSpec},
		{"features", "", "print what lockrun supports", 0, 0, defineFeatures},
		{"checkpoint", "", "not supported", 0, -1, nil},
		{"restore", "", "not supported", 0, -1, nil},
	}
}

// onContainer is a verb with no flags that acts on a container.
func onContainer(act func(*oci.Container) error) func(*pflag.FlagSet) action {
	return func(*pflag.FlagSet) action {
		return withContainer(func(c *oci.Container, _ []string) error { return act(c) })
	}
}

func withContainer(act func(c *oci.Container, rest []string) error) action {
	return func(runtime oci.Runtime, args []string) (int, error) {
		c, err := runtime.Load(args[0])
		if err != nil {
			return 0, err
		}
		return 0, act(c, args[1:])
	}
}

// globals are the flags that come before a verb.
type globals struct {
	root, rootless, profile string
	systemd, version        bool
	log                     logOptions
}

func newFlagSet(name string) *pflag.FlagSet {
	flags := pflag.NewFlagSet(name, pflag.ContinueOnError)
	flags.SetOutput(io.Discard)
	flags.Usage = func() {}
	return flags
}

func (g *globals) flags() *pflag.FlagSet {
	flags := newFlagSet("lockrun")
	flags.SetInterspersed(false)
	flags.StringVar(&g.root, "root", "", "keep containers' state in `DIR` (default /run/lockrun, or $XDG_RUNTIME_DIR/lockrun)")
	flags.StringVar(&g.log.path, "log", "", "write errors and warnings to `FILE`")
	flags.StringVar(&g.log.format, "log-format", "text", "text or json")
	flags.BoolVar(&g.log.debug, "debug", false, "log more")
	flags.BoolVar(&g.systemd, "systemd-cgroup", false, "make cgroups through systemd; cgroupsPath is then slice:prefix:name")
	flags.StringVar(&g.rootless, "rootless", "auto", "go without a cgroup where none can be had: true, false or auto")
	flags.StringVar(&g.profile, "profile", "", "bind every container by the Landlock profile `NAME`")
	flags.BoolVarP(&g.version, "version", "v", false, "print the version")
	flags.String("criu", "", "") // engines may pass it whatever the verb
	_ = flags.MarkHidden("criu")
	return flags
}

// isRuntimeCall tells the OCI runtime's command line from a direct run's by the first word.
func isRuntimeCall(args []string) bool {
	if len(args) == 0 {
		return false
	}
	word, _, _ := strings.Cut(args[0], "=")
	if word == "-v" && (word != args[0] || len(args) > 1 && !isRuntimeCall(args[1:])) {
		return false // Docker's -v PATH:DEST, which a direct run explains
	}
	return slices.Contains([]string{
		"help", "-v", "--version", "--root", "--log", "--log-format", "--debug", "--systemd-cgroup", "--rootless", "--profile", "--criu",
	}, word) || slices.ContainsFunc(verbs(), func(v verb) bool { return v.name == word })
}

// runtimeMain is `lockrun [GLOBAL FLAGS] VERB ...`.
func runtimeMain(args []string) int {
	var g globals
	flags := g.flags()
	err := flags.Parse(args)
	if errors.Is(err, pflag.ErrHelp) {
		err = policy.ExplainFlagError(err, args)
	}
	switch {
	case g.version && (err != nil && !errors.Is(err, pflag.ErrHelp) || flags.NArg() > 0):
		return statusOf(errors.New("-v and --version print the version, and take no command; to share a path, use -w PATH:DEST, or read-only -r PATH:DEST"))
	case g.version:
		printVersion()
		return 0
	case errors.Is(err, pflag.ErrHelp), err == nil && (flags.NArg() == 0 || flags.Arg(0) == "help" && flags.NArg() == 1):
		printRuntimeHelp(flags)
		return 0
	}
	status := 0
	if err = errors.Join(err, g.log.apply()); err == nil {
		name, rest := flags.Arg(0), flags.Args()[1:]
		if name == "help" {
			name, rest = rest[0], []string{"--help"}
		}
		status, err = g.run(name, rest)
	}
	if err != nil {
		if g.log.report(err); errors.As(err, &policy.DockerFlagError{}) {
			return result.ExitSetup
		}
		return max(status, 1)
	}
	return status
}

func (g *globals) run(name string, args []string) (int, error) {
	i := slices.IndexFunc(verbs(), func(v verb) bool { return v.name == name })
	if i < 0 {
		return 3, fmt.Errorf("unknown command %q (see lockrun help)", name)
	}
	v, flags := verbs()[i], newFlagSet(name)
	if v.define == nil {
		return 0, fmt.Errorf("%s: checkpoint and restore are not supported", name)
	}
	act := v.define(flags)
	flags.SetInterspersed(v.maxArgs >= 0)
	err := flags.Parse(args)
	if name == "run" || name == "create" || name == "exec" { // Docker has verbs of these names
		err = policy.ExplainFlagError(err, args)
	}
	if errors.Is(err, pflag.ErrHelp) {
		fmt.Printf("NAME:\n  lockrun %s - %s\n\nUSAGE:\n  lockrun %[1]s [OPTIONS] %[3]s\n\nOPTIONS:\n%[4]s", v.name, v.summary, v.operands, optionsHelp(flags))
		return 0, nil
	} else if err != nil {
		return 0, fmt.Errorf("%s: %w%s", name, err, notDocker(name))
	}
	if flags.NArg() < v.minArgs || v.maxArgs >= 0 && flags.NArg() > v.maxArgs {
		return 0, fmt.Errorf("usage: lockrun %s [OPTIONS] %s%s", name, v.operands, notDocker(name))
	}
	runtime, err := g.runtime()
	if err != nil {
		return 0, err
	}
	return act(runtime, flags.Args())
}

// notDocker is for a user who has taken the runtime's verb for Docker's.
func notDocker(verb string) string {
	if verb != "run" {
		return ""
	}
	return "; lockrun run starts an OCI bundle, and lockrun --image IMAGE -- CMD runs an image"
}

func (g *globals) runtime() (runtime oci.Runtime, err error) {
	runtime.Profile, runtime.Driver.Systemd = g.profile, g.systemd
	unprivileged := os.Geteuid() != 0 || userns.RunningInUserNS()
	if g.rootless == "auto" {
		runtime.Driver.Rootless = unprivileged
		if unprivileged && g.systemd && os.Geteuid() == 0 {
			owner, _ := systemd.DetectUID()
			runtime.Driver.Rootless = owner != 0
		}
	} else if runtime.Driver.Rootless, err = strconv.ParseBool(g.rootless); err != nil {
		return runtime, fmt.Errorf("--rootless %q: want true, false or auto", g.rootless)
	}
	if g.root == "" {
		runtime.Root, runtime.RootIsDefault = defaultRoot(unprivileged), true
		return runtime, nil
	}
	runtime.Root, err = filepath.Abs(g.root)
	return runtime, err
}

func defaultRoot(unprivileged bool) string {
	if home := os.Getenv("LOCKRUN_HOME"); home != "" {
		root, _ := filepath.Abs(filepath.Join(home, "containers"))
		return root
	}
	if dir := os.Getenv("XDG_RUNTIME_DIR"); dir != "" && unprivileged {
		return filepath.Join(dir, "lockrun")
	}
	return "/run/lockrun"
}

func printRuntimeHelp(globalFlags *pflag.FlagSet) {
	fmt.Print("lockrun as an OCI runtime: lockrun [GLOBAL OPTIONS] COMMAND [OPTIONS] ...\n" +
		"To run one command in a sandbox, see lockrun --help.\n\nCOMMANDS:\n")
	for _, v := range verbs() {
		fmt.Printf("  %-11s %s\n", v.name, v.summary)
	}
	fmt.Print("\nGLOBAL OPTIONS:\n", optionsHelp(globalFlags))
}
