package cli

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/pflag"
)

// dockerAdvice returns what to do in place of a flag of docker run or docker exec, or "" for any other.
func dockerAdvice(name string) string {
	switch name {
	case "v", "volume", "mount", "volumes-from":
		return "share a path with -w PATH:DEST, or read-only with -r PATH:DEST"
	case "w":
		return "-C sets the working directory, and lockrun box create takes -w to share a path"
	case "rm":
		return "leave it out, since a single run leaves nothing and lockrun box rm removes a box"
	case "i", "interactive", "t", "tty", "a", "attach":
		return "a single run passes stdin and the terminal on by itself, and lockrun box exec takes -i and --tty"
	case "d", "detach", "restart":
		return "lockrun box create makes a sandbox that persists, and lockrun box exec --detach runs a job in it"
	case "name":
		return "only a box has a name: lockrun box create NAME"
	case "network", "dns", "add-host", "link":
		return "use --net none|host, or --allow-host HOST"
	case "P", "publish-all", "expose":
		return "publish each port with -p [HOSTPORT:]PORT"
	case "h", "hostname":
		return "a sandbox's host name cannot be set; for help, give -h alone"
	case "privileged", "cap-add":
		return "a sandbox cannot be given privileges; share what the command needs with -r or -w"
	case "cap-drop", "read-only", "init":
		return "leave it out, since a sandbox has an init, cannot change the host's system, and has no capabilities over it"
	case "gpus":
		return "give GPUs with --gpu all or --gpu N[,N]"
	case "security-opt":
		return "give a seccomp profile with --seccomp FILE"
	case "shm-size", "storage-opt":
		return "/tmp and /dev/shm are private already, and --disk sets their size"
	case "pids-limit", "ulimit", "memory-swap", "memory-reservation", "c", "cpu-shares", "cpu-quota", "cpu-period", "cpuset-cpus":
		return "the limits are -m, --pids, --cpus, --cpu-time and --disk"
	case "platform":
		return "fetch the image first with lockrun image pull"
	}
	return ""
}

// DockerFlagError is a flag that Docker has, and that lockrun lacks or gives another meaning.
type DockerFlagError struct{ name string }

func (e DockerFlagError) Error() string {
	dashes := "--"
	if len(e.name) == 1 {
		dashes = "-"
	}
	return fmt.Sprintf("%s%s is Docker's flag: %s", dashes, e.name, dockerAdvice(e.name))
}

// ExplainFlagError replaces an error in parsing the arguments with advice, if one of Docker's flags is the cause.
func ExplainFlagError(err error, args []string) error {
	name := ""
	if unknown, ok := errors.AsType[*pflag.NotExistError](err); ok {
		name = unknown.GetSpecifiedName()
	} else if errors.Is(err, pflag.ErrHelp) && !asksForHelp(args) {
		name = "h"
	} else if lacksTimeout(err) && hasTTYFlag(args) {
		return fmt.Errorf("%w; Docker's -t is not needed, since %s", err, dockerAdvice("tty"))
	}
	if dockerAdvice(name) == "" {
		return err
	}
	return DockerFlagError{name}
}

// asksForHelp tells a request for help from Docker's -h HOST, which must not succeed with nothing run.
func asksForHelp(args []string) bool {
	if end := slices.Index(args, "--"); end >= 0 {
		return slices.Contains(args[:end], "--help")
	}
	i := slices.IndexFunc(args, func(arg string) bool { return arg == "-h" || arg == "--help" })
	return i >= 0 && (args[i] == "--help" || i == len(args)-1 || strings.HasPrefix(args[i+1], "-"))
}

// lacksTimeout reports whether --timeout was given no value, or one that is not a duration.
func lacksTimeout(err error) bool {
	if missing, ok := errors.AsType[*pflag.ValueRequiredError](err); ok {
		return missing.GetFlag().Name == "timeout"
	}
	invalid, ok := errors.AsType[*pflag.InvalidValueError](err)
	return ok && invalid.GetFlag().Name == "timeout"
}

// hasTTYFlag reports whether the arguments ask for a terminal as Docker's users do.
func hasTTYFlag(args []string) bool {
	return slices.ContainsFunc(args, func(arg string) bool {
		return slices.Contains([]string{"-t", "-it", "-ti", "-dt", "-td", "-dit", "-itd"}, arg)
	})
}

// isWord reports whether text is a flag or a name, and so cannot be a duration.
func isWord(text string) bool {
	return strings.IndexAny(strings.TrimLeft(strings.TrimSpace(text), "+-."), "0123456789") != 0
}
