package integration

import (
	"path/filepath"
	"testing"

	"github.com/lockrun/lockrun/test/testbed"
)

func TestTwoBuildsShareTheSeccompCache(t *testing.T) {
	skipIfShort(t)
	c := newCaller(t)
	c.setenv("LOCKRUN_HOME", c.top+"/own")
	builds := []string{testbed.Binary(t), c.writeProgram(c.top+"/other", testbed.ReadFile(t, testbed.Binary(t)))}
	written := map[string]int64{}
	for round := range 2 {
		for _, build := range builds {
			c.finish(c.program(build, "--", "true")).exits(0)
		}
		entries, _ := filepath.Glob(c.top + "/own/cache/seccomp-1/*")
		if len(entries) != len(builds) {
			t.Fatalf("the cache holds %q, want an entry for each build", entries)
		}
		for _, entry := range entries {
			stat := c.stat(entry)
			if round > 0 && written[entry] != stat.Mtim.Nano() {
				t.Errorf("%s was compiled again", entry)
			}
			written[entry] = stat.Mtim.Nano()
		}
	}
}
