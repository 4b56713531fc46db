package integration

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/lockrun/lockrun/test/testbed"
)

func TestOnHostHomeLeadsToShares(t *testing.T) {
	c := newCaller(t)
	tool, copied := c.mkdir(c.home+"/.config/tool"), c.mkdir(c.home+"/copied")
	c.write(c.home+"/.config/secret", "secret\n")
	c.write(c.home+"/data/read", "read\n")
	c.write("own", "own\n")
	rc, inner := c.write(c.home+"/.toolrc", "one\n"), c.mkdir(c.home+"/data/inner")
	options := onHost("-w", tool, "-w", rc, "-r", c.home+"/data", "-w", inner, "--cow", copied, "--apply", "success")
	c.inside(`set -e; cd; cat data/read project/own; for f in .config/tool/state data/inner/new copied/new .toolrc .config/private; do echo two >> $f; done
		! cat .config/secret && ! touch data/read && ! touch project/new`, options...).prints("read\nown\n")
	for _, name := range []string{tool + "/state", inner + "/new", copied + "/new"} {
		c.wantFile(name, "two\n")
	}
	c.wantFile(rc, "one\ntwo\n")
	c.wantNoFile(c.home + "/.config/private")
}

func TestOnHostHomeFollowsTheHostsLinks(t *testing.T) {
	skipIfShort(t)
	c := newCaller(t)
	near, far := c.mkdir(c.home+"/dotfiles/config/tool"), c.mkdir(c.top+"/elsewhere")
	testbed.Must(t, os.Symlink("dotfiles/config", c.home+"/.config"))
	testbed.Must(t, os.Symlink(far, c.home+"/.cache"))
	c.inside("echo a > ~/.config/tool/f && echo b > ~/.cache/f", onHost("-w", c.home+"/.config/tool", "-w", c.home+"/.cache")...).exits(0).saysNothing()
	c.wantFile(near+"/f", "a\n")
	c.wantFile(far+"/f", "b\n")
}

func TestOnHostSharesAllOfHome(t *testing.T) {
	skipIfShort(t)
	c := newCaller(t)
	c.inside("echo a > ~/f", onHost("-w", c.home)...).exits(0)
	c.inside("cat ~/f; touch ~/g", onHost("-r", c.home)...).hasStdout("a\n").fails("Permission denied")
	c.inside("echo b >> ~/f", onHost("--cow", c.home, "--apply", "success")...).exits(0)
	c.wantFile(c.home+"/f", "a\nb\n")
}

func TestOnHostTempDirLeadsToShares(t *testing.T) {
	skipIfShort(t)
	c := newCaller(t)
	shared, err := os.MkdirTemp("/tmp", "lockrun-test-")
	testbed.Must(t, err)
	t.Cleanup(func() { testbed.Must(t, os.RemoveAll(shared)) })
	c.inside(`echo a > "$TMPDIR`+strings.TrimPrefix(shared, "/tmp")+`/f"; rm -rf "$TMPDIR"/*`, onHost("-w", shared)...).exits(0).says(shared, "removed or replaced")
	c.wantFile(shared+"/f", "a\n")
}

func TestOnHostKeepsAFileThatIsSavedByRename(t *testing.T) {
	skipIfShort(t)
	c := newCaller(t)
	rc, linked := c.write(c.home+"/.toolrc", "the first\n"), c.write(c.home+"/dotfiles/vimrc", "the first\n")
	testbed.Must(t, os.Symlink("dotfiles/vimrc", c.home+"/.vimrc"))
	options := onHost("-w", rc, "-w", c.home+"/.vimrc")
	wantBoth := func(content string) {
		c.wantFile(rc, content)
		c.wantFile(linked, content)
	}
	c.inside("sed -i 's/the first/second/' ~/.toolrc ~/.vimrc", options...).exits(0).saysNothing()
	wantBoth("second\n")

	b := c.newBox(options...)
	b.exec("sed -i s/second/third/ ~/.toolrc ~/.vimrc").exits(0).saysNothing()
	wantBoth("third\n")
	b.do("sh", "echo more | tee -a ~/.toolrc >> ~/.vimrc; ls -A ~ | grep -c private").hasStdout("0\n").saysNothing()
	wantBoth("third\nmore\n")
}

func TestOnHostCopiesNothingElseToAShare(t *testing.T) {
	skipIfShort(t)
	c := newCaller(t)
	rc, secret := c.write(c.home+"/.config/rc", "old\n"), c.write(c.home+"/secrets/rc", "secret\n")
	for _, replace := range []string{
		"rm rc", "ln -sf " + secret + " rc", "cd; rm -r .config; ln -s " + c.home + "/secrets .config",
		"rm rc; mkfifo rc", "rm rc; mkdir rc", "rm rc; truncate -s 65M rc",
	} {
		c.inside("cd ~/.config && "+replace, onHost("-w", rc)...).exits(0).says(rc, "removed or replaced")
		c.wantFile(rc, "old\n")
	}
	c.inside("sed -i s/old/new/ ~/.config/rc", onHost("-r", rc)...).exits(0)
	c.wantFile(rc, "old\n")
}

func TestOnHostBoxKeepsWhatReplacedALink(t *testing.T) {
	skipIfShort(t)
	c := newCaller(t)
	c.write(c.home+"/tool/f", "old\n")
	b := c.newBox(onHost("-w", c.home+"/tool")...)
	b.exec("rm -r ~/tool; mkdir ~/tool; echo new > ~/tool/f").exits(0).hasInStderr("removed or replaced").hasInStderr("tool.private-1")
	b.exec("cat ~/tool/f ~/tool.private-1/f").prints("old\nnew\n").saysNothing()
}

func TestOnHostBoxKeepsItsLinksToItself(t *testing.T) {
	skipIfShort(t)
	c := newCaller(t)
	tool, copied := c.mkdir(c.home+"/.config/tool"), c.mkdir(c.home+"/copied")
	b := c.newBox(onHost("-w", tool, "--cow", copied)...)
	const add, show = "echo x >> ~/.config/tool/f; echo x >> ~/copied/f", "cat ~/.config/tool/f | wc -l; cat ~/copied/f | wc -l"
	b.exec(add).exits(0)
	b.do("diff").prints("A " + copied + "/f\n")
	b.do("snapshot", "one").exits(0)
	b.do("stop").exits(0)
	b.do("start").exits(0)
	b.exec(add + "; " + show).prints("2\n2\n")

	fork := c.nameBox()
	b.do("fork", fork.name).exits(0)
	fork.exec(add + "; " + show).prints("3\n3\n")
	b.exec(show).prints("3\n2\n")
	b.do("rollback", "one").exits(0)
	b.exec(show).prints("3\n1\n")
	b.do("rollback").exits(0)
	b.do("diff").prints("")

	// A link in the place of a parent must lead lockrun nowhere.
	decoy := c.mkdir(c.home + "/decoy")
	b.exec("rm -r ~/.config; ln -s " + decoy + " ~/.config").exits(0)
	b.exec(add).exits(0)
	c.wantNoFile(decoy + "/tool")
	for _, box := range []testBox{b, fork} {
		box.do("rm", "-f").exits(0)
	}
	c.wantFile(tool+"/f", strings.Repeat("x\n", 4))
}

func TestOnHostSparesWhatItInherited(t *testing.T) {
	c, child, orphan, own := newCaller(t), uniqueSleep(), uniqueSleep(), uniqueSleep()
	// The orphan starts after the sandbox, and becomes lockrun's child as the sandbox's own processes do.
	c.wrapper = []string{"sh", "-c", `{ setsid ` + child + ` & echo $! > pids
		setsid sh -c 'until [ -e init ]; do sleep 0.05; done; ` + orphan + ` & echo $! >> pids' & } >/dev/null 2>&1; exec "$@"`, "sh"}
	defer c.outside("kill $(cat pids)")
	process := testbed.Start(t, c.lockrun(shell("echo $PPID > init; setsid "+own+" & "+own, onHost("-w", ".", "--pids", "3")...)...))
	testbed.WaitFor(t, "every process", func() bool { return len(slices.Concat(processesRunning(orphan), processesRunning(own))) == 3 })
	c.outside("kill -KILL $(cat init)").exits(0)
	c.wait(process).exits(137).saysNothing()
	wantRunning(t, own, 0)
	wantRunning(t, child, 1)
	wantRunning(t, orphan, 1)
}

func TestOnHostBoxEndsEverythingWhenItsInitIsKilled(t *testing.T) {
	skipIfShort(t)
	c, unrelated, own := newCaller(t), uniqueSleep(), uniqueSleep()
	c.wrapper = []string{"sh", "-c", `setsid ` + unrelated + ` >/dev/null 2>&1 & echo $! > pid; exec "$@"`, "sh"}
	defer c.outside("kill $(cat pid)")
	b := c.newBox(onHost()...)
	c.wrapper = nil
	init := b.exec("setsid " + own + " & ps -o ppid= -p $(ps -o ppid= -p $PPID)").exits(0).Stdout
	c.outside("kill -KILL " + init).exits(0)
	b.awaitState("stopped")
	wantRunning(t, own, 0)
	wantRunning(t, unrelated, 1)
}

func TestOnHostBoxCanGainNamespaces(t *testing.T) {
	skipIfShort(t)
	c := newCaller(t)
	if lacksNamespaces() {
		t.Skip("needs namespaces")
	}
	tool := c.mkdir(c.home + "/dotfiles/tool")
	testbed.Must(t, os.Symlink("dotfiles", c.home+"/.config"))
	b := c.newBox(onHost("-w", c.home+"/.config/tool")...)
	b.do("stop").exits(0)
	c.outside(`sed -i 's/"landlock"/"auto"/' ` + b.inspect().Dir + "/policy.toml").exits(0) // as if it had fallen back
	b.do("start").exits(0)
	b.exec(`echo $HOME > ~/.config/tool/f`).exits(0)
	c.wantFile(tool+"/f", c.home+"\n")
}
