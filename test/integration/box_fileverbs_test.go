package integration

import (
	"fmt"
	"strings"
	"testing"
	"time"
)

type fileEntry struct {
	Name, Type, Target string
	Size, Mode         int
	Modified           time.Time
}

func TestBoxFilesAreListedMovedAndRemoved(t *testing.T) {
	skipInGuest(t)
	b := newCaller(t).newBox()
	b.do("mkdir", "a/b").prints("")
	b.do("mkdir", "a/b").prints("")
	b.exec(`cd a; printf 12345 > f; chmod 640 f; touch -d @86400 f; ln f b/hard; ln -s f link; mkfifo pipe; touch "$(printf 'x\033[2J')"`).exits(0)
	listed := b.do("files", "a", "--json")
	entries := decodeStdout[[]fileEntry](listed)
	listed.check(len(entries) == 5 && entries[0].Type == "directory" && entries[2].Target == "f" && entries[3].Type == "fifo" &&
		entries[1] == fileEntry{Name: "f", Type: "file", Size: 5, Mode: 0o640, Modified: time.Unix(86400, 0).UTC()}, "five entries")
	table := b.do("files", "a")
	table.check(strings.Contains(table.Stdout, "link -> f") && !strings.Contains(table.Stdout, "\033"), "a table without escapes")
	for args, want := range map[string]string{"a/link": "symlink", "a/link -L": "file"} {
		o := b.do("stat", strings.Fields(args+" --json")...)
		o.check(decodeStdout[fileEntry](o).Type == want, "a %s", want)
	}

	b.do("move", "a", "~/new/place").prints("") // HOME is another mount
	b.exec(`test ! -e a && cd ~/new/place && test -p pipe && stat -c '%h %a %Y' f && cat link`).prints("2 640 86400\n12345")
	b.do("move", "~/new/place/f", "~/new/place/b").exits(0)
	b.box("cp", b.name+":~/new/place/b/f", "out").exits(0)
	b.wantFile("out", "12345")

	b.exec(`mkdir keep; touch keep/f; ln -s "$PWD/keep" ~/new/place/b/outside; mkdir -p ~/new/$(seq -s/ 300); cd ~/new; touch $(seq 301 600)`).exits(0)
	b.do("stop").exits(0)
	b.do("remove", "~/new", "-r").prints("")
	b.do("remove", "~/new", "-f").prints("")
	b.do("stat", "~/new").isRefused("no such file")
	b.do("remove", "keep/f").exits(0)
	b.do("remove", "keep").exits(0)
	b.do("files", "--json").prints("[]\n")
}

func TestBoxFileErrorsHaveCodesAndChangeNothing(t *testing.T) {
	needMounts(t)
	skipInGuest(t)
	c := newCaller(t)
	for _, name := range []string{"ro/f", "rw/f", "rw/key", "rw/private/f", "cow/dir/f"} {
		c.write(name, "host")
	}
	b := c.newBox("-r", "ro:/ro", "-w", "rw:/workspace/top/rw", "--hide", "rw/key", "--hide", "rw/private", "--cow", "cow:/cow")
	b.exec("mkdir -p dir/sub other/dir/x; touch file locked; chmod 0 locked").exits(0)
	for code, calls := range map[string][]string{
		"no-such-file":        {"read nope", "files nope", "stat nope", "remove nope", "move nope x", "export nope"},
		"is-a-directory":      {"read dir", "write dir"},
		"not-a-directory":     {"files file", "read file/x", "write file/x", "mkdir file/x", "move dir file", "remove file/"},
		"file-exists":         {"mkdir file"},
		"directory-not-empty": {"remove dir", "move dir other"},
		"permission-denied": {
			"read locked", "read top/rw/key", "write top/rw/key", "files top/rw/private", "write /ro/f", "mkdir /ro/x", "remove /ro/f",
			"move /ro/f x", "move file /ro/x", "remove top/rw/key", "move top/rw/key x", "remove -r top", "remove -r /workspace",
		},
		"failed": {"remove -r .", "move dir dir/sub", "move top /tmp/x", "export --exclude /abs", "export --exclude ["},
	} {
		for _, call := range calls {
			words := strings.Fields(call + " --json")
			b.do(words[0], words[1:]...).exits(125).hasInStderr(fmt.Sprintf(`"code":%q`, code))
		}
	}
	b.exec("ls -A . dir; ls -A /tmp | grep -c lockrun-[0-9a-f]*$; cat top/rw/f").prints(".:\ndir\nfile\nlocked\nother\ntop\n\ndir:\nsub\n0\nhost")

	b.do("move", "/cow/dir", "/cow/renamed").exits(0) // the kernel refuses to rename a directory of the lower layer
	b.exec("ls /cow; cat /cow/renamed/f").prints("renamed\nhost")
	c.wantFile("cow/dir/f", "host")
}

func TestBoxMoveThatIsRefusedLosesAndLeavesNothing(t *testing.T) {
	needMounts(t)
	skipInGuest(t)
	c := newCaller(t)
	c.write("share/f", "host")
	b := c.newBox("-w", "share:/one", "-w", "share:/two", "-r", "share:/ro")
	b.exec("mkdir -p tree/locked; echo 1 | tee tree/a > tree/locked/b; chmod 555 tree/locked; ln -s tree/a link").exits(0)
	b.do("move", "/one/f", "/two/f").isRefused("same file")
	c.wantFile("share/f", "host")
	b.do("move", "link", "tree/a").isRefused("same file")
	b.do("move", "tree", "/one/new/place").isRefused("tree/locked", "permission denied")
	b.do("move", "tree/a", "/ro").isRefused("/ro/a", "read-only")
	b.do("move", "tree", "tree/new/place").isRefused("into itself")
	b.exec("ls -A /one tree; cat link tree/locked/b").prints("/one:\nf\n\ntree:\na\nlocked\n1\n1\n")
}

func TestBoxMoveRenamesAForksDirectoryAsACommandDoes(t *testing.T) {
	needMounts(t)
	skipInGuest(t)
	c := newCaller(t)
	b, fork := c.newBox(), c.nameBox()
	b.exec("mkdir -p tree/locked; echo 1 | tee tree/closed > tree/locked/f; chmod 0 tree/closed; chmod 555 tree/locked").exits(0)
	b.do("fork", fork.name).exits(0)
	fork.do("move", "tree", "new/place").prints("")
	fork.exec("ls -A; cd new/place; stat -c %a closed locked; cat locked/f").prints("new\n0\n555\n1\n")
	b.exec("ls -A . tree").prints(".:\ntree\n\ntree:\nclosed\nlocked\n")
}

func TestBoxExportExcludes(t *testing.T) {
	skipIfShort(t)
	skipInGuest(t)
	b := newCaller(t).newBox()
	b.exec("mkdir -p build src/build src/node_modules/x; touch a.log src/b.log src/c build/d src/build/e; ln a.log z; chmod 0 src/node_modules").exits(0)
	b.outside("$LOCKRUN box export " + b.name + " --exclude '*.log' --exclude node_modules/ --exclude ./build | tar -xv").
		prints("z\nsrc/\nsrc/c\nsrc/build/\nsrc/build/e\n")
}
