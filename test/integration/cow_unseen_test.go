package integration

import (
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/test/testbed"
)

const lockedProject = cowProject + `; echo key > d/key; mkdir d/vault; echo inner > d/vault/inner; chmod 0 d/key d/vault`

func TestCowRenameKeepsWhatCannotBeCopied(t *testing.T) {
	skipInGuest(t)
	inRunAndBox(t, lockedProject, func(c cowCaller, open func(...string) cowSession) {
		c.makeSocket("d/sub/socket")
		s := open()
		s.do(renameFunction + "rename d e")
		s.apply().exits(0).hasInStderr("could not see or move them: ").hasInStderr("d/sub/socket")
		c.outside(`chmod -R u+rwx .; cat ?/key ?/vault/inner ?/x ?/sub/y; test -S d/sub/socket -a ! -e d/x`).prints("key\ninner\nx\ny\n")
		if c.isCopy() {
			s = open()
			s.do("rm -r d") // it holds nothing else, so there is no change to apply
			s.apply().exits(0).hasInStderr("could not see or move them: d/sub/socket")
		}
	})
}

func TestCowCopyHarmsNothingThatItLeftOut(t *testing.T) {
	skipInGuest(t)
	scripts := []string{"rm -r d; echo > d", "rm -r d; ln -s a d", "echo > d/sub/socket", "mkdir d/sub/socket"}
	if !isRoot() {
		scripts = append(scripts, "echo > d/key", "echo > d/vault/inner", "rmdir d/vault; echo > d/vault")
	}
	inRunAndBox(t, lockedProject, func(c cowCaller, open func(...string) cowSession) {
		if !c.isCopy() {
			return
		}
		c.makeSocket("d/sub/socket")
		for _, script := range scripts {
			s := open()
			s.do("chmod 700 d/vault; echo new > a; " + script)
			c.outside("touch -h d/key d/sub/socket").exits(0)
			s.apply().exits(125).hasInStderr("could not see")
			s.force().exits(125).hasInStderr("could not see")
			c.outside(`cat a; test -S d/sub/socket; rm -r "$LOCKRUN_HOME"/data/changes`).prints("a\n")
		}
		s := open()
		s.do("echo > d/sub/socket")
		s.apply().exits(125)
		c.outside("mv d/sub/socket aside").exits(0)
		s.force().exits(0)
		c.outside(`chmod -R u+rwx .; cat d/key d/vault/inner d/sub/socket`).prints("key\ninner\n\n")
	})
}

func TestCowCopyKeepsProtectedPaths(t *testing.T) {
	skipInGuest(t)
	onOverlayAndCopy(t, cowProject, func(c cowCaller) {
		c.setenv("LOCKRUN_HOME", c.path("d/lockrun"))
		kept := c.write("d/lockrun/data/kept", "kept")
		if c.isCopy() {
			c.run(c.command("rm -r d; echo > d", "--apply=success")...).exits(125).hasInStderr("could not see")
			c.run("changes", "apply", "--force").isRefused("would destroy " + c.path("d/lockrun"))
		}
		c.run(c.command("rm -rf d || true", "--apply=success")...).exits(0)
		c.wantFile(kept, "kept")
		c.wantNoFile("d/x")
	})
}

func TestCowKeepsHiddenPaths(t *testing.T) {
	skipInGuest(t)
	needMounts(t)
	inRunAndBox(t, cowProject, func(c cowCaller, open func(...string) cowSession) {
		if c.isCopy() {
			return
		}
		for _, script := range []string{"rm -rf d", "mv d e", "rm -rf d; echo > d", "rm -f d/sub/y; echo > d/sub/y"} {
			c.outside(`rm -rf d e "$LOCKRUN_HOME"/data/changes; mkdir -p d/sub; echo x > d/x; echo y > d/sub/y`).exits(0)
			s := open("--hide", "d/sub/y")
			c.outside("sed -i s/y/saved/ d/sub/y").exits(0)
			if s.do(script); s.apply().Code != 0 {
				s.force()
			}
			c.wantFile("d/sub/y", "saved\n")
		}
	})
}

// mapDirty maps a file, and dirties its page as a running program would have.
func (c *caller) mapDirty(name string) []byte {
	file, err := os.OpenFile(c.path(name), os.O_RDWR, 0)
	testbed.Must(c.t, err)
	defer file.Close()
	page, err := unix.Mmap(int(file.Fd()), 0, 2, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	testbed.Must(c.t, err)
	c.t.Cleanup(func() { _ = unix.Munmap(page) })
	page[0] = '1'
	return page
}

func TestCowNoticesWritesThroughAMapping(t *testing.T) {
	inRunAndBox(t, "", func(c cowCaller, open func(...string) cowSession) {
		inMemory, err := os.MkdirTemp("/dev/shm", "lockrun-test-")
		testbed.Must(c.t, err)
		defer func() { _ = os.RemoveAll(inMemory) }()
		dirs := []string{c.dir, inMemory, c.mkdir(c.home + "/large")}
		if testing.Short() {
			dirs = dirs[:1]
		} else {
			c.outside("cd ../large; touch $(seq 600)").exits(0)
		}
		for _, c.dir = range dirs {
			c.write("a", "a\n")
			c.write("b", "b\n")
			written, idle := c.mapDirty("a"), c.mapDirty("b")
			s := open()
			s.do("echo inside | tee -a a >> b")
			written[0] = '2'
			s.apply().exits(125).hasInStderr("conflict: " + c.path("a") + " changed")
			c.wantFile("a", "2\n")

			idle[0] = '2'
			c.run("changes", "apply").exits(125).hasInStderr(c.path("b"))
			s.force().exits(0)
			c.wantFile("a", "1\ninside\n")
		}
		c.dir = dirs[0]
	})
}

func TestCowNoticesASwappedDirectory(t *testing.T) {
	skipInGuest(t)
	inRunAndBox(t, cowProject+"; cp -a d ../spare; echo other > ../spare/x; cp -a . ../twin; echo other > ../twin/a", func(c cowCaller, open func(...string) cowSession) {
		s := open()
		s.do("echo inside > d/x")
		c.outside("touch new d/new").exits(0)
		s.apply().exits(0)

		s = open()
		s.do("echo again > d/x")
		c.outside("mv d ../old; mv ../spare d; touch d/new").exits(0)
		s.apply().exits(125).hasInStderr("conflict: " + c.path("d/x"))

		s = open()
		s.do("echo inside > a")
		c.outside("cd ..; mv project gone; mv twin project").exits(0)
		s.apply().exits(125).hasInStderr("conflict: " + c.path("a"))
		c.wantFile("a", "other\n")
	})
}

func TestCowRefusesOverlappingShares(t *testing.T) {
	skipInGuest(t)
	needMounts(t)
	c := newCowCaller(t, isolation(), "mkdir -p p/d bound; ln -s p/d link")
	c.afterMounting("mount --bind p/d bound")
	for _, shares := range []string{
		"--cow p:/p --cow p/d:/q", "--cow p:/p --cow p:/q", "--cow p --cow link:/q", "--cow p --cow bound",
		"--cow p:/p --cow p/d:/q --isolation landlock",
	} {
		c.inside("echo ran", strings.Fields(shares)...).isRefused("overlap on the host")
	}
	c.nameBox().do("create", "--cow", "p:/p", "--cow", "p/d:/q").isRefused("overlap on the host")
	for _, shares := range []string{"--cow p --cow p/d", "--cow p --cow p", "--cow p -w p/d", "-w p --cow p/d", "--cow p -r p:/q"} {
		c.inside("rm -f p/1 p/d/2; echo 1 > p/1; echo 2 > p/d/2", append(strings.Fields(shares), "--apply=success")...).exits(0)
		c.outside("cat p/1 p/d/2; rm p/1 p/d/2").prints("1\n2\n")
	}
}

func TestCowTakesAWritableShareForTheHost(t *testing.T) {
	skipInGuest(t)
	needMounts(t)
	c := newCowCaller(t, isolation(), "mkdir -p p/d")
	for _, share := range []string{"p/d:/w/p/d", "p:/w/p", ".:/w"} {
		options := []string{"--cow", "p:/p", "-w", share, "--apply=success"}
		c.inside("echo 1 > /p/1; echo 2 > /w/p/d/2", options...).exits(0)
		c.inside("rm -r /p/1 /p/d; echo 3 > /w/p/d/3", options...).exits(125).hasInStderr("conflict: " + c.path("p/d/3"))
		c.outside("cat p/1 p/d/2 p/d/3; rm p/1 p/d/*").prints("1\n2\n3\n")
	}
}
