package integration

import "testing"

func TestNullCanBeTouchedButNotChanged(t *testing.T) {
	c := newCaller(t)
	const script = "touch /dev/null && echo touched; chmod 666 /dev/null"
	modes := [][]string{nil, {"-u", "65534"}}
	if landlockABI() > 0 {
		modes = append(modes, []string{"--isolation", "landlock"})
	}
	for _, options := range modes {
		c.inside(script, options...).hasStdout("touched\n").fails("Operation not permitted")
	}
}
