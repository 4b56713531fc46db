package integration

import "testing"

func TestNullCanBeTouchedButNotChanged(t *testing.T) {
	c := newCaller(t)
	const script = "touch /dev/null && echo touched; chmod 666 /dev/null"
	for _, options := range [][]string{nil, {"-u", "65534"}} {
		c.inside(script, options...).hasStdout("touched\n").fails("Operation not permitted")
	}
}
