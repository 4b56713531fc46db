package integration

import (
	"strings"
	"testing"
)

func TestDockersFlagsAreRefusedWithAdvice(t *testing.T) {
	skipIfShort(t)
	c := newCaller(t)
	for line, advice := range map[string]string{
		"-v .:/w -- false":              "-w PATH:DEST",
		"-v=.:/w -- false":              "-w PATH:DEST",
		"-v -- false":                   "-w PATH:DEST",
		"-v run alpine":                 "-w PATH:DEST",
		"--version -- false":            "-w PATH:DEST",
		"--root /none -v .:/w -- false": "-w PATH:DEST",
		"-m 1G --volume=.:/w -- false":  "-w PATH:DEST",
		"--mount type=tmpfs -- false":   "-w PATH:DEST",
		"--rm -- false":                 "leave it out",
		"-it -- false":                  "--tty",
		"-t -- false":                   "--tty",
		"-t alpine false":               "--tty",
		"--name x -- false":             "box create",
		"--network none -- false":       "--net none",
		"-d -- false":                   "--detach",
		"-h web -- false":               "host name",
		"-hweb -- false":                "host name",
		"-h web alpine false":           "host name",
		"--root /none -h web -- false":  "host name",
		"--cap-add ALL -- false":        "privileges",
		"--privileged -- false":         "privileges",
		"-w /no/such/app -- false":      "-C",
		"run -v .:/w alpine false":      "--image",
		"run --rm -it alpine":           "--image",
		"run -h web alpine":             "--image",
		"box create b -v .:/w":          "-w PATH:DEST",
		"box create b -h web":           "host name",
		"box create -h web b":           "host name",
		"box exec b -h web -- false":    "host name",
		"box exec -it b false":          "--tty",
		"box exec b -it -- false":       "--tty",
		"box exec -w /app b false":      "-C",
		"box sh b -h web false":         "host name",
	} {
		c.run(strings.Fields(line)...).isRefused(advice)
	}
	for _, line := range []string{"-v", "--version", "--root /none --version", "-v --debug"} {
		o := c.run(strings.Fields(line)...).exits(0)
		o.check(strings.HasPrefix(o.Stdout, "lockrun version "), "the version")
	}
	for _, line := range []string{"-h", "-m 1G -h", "--help -- false", "run -h", "help run", "box create -h", "box exec b -h"} {
		o := c.run(strings.Fields(line)...).exits(0)
		o.check(strings.Contains(o.Stdout, "OPTIONS"), "help")
	}
	c.run("-t", "600", "--", "echo", "-v", "-h", "web").prints("-v -h web\n")
}
