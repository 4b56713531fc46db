package changes

import (
	"os"
	"strings"
	"testing"
)

func (f *fixture) patch() string {
	f.t.Helper()
	var text strings.Builder
	must(f.t, Patch(&text, f.tree))
	return text.String()
}

func TestPatchIsAccepted(t *testing.T) {
	const setup = project + `; rmdir empty; seq 2000 > long; printf open > open; touch blank 'was blank'; printf 'dos\r\n' > dos; echo t > type`
	const edits = `sed -i 's/.*0$/ten/' long; echo shut > open; printf 'a\nno end' > a; chmod +x b a; rm -r d/sub 'was blank' type; ln -s a type
		echo full > blank; : > d/x; touch 'new blank'; ln -sf b link; printf 'DOS\r\n' > dos; printf -- '-- x\n\\ y\n\377\n' > $'odd\n"\\\377\tname'; mkdir n; echo é > n/é`
	for _, tool := range []string{"git apply --whitespace=nowarn", "patch -p1 --binary --batch --no-backup-if-mismatch"} {
		t.Run(tool, func(t *testing.T) {
			inBothForms(t, setup, func(f *fixture) {
				want := f.inside(edits + "; " + survey)
				f.inside(`printf '\0' > binary; printf '\0' > 'new blank2'; mkfifo fifo; mkdir hollow`)
				must(t, os.WriteFile(f.top+"/patch", []byte(f.patch()), 0o644))
				f.onHost(tool + " < ../patch")
				f.same("the patched tree", f.onHost(survey), want)
			})
		})
	}
}

func TestGitAcceptsAChangeOfType(t *testing.T) {
	f := newOverlay(t, project)
	want := f.inside(`rm -r a d; mkdir a; echo f > a/f; echo d > d; ` + survey)
	must(t, os.WriteFile(f.top+"/patch", []byte(f.patch()), 0o644))
	f.same("the patched tree", f.onHost("git apply ../patch; "+survey), want)
}

func TestPatchText(t *testing.T) {
	f := newOverlay(t, project+`; printf '\0' | tee bin > tool`)
	f.tree.Prefix = "/p"
	f.inside(`echo A > a; chmod 600 b; printf '\0\0' > bin; chmod +x tool; rmdir empty; truncate -s 1T huge`)
	f.same("the patch", f.patch(), `# deleted directory p/empty
diff --git a/p/a b/p/a
--- a/p/a
+++ b/p/a
@@ -1,1 +1,1 @@
-a
+A
# mode of p/b: 0644 to 0600
# Binary files a/p/bin and b/p/bin differ
# Large files /dev/null and b/p/huge differ
diff --git a/p/tool b/p/tool
old mode 100644
new mode 100755
`)
}

func TestEscaper(t *testing.T) {
	var shown strings.Builder
	_, err := escaper{&shown}.Write([]byte("é\t\x1b[2J\r\u009b\u202e\xff\n"))
	must(t, err)
	if got := shown.String(); got != "é\t"+`\033[2J\015\302\233\342\200\256\377`+"\n" {
		t.Errorf("got %q", got)
	}
}
