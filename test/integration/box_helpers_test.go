package integration

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/test/testbed"
)

// testBox is a box that is removed when its test ends.
type testBox struct {
	*caller
	name string
}

var boxCount atomic.Int32

// box runs `lockrun box`.
func (c *caller) box(args ...string) outcome {
	c.t.Helper()
	return c.run(append([]string{"box"}, args...)...)
}

// nameBox picks a name for a box that the test will create, and removes that box when the test ends.
func (c *caller) nameBox() testBox {
	b := testBox{c, fmt.Sprintf("box-%d-%d", os.Getpid(), boxCount.Add(1))}
	c.t.Cleanup(func() { c.box("rm", "-f", b.name).exits(0) })
	return b
}

func (c *caller) newBox(options ...string) testBox {
	c.t.Helper()
	b := c.nameBox()
	if b.do("create", options...).prints(b.name + "\n"); c.t.Failed() {
		c.t.FailNow()
	}
	return b
}

// do runs a `lockrun box` subcommand on the box.
func (b testBox) do(verb string, args ...string) outcome {
	b.t.Helper()
	return b.box(slices.Concat([]string{verb, b.name}, args)...)
}

// exec runs a script in the box.
func (b testBox) exec(script string, options ...string) outcome {
	b.t.Helper()
	return b.do("exec", shell(script, options...)...)
}

// begin starts a subcommand on the box, and does not wait for it.
func (b testBox) begin(verb string, args ...string) *testbed.Process {
	b.t.Helper()
	return testbed.Start(b.t, b.lockrun(slices.Concat([]string{"box", verb, b.name}, args)...))
}

type boxInfo struct {
	State, Workdir, Dir string
	Pid, Commands       int
	Expires             time.Time
	Degraded            []string
}

func (b testBox) inspect() (info boxInfo) {
	b.t.Helper()
	testbed.Must(b.t, json.Unmarshal([]byte(b.do("inspect").exits(0).Stdout), &info))
	return info
}

func (b testBox) awaitState(state string) {
	b.t.Helper()
	testbed.WaitFor(b.t, "the box to be "+state, func() bool { return b.inspect().State == state })
}

// crash kills the box's keeper.
func (b testBox) crash() {
	b.t.Helper()
	pid := b.inspect().Pid
	if pid <= 0 {
		b.t.Fatal("the box has no keeper")
	}
	testbed.Must(b.t, unix.Kill(pid, unix.SIGKILL))
	b.awaitState("stopped")
}
