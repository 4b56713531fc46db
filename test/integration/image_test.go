package integration

import (
	"fmt"
	"testing"

	"github.com/lockrun/lockrun/test/testbed"
)

// importImage gives the caller a new image store, with an image "app" that is busybox plus these layers.
func (c *caller) importImage(config string, layers ...[]byte) {
	c.t.Helper()
	c.setenv("LOCKRUN_HOME", c.top+"/store")
	base := []byte(testbed.ReadFile(c.t, testbed.BusyboxTar(c.t)))
	c.run("image", "import", testbed.SavedImage(c.t, config, append([][]byte{base}, layers...)...), "app").exits(0)
	c.t.Cleanup(func() { c.run("image", "rm", "app").exits(0) })
}

func TestImageLayers(t *testing.T) {
	c := newCaller(t)
	twice := testbed.Layer(t, "t/twice text=again")
	c.importImage("{}",
		testbed.Layer(t, "t/gone", "t/opaque/old", "t/sticky/ mode=1777", "t/usr/bin/", "t/bin symlink=usr/bin", "t/file text=x"), twice,
		testbed.Layer(t, "t/.wh.gone", "t/opaque/.wh..wh..opq", "t/opaque/new", "t/sticky/a", "t/bin/tool", "t/link link=t/file", "t/twice text=other"), twice)
	c.inside("cd /t; echo * opaque/* usr/bin/*; stat -c %a sticky; cat twice; test file -ef link", "--image", "app").
		prints("bin file link opaque sticky twice usr opaque/new usr/bin/tool\n1777\nagain")
}

func TestImageNeverChanges(t *testing.T) {
	c := newCaller(t)
	c.importImage("{}", testbed.Layer(t, "t/file text=x", "t/dir/a"))
	for range 2 {
		c.inside("cd /t; echo * dir/*; cat file; echo y >> file; rm -r dir; mkdir dir; touch new; ls dir; cat file", "--image", "app").
			prints("dir file dir/a\nxxy\n")
	}
}

func TestImageOfManyLayers(t *testing.T) {
	for _, count := range []int{128, 129} { // the most that are stacked, and the fewest that are flattened
		t.Run(fmt.Sprint(count), func(t *testing.T) {
			if testing.Short() && !isRoot() {
				t.Skip("starts a process for each layer")
			}
			c := newCaller(t)
			var layers [][]byte
			for i := range count - 1 {
				layers = append(layers, testbed.Layer(t, fmt.Sprint("t/", i), fmt.Sprint("last text=", i)))
			}
			c.importImage("{}", layers...)
			c.inside("ls /t | wc -l; cat /last", "--image", "app").prints(fmt.Sprintf("%d\n%d", count-1, count-2))
		})
	}
}

func TestImageConfiguration(t *testing.T) {
	skipIfShort(t)
	c := newCaller(t)
	c.importImage(`{"Env":["PATH=/opt:/bin","A=image","B=image"],"User":"guest","WorkingDir":"/made/here","Entrypoint":["tool","first"],"Cmd":["default"]}`,
		testbed.Layer(t, "opt/tool mode=755 text=#!/bin/sh%0aecho%20$*%20$A%20$B%20$(id%20-u)%20$HOME%20$(pwd)%0a"))
	c.run("--image", "app").prints("first default image image 1234 /home/guest /made/here\n")
	c.run("--image", "app", "-e", "B=mine", "-u", "root", "-C", "/etc", "--", "given").prints("first given image mine 0 /root /etc\n")
	c.run("--image", "app", "--entrypoint", "echo").prints("\n")
	c.run("--image", "app", "-u", "stranger").isRefused("stranger")
}

func TestImageWithoutACommand(t *testing.T) {
	skipIfShort(t)
	c := newCaller(t)
	c.importImage("null")
	c.run("--image", "app").isRefused("no command")
	c.run("--image", "app", "--", "python3").exits(127)
	c.run("--image", "Not/A/Name", "--", "true").isRefused("not an image name")
}
