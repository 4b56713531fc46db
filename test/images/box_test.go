package images

import (
	"os"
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
