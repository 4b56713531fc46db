package files

import (
	"os"
	"strconv"
	"strings"
	"testing"
)

func TestAListThatWouldTakeMuchMemoryIsRefused(t *testing.T) {
	f, target := newFixture(t), strings.Repeat("x", 4000)
	for i := range maxListedBytes/len(target) + 1 {
		must(t, os.Symlink(target, f.box+"/"+strconv.Itoa(i)))
	}
	_, err := f.List(".")
	f.wantError(err, "limit of 8 MiB")
}
