package faults_test

import (
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/test/testbed"
)

// operation is a lockrun command that either creates something or leaves nothing behind.
type operation struct {
	prepare func(s *site)
	// do creates the thing, list prints a line for each that exists, and undo removes it. The last two may be empty.
	do, list, undo string
	// tidy, if set, clears what a failure may leave.
	tidy string
	// exclusive is set if creating the thing fails while it already exists.
	exclusive bool
}

func operations() map[string]operation {
	withTar := func(s *site) {
		testbed.WriteFile(s.t, s.dir+"/image.tar", string(testbed.Layer(s.t, "etc/", "etc/a text=a", "etc/b text=b")), 0o644)
	}
	withBundle := func(s *site) { s.bundle("true") }
	withoutBox := func(s *site) { s.t.Cleanup(func() { s.ok("box", "rm", "--force", "NAME", "NAME-new") }) }
	withBox := func(s *site) {
		withoutBox(s)
		s.ok("box", "create", "NAME")
		s.ok("box", "exec", "NAME", "--", "sh", "-c", "mkdir dir; echo data >dir/file")
	}
	return map[string]operation{
		"run":                    {do: "-m 256M --max-output 1K -- true"},
		"run without namespaces": {do: "--isolation landlock -- true"},
		"run and apply":          {do: "--cow . --apply always -- mktemp -p .", list: "changes ls --json"},
		"run a container":        {prepare: withBundle, do: "run NAME", list: "list --quiet", exclusive: true},
		"create a container":     {prepare: withBundle, do: "create NAME", list: "list --quiet", undo: "delete NAME", exclusive: true},
		"create a box":           {prepare: withoutBox, do: "box create NAME", list: "box ls --quiet", undo: "box rm NAME", exclusive: true},
		"exec in a box":          {prepare: withBox, do: "box exec NAME -- true"},
		"snapshot a box":         {prepare: withBox, do: "box snapshot NAME tag", list: "box snapshot NAME", undo: "box snapshot --delete NAME tag"},
		"fork a box":             {prepare: withBox, do: "box fork NAME NAME-new", list: "box ls --quiet", undo: "box rm NAME-new", exclusive: true},
		"import an image":        {prepare: withTar, do: "image import image.tar NAME", list: "image ls --json", undo: "image rm NAME", tidy: "image prune"},
	}
}

// attempt is an operation at a site whose data directory is a small disk of its own.
type attempt struct {
	*site
	operation
	// none is what list prints while there is nothing.
	none string
}

func eachOperation(t *testing.T, test func(a attempt)) {
	t.Parallel()
	for name, op := range operations() {
		t.Run(name, func(t *testing.T) {
			a := attempt{site: newSite(t), operation: op}
			testbed.Must(t, unix.Mount("tmpfs", a.home, "tmpfs", 0, "mode=755,"+roomy))
			t.Cleanup(func() { testbed.Must(t, unix.Unmount(a.home, unix.MNT_DETACH)) })
			testbed.Must(t, unix.Mkdir(a.containerRoot(), 0o700)) // as in runc, list refuses a --root that is missing
			if op.prepare != nil {
				op.prepare(a.site)
			}
			a.none = a.line(op.list)
			test(a)
			a.line(op.do)
			a.line(op.undo)
			wantNoCgroup(t, a.name)
		})
	}
}

const roomy = "size=256m,nr_inodes=100k"

func (a attempt) remount(options string) {
	testbed.Must(a.t, unix.Mount("", a.home, "", unix.MS_REMOUNT, options))
}

func (a attempt) line(args string) string {
	a.t.Helper()
	if args == "" {
		return ""
	}
	return a.ok(strings.Fields(args)...)
}

func (a attempt) left() string {
	a.line(a.tidy)
	return strings.TrimPrefix(a.line(a.list), a.none)
}

// try runs the operation under a wrapper, and then frees the disk again. The operation must either succeed,
// or name the cause and leave nothing behind.
func (a attempt) try(cause string, wrapper ...string) (succeeded bool) {
	a.t.Helper()
	cmd := a.command(strings.Fields(a.do)...)
	wrapped := exec.Command("env", slices.Concat(wrapper, cmd.Args)...)
	wrapped.Dir, wrapped.Env = cmd.Dir, cmd.Env
	outcome := a.start(wrapped)()
	a.remount(roomy)
	if outcome.Code == 0 {
		a.line(a.undo)
	} else if !isOrderly(outcome) || !strings.Contains(strings.ToLower(outcome.Stderr), cause) {
		a.t.Errorf("want %q in an orderly failure: %v", cause, outcome)
	}
	if strings.Contains(outcome.Stderr, "lockrun changes apply") {
		a.line("changes apply")
	}
	if left := a.left(); left != "" {
		a.t.Fatalf("%s is left after %v", left, outcome)
	}
	return outcome.Code == 0
}

// The disk gets a little more room each time, so that each write is in turn the one that fails.
func TestFullDisk(t *testing.T) {
	for _, scarce := range []string{"blocks", "inodes"} {
		t.Run(scarce, func(t *testing.T) {
			eachOperation(t, func(a attempt) {
				testbed.WriteFile(a.t, a.home+"/ballast", "a size of 0 would be no limit", 0o644)
				for room, succeeded := uint64(0), false; !succeeded; room += 1 + room/32 {
					var disk unix.Statfs_t
					testbed.Must(a.t, unix.Statfs(a.home, &disk))
					a.remount(map[string]string{
						"blocks": fmt.Sprint("nr_blocks=", disk.Blocks-disk.Bfree+room), "inodes": fmt.Sprint("nr_inodes=", disk.Files-disk.Ffree+room),
					}[scarce])
					if succeeded = a.try("no space left"); room > 1000 {
						a.t.Fatal("it never succeeded")
					}
				}
			})
		})
	}
}

func TestReadOnlyDataDirectory(t *testing.T) {
	eachOperation(t, func(a attempt) {
		succeeded := a.try("read-only file system", "unshare", "--mount", "sh", "-ec", `mount -o remount,bind,ro "$LOCKRUN_HOME"; exec "$@"`, "sh")
		if storesNothing := a.list == "" && a.prepare == nil; storesNothing && !succeeded {
			a.t.Error("it should do without")
		}
	})
}

func TestNoDescriptorsLeft(t *testing.T) {
	eachOperation(t, func(a attempt) {
		for limit := 3; !a.try("too many open files", "prlimit", fmt.Sprint("--nofile=", limit)); limit++ {
			if limit > 256 {
				a.t.Fatal("it never succeeded")
			}
		}
	})
}

func TestManyCallersOnOneName(t *testing.T) {
	eachOperation(t, func(a attempt) {
		var callers []func() testbed.Outcome
		for range 64 {
			callers = append(callers, a.start(a.command(strings.Fields(a.do)...)))
		}
		won := 0
		for _, wait := range callers {
			if outcome := wait(); outcome.Code == 0 {
				won++
			} else if !a.exclusive || !isOrderly(outcome) || !strings.Contains(outcome.Stderr, "exists") {
				a.t.Error(outcome)
			}
		}
		if won == 0 || a.exclusive && a.undo != "" && won > 1 {
			a.t.Errorf("%d callers won", won)
		}
		if a.line(a.undo); a.left() != "" {
			a.t.Error("left behind:", a.left())
		}
	})
}
