package changes

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"
)

const project = `mkdir -p d/sub empty; echo a > a; echo b > b; echo x > d/x; echo y > d/sub/y; ln -s a link`

func TestListAndApply(t *testing.T) {
	for _, test := range []struct{ name, script, want string }{
		{"nothing", `cat a; : >> a; touch b d d/x; chmod 600 d/sub/y; chmod 644 d/sub/y; ln -sf a link; echo t > t; rm t`, ""},
		{"files", `echo A > a; rm b; mkdir -p n/m; echo c > n/m/c; echo more >> d/sub/y`, "M a, D b, M d/sub/y, A n/m/c"},
		{"same size and time", `cp -p a t; echo A > a; touch -r t a; rm t`, "M a"},
		{"modes", `chmod +x a; chmod 700 d; chmod 555 d/sub`, "M a, M d, M d/sub"},
		{"empty directories", `rmdir empty; mkdir -p new/inner`, "D empty, A new/inner"},
		{"directory removed", `rm -r d`, "D d/sub/y, D d/x"},
		{"directory made again", `rm -r d; mkdir -p d/sub; echo x > d/x; echo z > d/z`, "D d/sub/y, A d/z"},
		{"directory renamed", `mv d e`, "D d/sub/y, D d/x, A e/sub/y, A e/x"},
		{"types", `rm -r a b d empty; mkdir a; echo f > a/f; ln -s /etc b; echo d > d; mkfifo empty`, "D a, A a/f, M b, A d, D d/sub/y, D d/x, M empty"},
		{"links", `ln -sf b link; ln -s nowhere dangling; ln a hard`, "A dangling, A hard, M link"},
		{"names", `touch $'new\nline' $'\e[2J' $'\xff' 'with space' é`, `A "\x1b[2J", A "new\nline", A with space, A é, A "\xff"`},
		{"read-only directory", `mkdir -p r/o; echo f > r/o/f; chmod 444 r/o/f; chmod 555 r/o r`, "A r/o/f"},
	} {
		t.Run(test.name, func(t *testing.T) {
			inBothForms(t, project, func(f *fixture) {
				before := f.onHost(survey)
				f.inside(test.script)
				want := f.inside(survey)
				f.wantList(test.want)
				f.same("the host before applying", f.onHost(survey), before)
				f.apply()
				f.same("the host", f.onHost(survey), want)
			})
		})
	}
}

func TestHardLinks(t *testing.T) {
	inBothForms(t, project+"; ln b ../outside; ln d/x d/x2", func(f *fixture) {
		f.inside(`ln -P link link2; ln -s /etc/passwd out; ln -P out out2; ln a a2; echo n > n; ln n d/n2; echo B > b; chmod 600 b; rm d/x d/x2`)
		f.apply()
		f.onHost(`test a -ef a2; test n -ef d/n2; test ! -e d/x`)
		f.same("the links' names", f.onHost(`stat -c '%h %F' link2 out2`), "2 symbolic link\n2 symbolic link\n")
		f.same("a name outside the tree", f.onHost(`cat ../outside; stat -c %a ../outside`), "b\n644\n")
	})
}

func TestNoSetIDFileOrSocketIsApplied(t *testing.T) {
	inBothForms(t, project+"; chmod 4755 a b; chmod g+s d", func(f *fixture) {
		f.inside(`echo A > a; chmod 4755 a; touch b; echo s > s; chmod 6755 s; mkdir d/new; chmod 2750 d; rm link
			python3 -c 'import socket; socket.socket(socket.AF_UNIX).bind("socket"); socket.socket(socket.AF_UNIX).bind("link")'`)
		f.wantList("M a, M d, A d/new, D link, A s")
		f.apply()
		f.same("the modes", f.onHost(`stat -c '%n %a' a b d d/new s; test ! -e socket`), "a 755\nb 4755\nd 2750\nd/new 2755\ns 755\n")
	})
}

func TestApplyFollowsNoLink(t *testing.T) {
	inBothForms(t, `mkdir ../outside d; echo secret > ../outside/f; echo f > d/f; ln -s "$PWD/../outside" out; ln -s "$PWD/../outside/f" f`, func(f *fixture) {
		f.inside(`rm -r out f d; mkdir out; echo new > out/f; echo new > f; ln -s ` + f.top + `/outside d`)
		want := f.inside(survey)
		f.apply()
		f.same("the host", f.onHost(survey), want)
		f.same("the file outside", f.onHost(`cat ../outside/*`), "secret\n")
	})
}

func TestSharedDirectoryBecameALink(t *testing.T) {
	f := newCopy(t, project)
	f.inside(`echo n > n`)
	f.run(f.top, `mv host elsewhere; ln -s elsewhere host`)
	if _, err := Apply([]Tree{f.tree}); err == nil || !strings.Contains(err.Error(), "leads through a link") {
		t.Errorf("got %v", err)
	}
	f.onHost(`test ! -e n`)
}

func TestUnreadableFiles(t *testing.T) {
	inBothForms(t, project, func(f *fixture) {
		f.inside(`echo A > a; mkdir n; echo f > n/f; chmod 0 a n/f n d`)
		f.wantList("M a, M d, A n/f")
		f.apply()
		f.same("the sandbox's modes", f.run(f.tree.Upper, `stat -c %a a d n`), "0\n0\n0\n")
		f.same("the host", f.onHost(`stat -c %a a d n; chmod 700 a n; stat -c %a n/f; chmod 700 n/f; cat a n/f`), "0\n0\n0\n0\nA\nf\n")
	})
}

func TestDeepTree(t *testing.T) {
	const walk = `python3 -c 'import os
for _ in range(1500): %s; os.chdir("deep")
%s'`
	inBothForms(t, fmt.Sprintf(walk, `os.mkdir("deep")`, `open("old", "w")`), func(f *fixture) {
		f.inside(fmt.Sprintf(walk, `os.utime("deep")`, `os.remove("old"); open("new", "w").write("text")`))
		deep := strings.Repeat("deep/", 1500)
		f.wantList("A " + deep + "new, D " + deep + "old")
		f.apply()
		f.same("the host", f.onHost(fmt.Sprintf(walk, `pass`, `print(os.listdir(), open("new").read())`)), "['new'] text\n")
	})
}

func TestSparseFilesStaySparse(t *testing.T) {
	const poke = `echo %s | dd of=%s bs=1G seek=500 conv=notrunc status=none; `
	inBothForms(t, `truncate -s 1T same edited`, func(f *fixture) {
		f.inside(`touch same; truncate -s 1T new; ` + fmt.Sprintf(poke, "one", "new") + fmt.Sprintf(poke, "two", "edited"))
		f.wantList("M edited, A new")
		f.apply()
		f.same("the host", f.onHost(`for f in new edited; do stat -c %s $f; dd if=$f bs=4 skip=$((500 << 28)) count=1 status=none; done; test $(du -sk . | cut -f1) -lt 9000`),
			"1099511627776\none\n1099511627776\ntwo\n")
	})
}

func TestEditedFileKeepsItsOwnerAndAttributes(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("gives a file to another user")
	}
	f := newCopy(t, project+`; chown 1234:50 a; python3 -c 'import os; os.setxattr("a", "user.note", b"kept")'`)
	f.inside(`echo A > a; echo n > n; chown 77:77 a b n`)
	f.wantList("M a, A n")
	f.apply()
	f.same("the host", f.onHost(`stat -c %u:%g a n; python3 -c 'import os; print(os.getxattr("a", "user.note"))'`), "1234:50\n0:0\nb'kept'\n")
}

func TestIgnoredPaths(t *testing.T) {
	inBothForms(t, project, func(f *fixture) {
		f.tree.Ignore = []string{"mnt/deep/point", "/etc/hosts", "d/x"}
		f.inside(`mkdir -p mnt/deep/point etc; touch mnt/deep/point/f etc/hosts etc/other; rm -r d`)
		f.wantList("D d/sub/y, A etc/other")
		f.apply()
		f.same("the host", f.onHost(`echo * d/* etc/*`), "a b d empty etc link d/x etc/other\n")
	})
}

func TestCopyThatWasCopiedAgain(t *testing.T) {
	f := newCopy(t, project)
	f.inside(`echo A > a; rm d/x`)
	f.run(f.top, `mv upper old; cp -a old upper`)
	f.onHost(`echo B > b; rm -r d/sub; echo h > h`)
	f.wantList("M a, D d/x")
	f.apply()
}

func TestPlainDirectory(t *testing.T) {
	f := newHost(t, project+`; python3 -c 'import os; os.setxattr("empty", "user.overlay.origin", b""); os.setxattr("d", "user.overlay.opaque", b"y")'`)
	f.tree = Tree{Upper: f.host, Dir: "/workspace"}
	f.wantList("A a, A b, A d/sub/y, A d/x, A empty, A link")
}

func TestChangeInJSON(t *testing.T) {
	for path, want := range map[string]string{
		"src/a.py": `{"kind":"added","path":"src/a.py","dir":"/d","type":"file"}`,
		"a\xff":    `{"kind":"added","path":"a\ufffd","dir":"/d","type":"file","path_bytes":"Yf8="}`,
	} {
		change := Change{Kind: Added, Path: path, Dir: "/d", Type: "file"}
		encoded, err := json.Marshal(change)
		must(t, err)
		var decoded Change
		must(t, json.Unmarshal(encoded, &decoded))
		if string(encoded) != want || decoded != change {
			t.Errorf("%q became %s, and then %q", path, encoded, decoded.Path)
		}
	}
}

func TestLargeTreeIsCopiedWhole(t *testing.T) {
	f := newCopy(t, `for d in {1..30}; do mkdir -p $d/sub; for n in {1..20}; do echo $d $n >$d/sub/$n; done; ln -s sub $d/link; chmod 555 $d/sub; done`)
	const listing = `find . -mindepth 1 -printf '%p %y %m %l %T@\n' | sort; grep -r . . | sort`
	f.same("the copy", f.inside(listing), f.onHost(listing))
	f.wantList("")
	f.inside("echo more >>30/sub/20")
	f.wantList("M 30/sub/20")
}
