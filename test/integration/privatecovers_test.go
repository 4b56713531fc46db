package integration

import (
	"os"
	"strings"
	"testing"

	"github.com/lockrun/lockrun/test/testbed"
)

func TestCoversOnPrivateSpaceAreRefused(t *testing.T) {
	needMounts(t)
	skipInGuest(t)
	c := newCaller(t)
	c.write("build/key", "host's")
	c.write(c.home+"/.profile", "host's")
	kept, rootfs := c.mkdir(c.top+"/kept"), testbed.Busybox(t)
	for options, words := range map[string]string{
		"--tmpfs /scratch --protect /scratch/file":           "--tmpfs /scratch",
		"--tmpfs /scratch --protect /scratch":                "--tmpfs /scratch",
		"--tmpfs /scratch --protect /scratch/**":             "--tmpfs /scratch",
		"--tmpfs /scratch --hide /scratch/*.key":             "--tmpfs /scratch",
		"-w . --tmpfs build --protect build/key":             "/build, which starts empty",
		"-w . --tmpfs build --hide build/key":                "/build, which starts empty",
		"-w .:/app --tmpfs /app/build --protect build/key":   "--tmpfs /app/build",
		"--protect /tmp/lockrun-test-missing":                "private space",
		"--protect ~/missing":                                "private space",
		"--hide /dev/shm/lockrun-test-missing/*":             "private space",
		"--home " + kept + " --protect ~/.profile":           "--home",
		"--home " + kept + " --protect " + kept + "/file":    "--home",
		"--home " + kept + " --hide " + kept + "/*.key":      "--home",
		"--rootfs " + rootfs + " --protect /etc/passwd":      "root filesystem",
		"--rootfs " + rootfs + " --protect /etc/*":           "root filesystem",
		"--rootfs " + rootfs + " --protect /lockrun-missing": "private space",
	} {
		c.inside("true", strings.Fields(options)...).isRefused(words)
	}
	c.nameBox().do("create", "--hide", "/workspace/lockrun-test/**/.env").isRefused("--hide", "private space")
	b := c.newBox("-w", ".", "--protect", "build/key")
	b.do("update", "--tmpfs", "build").isRefused("--protect", "--tmpfs")
}

func TestCoversBesidePrivateSpaceStillApply(t *testing.T) {
	needMounts(t)
	skipInGuest(t)
	c := newCaller(t)
	c.write("build/key", "")
	c.write("key", "")
	c.write(c.home+"/.profile", "")
	c.inside("echo > build/key && echo > key", "-w", ".", "--tmpfs", "build", "--protect", "**/key").fails("Read-only")
	c.inside("echo > /scratch/app/key", "--tmpfs", "/scratch", "-w", ".:/scratch/app", "--protect", "/scratch/**/key").fails("Read-only")
	// These name the host's paths, which no share has.
	c.inside("true", "--hide", "~/.profile", "--protect", "~/.profile", "--protect", "~/missing/**", "--hide", "~/missing/*").exits(0)

	b := c.newBox("--protect", "build/key")
	b.do("stop").exits(0)
	testbed.Must(t, os.RemoveAll(c.path("build")))
	b.do("update", "-r", c.home+"/.profile").exits(0)
	b.do("start").exits(0)
}
