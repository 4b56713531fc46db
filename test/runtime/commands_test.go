package runtime_test

import (
	"encoding/json"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/opencontainers/runtime-spec/specs-go"
	"github.com/opencontainers/runtime-spec/specs-go/features"

	"github.com/lockrun/lockrun/test/testbed"
)

func TestListAndPs(t *testing.T) {
	needCgroups(t)
	b := newBundle(t, idle).up()
	pid := b.inspect().Pid
	b.lockrun("list", "--quiet").prints(b.id)
	b.lockrun("list").shows("STATUS", b.id, strconv.Itoa(pid), "running", b.dir)
	var states []specs.State
	b.lockrun("list", "--format", "json").decode(&states)
	equal(t, "list", states, []specs.State{b.inspect()})
	b.lockrun("list", "--format", "xml").fails("table or json")

	var pids []int
	b.lockrun("ps", "-f", "json", b.id).decode(&pids)
	if len(pids) != 2 || !slices.Contains(pids, pid) {
		t.Fatalf("ps lists %v; the first process is %d", pids, pid)
	}
	equal(t, "rows of ps", strings.Count(b.lockrun("ps", b.id, "-e", "-o", "pid,args").shows("sleep 1000").Stdout, "\n"), 3)
}

func TestSpec(t *testing.T) {
	dir := testbed.TempDir(t)
	finish(t, testbed.Lockrun(t, "spec", "--rootless", "--bundle", dir)).ok()
	var spec specs.Spec
	testbed.Must(t, json.Unmarshal([]byte(testbed.ReadFile(t, dir+"/config.json")), &spec))
	equal(t, "user namespace", slices.Contains(spec.Linux.Namespaces, specs.LinuxNamespace{Type: specs.UserNamespace}), true)
	finish(t, testbed.Lockrun(t, "spec", "--bundle", dir)).fails("exists")
}

func listFeatures(t *testing.T) (list features.Features) {
	finish(t, testbed.Lockrun(t, "features")).decode(&list)
	return list
}

func TestFeaturesTellTheTruth(t *testing.T) {
	list := listFeatures(t)
	equal(t, "Intel RDT", *list.Linux.IntelRdt.Enabled, false)
	equal(t, "checkpoint", list.Annotations["org.opencontainers.runc.checkpoint.enabled"], "false")
	equal(t, "hooks and namespaces", []int{len(list.Hooks), len(list.Linux.Namespaces)}, []int{6, 8})

	b := newBundle(t, "true")
	b.Process.Capabilities.Bounding = list.Linux.Capabilities
	for _, option := range list.MountOptions {
		if !slices.Contains([]string{"bind", "rbind", "remount", "idmap", "ridmap"}, option) {
			b.Mounts = append(b.Mounts, specs.Mount{Destination: "/mnt/" + option, Type: "tmpfs", Source: "tmpfs", Options: []string{option}})
		}
	}
	equal(t, "warnings", b.run().ok().Stderr, "")
}

func TestVersionAndHelp(t *testing.T) {
	finish(t, testbed.Lockrun(t, "--version")).shows("lockrun version ", "\ncommit: ", "\nspec: "+specs.Version)
	finish(t, testbed.Lockrun(t, "help")).shows("create", "--systemd-cgroup")
	finish(t, testbed.Lockrun(t, "exec", "--help")).shows("--preserve-fds")
	finish(t, testbed.Lockrun(t, "start")).fails("usage: lockrun start")
	finish(t, testbed.Lockrun(t, "--debug", "nope")).exits(3).says("unknown command", "nope")
	finish(t, testbed.Lockrun(t, "--rootless", "perhaps", "list")).fails("--rootless")
	finish(t, testbed.Lockrun(t, "--log-format", "xml", "list")).fails("--log-format")
}

// Docker picks the statuses 127 and 126 by these words, which containerd reads from the log.
func TestErrorsReachTheJSONLog(t *testing.T) {
	b := newBundle(t, "")
	b.file("/plain", "")
	b.globals = []string{"--log", "log.json", "--log-format", "json", "--debug"}
	for program, words := range map[string]string{
		"missing": "executable file not found", "/missing": "no such file or directory", "/plain": "permission denied", "/etc": "permission denied",
	} {
		b.Process.Args = []string{program}
		b.create().exits(1).says(words)
		var entry struct{ Level, Msg, Time string }
		for line := range strings.Lines(testbed.ReadFile(t, b.dir+"/log.json")) {
			testbed.Must(t, json.Unmarshal([]byte(line), &entry))
		}
		if entry.Level != "error" || entry.Time == "" || !strings.Contains(entry.Msg, words) {
			t.Errorf("%s: the log ends with %+v", program, entry)
		}
		b.isGone()
	}
}
