package images

import (
	"os"
	"strings"
	"testing"

	"github.com/lockrun/lockrun/test/testbed"
)

func TestRootOfABoxInstallsPackages(t *testing.T) {
	cache, _ := os.UserCacheDir()
	if _, err := os.Stat(cache + "/lockrun-test/debian.tar"); err != nil || testing.Short() {
		t.Skip("needs the image that test/images/debian builds")
	}
	forEachCaller(t, func(u *user, hasIDs bool) {
		archive, err := os.Open(cache + "/lockrun-test/debian.tar")
		testbed.Must(u.t, err)
		defer archive.Close()
		cmd := u.lockrun("image", "import", "-", "debian")
		cmd.Stdin = archive
		u.succeeded(testbed.Run(u.t, cmd))
		u.succeeded(u.run("box", "create", "dev", "--image", "debian"))
		defer u.run("image", "prune", "--all")
		defer u.run("box", "rm", "-f", "dev")
		inBox := func(script, want string, options ...string) {
			u.t.Helper()
			o := u.run(append(append([]string{"box", "exec", "dev"}, options...), "--", "sh", "-ec", script)...)
			if o.Code != 0 || o.Stdout != want {
				u.t.Errorf("want %q\n%v", want, o)
			}
		}
		inBox(`mkdir -p p/DEBIAN p/usr/bin; printf 'Package: hi\nVersion: 1\nArchitecture: all\nMaintainer: none\nDescription: hi\n' > p/DEBIAN/control
			printf '#!/bin/sh\necho hi\n' > p/usr/bin/hi; chmod 2755 p/usr/bin/hi
			dpkg-deb -b p hi.deb >&2; apt-get install -y ./hi.deb >&2; hi; stat -c %a /usr/bin/hi`, "hi\n2755\n")
		installForAnotherUser(u, hasIDs)
		if !hasIDs {
			if o := u.run("box", "exec", "dev", "-u", "nobody", "--", "true"); o.Code != 125 {
				u.t.Errorf("want a refusal of a second user\n%v", o)
			}
			return
		}
		inBox("useradd -m -G users guest; su guest -c 'id -un'", "guest\n")
		inBox("id -nG; touch ~/file; ! touch /usr/file; grep CapEff /proc/self/status", "guest users\nCapEff:\t0000000000000000\n", "-u", "guest")
	})
}

// installForAnotherUser follows "Installing packages" in docs/boxes.md. The box dev has the package hi, and its file.
func installForAnotherUser(u *user, hasIDs bool) {
	box := func(args string) testbed.Outcome { return u.run(append([]string{"box"}, strings.Fields(args)...)...) }
	u.succeeded(box("commit dev tools"))
	u.succeeded(box("create app --image tools -u nobody"))
	defer box("rm -f app")
	equal(u.t, "the committed package", u.succeeded(box("exec app -- hi")), "hi\n")
	if o := box("exec app -- dpkg -r hi"); !strings.Contains(o.Stderr, "superuser") {
		u.t.Errorf("want dpkg to refuse the box's own user\n%v", o)
	}
	removal := box("exec app -u root -- dpkg -r hi")
	if !hasIDs {
		if removal.Code != 125 || !strings.Contains(removal.Stderr, "make a box with -u root") {
			u.t.Errorf("want a refusal that names the other way\n%v", removal)
		}
		return
	}
	u.succeeded(removal)
	equal(u.t, "the status without the package", box("exec app -- hi").Code, 127)
	u.succeeded(box("exec app -u root -- apt-get install -y ./hi.deb"))
	equal(u.t, "the installed package", u.succeeded(box("exec app -- hi")), "hi\n")
}

func TestOwnersGoThroughExportAndImport(t *testing.T) {
	forEachCaller(t, func(u *user, hasIDs bool) {
		u.image("import", saved(u.t), "app")
		u.succeeded(u.run("box", "create", "dev", "--image", "app", "-u", "1000:1000"))
		defer u.run("box", "rm", "-f", "dev")
		unpack := func(archive string, args ...string) testbed.Outcome {
			cmd := u.lockrun(append([]string{"box", "import", "dev"}, args...)...)
			cmd.Stdin = strings.NewReader(archive)
			return testbed.Run(u.t, cmd)
		}
		archive := u.shell("mkdir -m 700 d; echo x > d/f; ln d/f d/hard; ln -s f d/link; tar -c --owner=:5 --group=:6 d")
		first := unpack(archive, "a", "--keep-owners")
		if !hasIDs {
			if first.Code != 125 || !strings.Contains(first.Stderr, "5:6: the box has no such ids") || u.run("box", "stat", "dev", "a").Code == 0 {
				u.t.Errorf("want a refusal that changes nothing\n%v", first)
			}
			return
		}
		u.succeeded(first)
		equal(u.t, "the status of a plain export of another's private files", u.run("box", "export", "dev", "a").Code, 125)
		archive = u.succeeded(u.run("box", "export", "dev", "a", "--keep-owners"))
		u.succeeded(unpack(archive, "b", "--keep-owners"))
		u.succeeded(unpack(archive, "c"))
		equal(u.t, "the status for a named user", unpack(archive, "e", "--keep-owners", "-u", "7").Code, 125)
		owners := u.run("box", "exec", "dev", "-u", "0", "--", "stat", "-c", "%u:%g", "b/d", "b/d/f", "b/d/hard", "b/d/link", "c/d/f")
		equal(u.t, "the owners", u.succeeded(owners), "5:6\n5:6\n5:6\n5:6\n1000:1000\n")

		// For an ordinary caller, the first -w path would swap the ids of this box's user and root.
		testbed.Must(u.t, os.Mkdir(u.dir+"/share", 0o777))
		if o := u.run("box", "update", "dev", "-w", u.dir+"/share"); (o.Code == 0) != (u.wrapper == nil) {
			u.t.Error(o)
		}
	})
}
