package gitindex

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"
)

// makeIndex has git make an index, and returns it before and after git has marked the files named x.
func makeIndex(t testing.TB, initFlags, version string) (plain, marked []byte) {
	t.Helper()
	dir := t.TempDir()
	cmd := exec.Command("sh", "-ec", fmt.Sprintf(`git init -q %s
		for d in a ab abc abcd abcde abcdef abcdefg abcdefgh %s z; do mkdir $d; echo 1 >$d/x; echo 2 >$d/y; done
		git add .; git write-tree >/dev/null; git update-index --index-version %s; cp .git/index plain
		git update-index --skip-worktree */x; git write-tree >/dev/null; cp .git/index marked`, initFlags, strings.Repeat("long", 50), version))
	cmd.Dir, cmd.Env = dir, []string{"PATH=" + os.Getenv("PATH"), "GIT_CONFIG_PARAMETERS=" + os.Getenv("GIT_CONFIG_PARAMETERS")}
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	plain, _ = os.ReadFile(dir + "/plain")
	marked, _ = os.ReadFile(dir + "/marked")
	return plain, marked
}

func isX(path []byte) bool { return bytes.HasSuffix(path, []byte("/x")) }

func TestEncodeWritesWhatGitDoes(t *testing.T) {
	for _, test := range []struct{ initFlags, version string }{{"", "2"}, {"", "4"}, {"--object-format=sha256", "2"}} {
		plain, marked := makeIndex(t, test.initFlags, test.version)
		for _, data := range [][]byte{plain, marked} {
			index, err := Parse(data, test.initFlags != "", isX)
			if err != nil {
				t.Fatal(err)
			}
			if len(index.Paths()) != 10 || index.Paths()["z/x"] != bytes.Equal(data, marked) {
				t.Errorf("%+v: the paths are %v", test, index.Paths())
			}
			if !bytes.Equal(index.Encode(true), marked) || !bytes.Equal(index.Encode(false), plain) {
				t.Errorf("%+v: the file differs from git's", test)
			}
		}
	}
}

func TestCheckPaths(t *testing.T) {
	for _, settings := range []string{"2", "4", "2 --split-index"} {
		plain, _ := makeIndex(t, "", settings)
		if err := CheckPaths(plain, false); err != nil {
			t.Errorf("%s: %v", settings, err)
		}
	}
	// With threads, git writes a table of offsets.
	t.Setenv("GIT_CONFIG_PARAMETERS", "'index.threads=3'")
	for _, version := range []string{"4", "2"} {
		plain, _ := makeIndex(t, "", version)
		if err := CheckPaths(plain, false); err != nil || !bytes.Contains(plain, []byte("IEOT")) {
			t.Fatalf("version %s: %v", version, err)
		}
		moved := bytes.Clone(plain)
		moved[bytes.Index(plain, []byte("IEOT"))+23]++
		if CheckPaths(moved, false) == nil {
			t.Errorf("version %s: an offset into an entry passed", version)
		}
	}
	plain, _ := makeIndex(t, "", "2")
	for _, path := range []string{".git/x", ".GiT/x", "../d/x", "a/../x", "/bcd/x", "ab///x", "a/.git", "ab\x00d/x"} {
		if CheckPaths(bytes.Replace(plain, []byte("abcd/x"), []byte(path), 1), false) == nil {
			t.Errorf("%q passed", path)
		}
	}
}

func FuzzParse(f *testing.F) {
	for _, version := range []string{"2", "4"} {
		_, marked := makeIndex(f, "", version)
		f.Add(marked)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		index, err := Parse(data, false, isX)
		if err != nil {
			return
		}
		again, err := Parse(index.Encode(true), false, isX)
		if err != nil || len(again.Paths()) != len(index.Paths()) {
			t.Errorf("an index that was written cannot be read: %v", err)
		}
	})
}
