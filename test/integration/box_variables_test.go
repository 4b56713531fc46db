package integration

import (
	"strings"
	"testing"

	"github.com/lockrun/lockrun/test/testbed"
)

const secretValue = "s3cr3t-value"

func (o outcome) keepsSecret() outcome {
	o.t.Helper()
	return o.check(!strings.Contains(o.Stdout+o.Stderr, secretValue), "no secret value in the output")
}

func TestBoxShowsOnlyTheNameOfAPassedVariable(t *testing.T) {
	skipIfShort(t)
	c := newCaller(t)
	c.ownBoxes()
	b, fork, plain := c.nameBox(), c.nameBox(), c.env
	c.setenv("KEY", secretValue+"\xff")
	options := []string{"-e", "KEY", "-e", "TYPED=yes", "-e", "UNSET"}
	b.do("create", append(options, "--explain")...).exits(0).keepsSecret()
	b.do("create", append(options, "--json")...).exits(0).keepsSecret()
	b.exec("true", "--detach", "-e", "KEY").exits(0)

	c.env = append(plain, "KEY=later", "UNSET=later")
	for _, verb := range [][]string{{"pause"}, {"resume"}, {"jobs"}, {"stop"}, {"start"}, {"rollback"}, {"fork", fork.name}} {
		b.do(verb[0], append(verb[1:], "--json")...).exits(0).keepsSecret()
	}
	c.box("ls", "--json").exits(0).keepsSecret()
	o := b.do("inspect").keepsSecret()
	o.check(strings.Contains(o.Stdout, `\"KEY\"`) && strings.Contains(o.Stdout, "TYPED=yes"), "the name, and the value that was typed")
	for _, box := range []testBox{b, fork} {
		box.exec("echo $KEY $TYPED ${UNSET-unset}").prints(secretValue + "\xff yes unset\n")
	}
}

// The first release wrote a passed value into the policy, just like one that was typed.
func TestBoxOfTheFirstReleaseShowsNoValue(t *testing.T) {
	skipIfShort(t)
	c := newCaller(t)
	boxes := c.ownBoxes()
	b, fork := c.nameBox(), c.nameBox()
	for name, content := range map[string]string{
		"box.json":    `{"version": 1, "created": "2026-01-02T03:04:05Z", "environment": ["PATH=/usr/bin:/bin", "HOME=/home/sandbox"], "paths": {}}`,
		"policy.toml": "version = 1\nworkdir = \"/workspace\"\nenv = [\"KEY=" + secretValue + "\"]\ndisk = \"16G\"\n",
		"files/since": "2026-01-02T03:04:05Z",
	} {
		testbed.WriteFile(t, boxes+"/"+b.name+"/"+name, content, 0o600)
	}
	b.do("start", "--json").exits(0).keepsSecret()
	b.do("fork", fork.name, "--json").exits(0).keepsSecret()
	fork.exec("echo $KEY").prints(secretValue + "\n")
}
