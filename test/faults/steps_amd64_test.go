package faults_test

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/test/testbed"
)

// survey is a script that prints how the shell is confined. It leaves out what may differ harmlessly: the bounding set
// has no effect under no_new_privs, and a device that cannot be created is mounted instead.
const survey = `echo ran
	while read -r key value; do case $key in Uid:|Gid:|Groups:|Cap[IPEA]*|NoNewPrivs:|Seccomp*) echo $key $value; esac; done </proc/$$/status
	while read -r _ _ _ _ path options _; do case $path in */lockrun-*|/dev/null|/dev/zero|/dev/full|/dev/*random|/dev/tty) ;; *) echo $path $options; esac; done </proc/$$/mountinfo
	for path in /dev/shm/new /proc/$$/comm; do true 2>/dev/null >$path && echo writes $path; done; true`

// failEachStep runs lockrun once for each system call of its executors, with that call failing.
// No plan expects EIO, so the process must go no further. Some expect EPERM, and then the command
// must be confined as it usually is, unless lockrun says otherwise.
//
// Only make soak tries them all. Otherwise it is the first of each kind, and a share of the rest.
func (s *site) failEachStep(args ...string) {
	t := s.t
	s.ok(args...) // which fills the cache
	var usual trace
	if usual.run(t, s.command(args...)); usual.Code != 0 || !strings.Contains(usual.Stdout, "Seccomp: 2") {
		t.Fatal(usual.Outcome)
	}
	tried, injected, cgroups := 0, 0, []string{}
	for i, step := range usual.steps {
		errnos := []unix.Errno{unix.EIO, unix.EPERM}
		if os.Getenv("LOCKRUN_TEST_KILLS") == "" {
			if errnos = errnos[i%2:][:1]; step.nth > 1 && i%23 > 0 {
				continue
			}
		}
		for _, errno := range errnos {
			r := trace{fail: step, errno: errno}
			r.run(t, s.command(args...))
			if tried++; r.injected {
				injected++
			}
			if fault := r.fault(usual.Stdout); fault != "" {
				t.Errorf("%+v failed with %v, and %s: %v", step, errno, fault, r.Outcome)
			}
			cgroups = append(cgroups, fmt.Sprintf("lockrun-%d-", r.pid))
		}
	}
	wantNoCgroup(t, cgroups...)
	if t.Logf("%d steps; %d of %d faults struck", len(usual.steps), injected, tried); injected < tried*9/10 || injected < 10 {
		t.Error("too few")
	}
}

func (r *trace) fault(usual string) string {
	switch {
	case r.wentOn && r.errno == unix.EIO:
		return "the process went on to run a program"
	case strings.Contains(r.Stderr, "lockrun: degraded: "):
		return ""
	case !strings.HasPrefix(usual, r.Stdout), r.Code == 0 && r.Stdout != usual:
		return "the command was confined otherwise"
	case r.Code != 0 && !isOrderly(r.Outcome):
		return "lockrun did not say why it failed"
	}
	return ""
}

func TestFailedStepStopsARun(t *testing.T) {
	t.Parallel()
	for name, options := range map[string]string{
		"namespaces": "-w . --hide secret -m 256M -t 600",
		"landlock":   "-w . --isolation landlock -m 256M -t 600",
		"own root":   "--rootfs ROOT --cow .:/work --allow-host 127.0.0.1:1",
	} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t)
			testbed.WriteFile(t, s.dir+"/secret", "", 0o644)
			options = strings.Replace(options, "ROOT", testbed.Busybox(t), 1)
			s.failEachStep(append(strings.Fields(options), "--", "sh", "-c", survey)...)
		})
	}
}

func TestFailedStepStopsAContainer(t *testing.T) {
	s := newSite(t)
	s.bundle(survey)
	s.failEachStep("run", "NAME") // which also shows that no failure leaves the name taken
	wantNoCgroup(t, s.name)
}

func TestFailedStepStopsAnExec(t *testing.T) {
	s := newSite(t)
	s.bundle("exec sleep 1000")
	s.ok("run", "--detach", "NAME")
	s.failEachStep("exec", "NAME", "sh", "-c", survey)
}

// The tracer follows a box's keeper only if it sees it start, so one shell does it all.
func TestFailedStepStopsABox(t *testing.T) {
	s := newSite(t)
	s.shell = `$0 box create NAME -m 256M && $0 box exec NAME -- "$@"; status=$?; $0 box rm --force NAME || echo not removed; exit $status`
	s.failEachStep("sh", "-c", survey)
}
