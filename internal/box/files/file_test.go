package files

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"strings"
	"testing"
	"testing/iotest"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/nsexec"
	"github.com/lockrun/lockrun/test/testbed"
)

func TestWriteThenRead(t *testing.T) {
	f := newFixture(t, asNobody)
	for _, content := range []string{"", "\xff\x00", strings.Repeat("0123456", batchBytes/2), "short"} {
		must(t, f.write("a/b/../c/file", content))
		var out strings.Builder
		if must(t, f.Read(f.box+"/a/c/file", &out)); out.String() != content {
			t.Errorf("read %d bytes, want %d", out.Len(), len(content))
		}
	}
	f.wantNames(f.box+"/a/c", "file")
	f.wantMode(f.box+"/a/c", 0o755)
	f.wantMode(f.box+"/a/c/file", 0o644)
}

func TestWriteKeepsTheModeButNotSetuid(t *testing.T) {
	f := newFixture(t)
	must(t, unix.Chmod(testbed.WriteFile(t, f.box+"/tool", "old", 0o755), 0o6750))
	must(t, errors.Join(os.Symlink("tool", f.box+"/link"), os.Symlink("new/target", f.box+"/dangling")))
	must(t, errors.Join(f.write("link", "new"), f.write("dangling", "made")))
	f.wantFile(f.box+"/tool", "new")
	f.wantMode(f.box+"/tool", 0o750)
	f.wantFile(f.box+"/new/target", "made")
}

func TestFailedWriteChangesNothing(t *testing.T) {
	small := func(f *fixture, p *nsexec.Plan) {
		p.Call(unix.SYS_PRLIMIT64, 0, unix.RLIMIT_FSIZE, nsexec.Value(p, unix.Rlimit{Cur: 3 << 20, Max: 3 << 20}), 0)
	}
	f := newFixture(t, asNobody, small)
	must(t, f.write("file", "old"))
	large := strings.Repeat("x", 2<<20)
	f.wantError(f.Write("file", io.MultiReader(strings.NewReader(large), iotest.ErrReader(io.ErrUnexpectedEOF))), "write file: unexpected EOF")
	f.wantError(f.write("file", large+"x"+large), "write file: ")
	f.room = 10
	if err := f.write("file", "eleven long"); !errors.Is(err, unix.ENOSPC) {
		t.Errorf("got %v", err)
	}
	must(t, os.Chmod(f.box+"/file", 0o444))
	f.wantError(f.write("file", ""), "permission denied")
	f.wantFile(f.box+"/file", "old")
	f.wantNames(f.box, "file")
}

// refusing makes a system call fail when an argument has a flag, as it does on an older kernel.
func refusing(number, argument int, flag uint32, errno unix.Errno) func(*fixture, *nsexec.Plan) {
	const load, numberOffset, argumentsOffset = unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, 0, 16
	filter := [...]unix.SockFilter{
		{Code: load, K: numberOffset},
		{Code: unix.BPF_JMP | unix.BPF_JEQ, K: uint32(number), Jf: 3},
		{Code: load, K: uint32(argumentsOffset + 8*argument)},
		{Code: unix.BPF_JMP | unix.BPF_JSET, K: flag, Jf: 1},
		{Code: unix.BPF_RET, K: unix.SECCOMP_RET_ERRNO | uint32(errno)},
		{Code: unix.BPF_RET, K: unix.SECCOMP_RET_ALLOW},
	}
	return func(_ *fixture, p *nsexec.Plan) {
		p.Call(unix.SYS_PRCTL, unix.PR_SET_NO_NEW_PRIVS, 1)
		p.Call(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, 0, nsexec.Value(p, [2]uint64{uint64(len(filter)), p.Pointer(nsexec.Value(p, filter))}))
	}
}

func TestWritingOnOlderKernels(t *testing.T) {
	for name, older := range map[string]func(*fixture, *nsexec.Plan){
		"no O_TMPFILE":            refusing(unix.SYS_OPENAT, 2, unix.O_TMPFILE&^unix.O_DIRECTORY, unix.EOPNOTSUPP),
		"no link by a descriptor": refusing(unix.SYS_LINKAT, 4, unix.AT_EMPTY_PATH, unix.ENOENT),
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, asNobody, onlyBoxWritable, older)
			must(t, errors.Join(f.write("file", "first"), f.write("file", "second"), f.Import("", false, tarOf(t, file("a"), file("dir/b"), file("a")))))
			f.wantError(f.Import("", false, tarOf(t, file("dir"), file("later"))), "dir: is a directory")
			f.room = 2 * batchBytes
			f.wantError(f.write("file", strings.Repeat("x", 3*batchBytes)), "no space")
			f.wantFile(f.box+"/file", "second")
			f.wantFile(f.box+"/dir/b", "xxx")
			f.wantNames(f.box, "a dir file")
		})
	}
}

func TestOnlyRegularFilesAreReadAndWritten(t *testing.T) {
	f := newFixture(t)
	must(t, errors.Join(unix.Mkfifo(f.box+"/fifo", 0o666), os.Symlink("/proc/self/exe", f.box+"/exe"), os.Symlink("loop", f.box+"/loop")))
	for path, message := range map[string]string{
		"fifo": "not a regular file", ".": "is a directory", "exe": "a link of /proc", "loop": "loop",
		"/proc/self/cwd/fifo": "a link of /proc", "fifo/\x1b": `fifo/\x1b: not a directory`,
	} {
		f.wantError(f.Read(path, io.Discard), message)
		f.wantError(f.write(path, "x"), message)
	}
	f.wantError(f.Read("/dev/zero", io.Discard), "not a regular file")
	f.wantError(f.write("new/", "x"), "is a directory")
	for _, err := range []error{f.Read("no", io.Discard), f.Export("no", nil, io.Discard), f.CopyOut("no", f.host), f.CopyIn(f.host+"/no", ".")} {
		if !errors.Is(err, fs.ErrNotExist) {
			t.Errorf("for a missing file, got %v", err)
		}
	}
	f.wantNames(f.box, "exe fifo loop")
}

func TestKernelsFilesAreReadFromInside(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("needs a UTS namespace")
	}
	f := newFixture(t, func(_ *fixture, p *nsexec.Plan) {
		p.Call(unix.SYS_UNSHARE, unix.CLONE_NEWUTS)
		p.Call(unix.SYS_SETHOSTNAME, "inside", 6)
	})
	var out strings.Builder
	if must(t, f.Read("/proc/sys/kernel/hostname", &out)); out.String() != "inside\n" {
		t.Errorf("got %q", out.String())
	}
	f.wantError(f.Export("/proc", nil, io.Discard), "box read")
}

func TestLandlockBindsEveryOperation(t *testing.T) {
	for _, confined := range []bool{false, true} {
		f := newFixture(t, func(f *fixture, p *nsexec.Plan) {
			if confined {
				onlyBoxWritable(f, p)
			}
		})
		secret := testbed.WriteFile(t, f.host+"/dir/secret", "secret", 0o640)
		must(t, os.Symlink(f.host+"/dir", f.box+"/out"))
		for name, err := range map[string]error{
			"read": f.Read("out/secret", io.Discard), "write": f.write("out/secret", "new"), "export": f.Export("out", nil, io.Discard),
			"import": f.Import("out", false, tarOf(t, file("new"))), "copy in": f.CopyIn(secret, "out/copy"), "copy out": f.CopyOut("out/secret", f.host),
		} {
			if errors.Is(err, fs.ErrPermission) != confined || !confined && err != nil {
				t.Errorf("%s, confined %t: %v", name, confined, err)
			}
		}
		must(t, errors.Join(f.write("mine/file", "1"), f.write("mine/file", "2")))
		// Landlock would not stop a chmod of a directory that is there already.
		must(t, f.Import(f.host, false, tarOf(t, directoryEntry("dir", 0o777))))
		f.wantMode(f.host+"/dir", 0o755)
		if confined {
			f.wantFile(secret, "secret")
			f.wantNames(f.host+"/dir", "secret")
		}
	}
}
