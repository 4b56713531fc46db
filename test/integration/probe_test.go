package integration

import (
	_ "embed"
	"slices"

	"github.com/lockrun/lockrun/test/testbed"
)

//go:embed testdata/probe.c
var probeSource string

func (c *caller) probePath() string {
	c.t.Helper()
	return testbed.CompileC(c.t, probeSource)
}

// probe returns lockrun's arguments for running testdata/probe.c.
func (c *caller) probe(options []string, args ...string) []string {
	c.t.Helper()
	return slices.Concat(options, []string{"-r", c.probePath(), "--", c.probePath()}, args)
}

func (c *caller) probeInside(options []string, args ...string) outcome {
	c.t.Helper()
	return c.run(c.probe(options, args...)...)
}

func (c *caller) probeOutside(args ...string) outcome {
	c.t.Helper()
	return c.finish(c.program(append([]string{c.probePath()}, args...)...))
}

// allowAll returns the options for a seccomp profile that refuses nothing.
func (c *caller) allowAll() []string {
	return []string{"--seccomp", c.write(c.top+"/allow.json", `{"defaultAction": "SCMP_ACT_ALLOW"}`)}
}
