package runtime_test

import (
	"encoding/json"
	"os"
	"strings"
	"testing"

	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/lockrun/lockrun/test/testbed"
)

var hookNames = []string{"prestart", "createRuntime", "createContainer", "startContainer", "poststart", "poststop"}

func (b *bundle) addHook(name, script string, timeout *int) {
	hook := specs.Hook{Path: "/bin/sh", Args: []string{"sh", "-c", script}, Env: []string{"PATH=/bin:/usr/bin", "NAME=" + name}, Timeout: timeout}
	// Unmarshal sets the one list that it is given, and leaves the others.
	testbed.Must(b.t, json.Unmarshal([]byte(toJSON(b.t, map[string][]specs.Hook{name: {hook}})), &b.Hooks))
}

func TestHooksRunInOrder(t *testing.T) {
	b := newBundle(t, idle)
	log := b.file("/log", "")
	for _, name := range hookNames {
		path := log
		if name == "startContainer" {
			path = "/log"
		}
		b.addHook(name, "echo $NAME $(readlink /proc/self/ns/uts) $(cat) >>"+path, nil)
	}
	b.create().ok()
	pid := b.inspect().Pid
	equal(t, "hooks run by create", strings.Count(testbed.ReadFile(t, log), "\n"), 3)
	b.lockrun("start", b.id).ok()
	host, inside := namespaceOf(t, os.Getpid(), "uts"), namespaceOf(t, pid, "uts")
	b.lockrun("delete", "--force", b.id).ok()

	type call struct {
		name, namespace string
		status          specs.ContainerState
		pid             int
	}
	var calls []call
	for line := range strings.Lines(testbed.ReadFile(t, log)) {
		var state specs.State
		fields := strings.SplitN(line, " ", 3)
		testbed.Must(t, json.Unmarshal([]byte(fields[2]), &state))
		equal(t, "id and bundle", []string{state.ID, state.Bundle}, []string{b.id, b.dir})
		calls = append(calls, call{fields[0], fields[1], state.Status, state.Pid})
	}
	equal(t, "calls", calls, []call{
		{"prestart", host, "created", pid}, {"createRuntime", host, "created", pid}, {"createContainer", inside, "created", 1},
		{"startContainer", inside, "created", 1}, {"poststart", host, "running", pid}, {"poststop", host, "stopped", 0},
	})
}

func TestFailingHookEndsTheContainer(t *testing.T) {
	for _, name := range hookNames[:5] {
		b := newBundle(t, "sleep 1000")
		b.addHook(name, "echo its reason >&2; exit 9", nil)
		b.addHook("poststop", "touch "+b.dir+"/cleaned", nil)
		b.run().fails(name+" hook", "exit status 9", "its reason")
		b.isGone()
		equal(t, "poststop ran after "+name, exists(b.dir+"/cleaned"), true)
	}
}

func TestHookThatFailsInStartDestroysTheContainer(t *testing.T) {
	for _, name := range []string{"startContainer", "poststart"} {
		b := newBundle(t, "sleep 1000")
		b.addHook(name, "exit 9", nil)
		b.addHook("poststop", "echo ran >>"+b.dir+"/poststop", nil)
		b.create().ok()
		pid := b.inspect().Pid
		b.lockrun("start", b.id).fails(name+" hook", "exit status 9")
		b.isGone()
		equal(t, "alive after "+name, alive(pid), false)
		b.lockrun("delete", "--force", b.id).ok() // as an engine does next
		equal(t, "poststop after "+name, testbed.ReadFile(t, b.dir+"/poststop"), "ran\n")
	}
}

func TestPoststartHookMayDeleteTheContainerAndFail(t *testing.T) {
	b := newBundle(t, "sleep 1000")
	b.addHook("poststart", testbed.Binary(t)+" --root state delete --force "+b.id+"; exit 9", nil)
	b.addHook("poststop", "echo ran >>"+b.dir+"/poststop", nil)
	b.create().ok()
	b.lockrun("start", b.id).fails("exit status 9")
	equal(t, "poststop", testbed.ReadFile(t, b.dir+"/poststop"), "ran\n")
}

func TestFailingPoststopHookOnlyWarns(t *testing.T) {
	b := newBundle(t, "true")
	b.addHook("poststop", "exit 9", nil)
	b.run().ok().says("poststop hook")
	b.isGone()
}

func TestHookTimeout(t *testing.T) {
	for _, name := range []string{"createRuntime", "startContainer"} {
		b := newBundle(t, "true")
		b.addHook(name, "exec sleep 1000", new(1))
		b.run().fails(name+" hook", "timeout")
	}
}

func TestHookCanEnterTheContainersNamespaces(t *testing.T) {
	b := newBundle(t, "hostname")
	user := "--user --preserve-credentials"
	if isRoot {
		user = ""
	}
	b.addHook("createRuntime", `nsenter --target $(sed 's/.*"pid":\([0-9]*\).*/\1/') --uts `+user+" hostname hooked", nil)
	b.run().prints("hooked")
}
