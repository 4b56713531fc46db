//go:build !go1.27

package integration

import (
	"strings"
	"testing"
)

func TestImageLibrariesAreNotInitialisedForARun(t *testing.T) {
	c := newCaller(t)
	c.setenv("GODEBUG", "inittrace=1")
	o := c.run("--", "true").exits(0).hasInStderr("init os @")
	for _, library := range []string{"internal/snapref", "go-digest", "pkg/name"} {
		o.check(!strings.Contains(o.Stderr, library+" @"), "no init of %s", library)
	}
}
