package faults_test

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/lockrun/lockrun/test/testbed"
)

const nobody = 65534

// oldSite runs scripts as one user, with an older kernel's answers.
type oldSite struct {
	*site
	kernel *kernel
	uid    uint32
}

// on runs a test for each of these kernels and users. make soak adds every other version.
func on(t *testing.T, kernels []kernel, uids []uint32, test func(s *oldSite)) {
	t.Parallel()
	if os.Getenv("LOCKRUN_TEST_KILLS") != "" {
		kernels = []kernel{{version: 513, noLandlock: true}, {version: 600, noLandlock: true}, {version: 600}}
		for v := version(513); v <= 519; v++ {
			kernels = append(kernels, kernel{version: v})
		}
	}
	for _, k := range kernels {
		for _, uid := range uids {
			t.Run(fmt.Sprintf("%v as %d", &k, uid), func(t *testing.T) {
				s := &oldSite{newSite(t), &kernel{k.version, k.noLandlock, map[string]bool{}}, uid}
				testbed.Must(t, os.Chown(s.dir, int(uid), int(uid)))
				testbed.Must(t, os.Chown(s.home, int(uid), int(uid)))
				test(s)
			})
		}
	}
}

var (
	oldest = []kernel{{version: 513}}
	// eachABI has a kernel for each of Landlock's ABIs 0, 1 and 2.
	eachABI = []kernel{{version: 515, noLandlock: true}, {version: 513}, {version: 519}}

	root, rootAndUser = []uint32{0}, []uint32{0, nobody}
)

// preamble makes lockrun a command, and has it remove the boxes however the script ends.
const preamble = `set -e; lockrun() { "$0" "$@"; }
	trap '[ ! -d $LOCKRUN_HOME/data/boxes ] || lockrun box rm --force none $(ls $LOCKRUN_HOME/data/boxes)' EXIT
	`

// moves renames and links between directories. Unlike mv, Perl does not fall back on copying.
const moves = `perl -e 'mkdir $_ for "a", "b"; open F, ">a/f"; print rename("a/f", "b/f") && link("b/f", "a/l") ? "moved\n" : "$!\n"'`

// prints runs a script, which must succeed with this output. $MOVES is [moves]. It returns stderr.
func (s *oldSite) prints(script, want string, variables ...string) string {
	s.t.Helper()
	s.shell = preamble + strings.ReplaceAll(script, "NAME", s.name)
	cmd := s.command()
	s.shell = ""
	cmd.Env = append(append(cmd.Env, "MOVES="+moves), variables...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: s.uid, Gid: s.uid}}
	r := trace{kernel: s.kernel}
	if r.run(s.t, cmd); r.Code != 0 || r.Stdout != want {
		s.t.Errorf("want %q from %v", want, r.Outcome)
	}
	return r.Stderr
}

// says checks that some words are in stderr if they should be, and only then.
func (s *oldSite) says(stderr, words string, should bool) {
	s.t.Helper()
	if strings.Contains(stderr, words) != should {
		s.t.Errorf("want %q to be there: %v, in:\n%s", words, should, stderr)
	}
}

// wasRefused checks that the kernel had reason to refuse a feature, if it lacks it. Otherwise the test proves nothing.
func (s *oldSite) wasRefused(name string) {
	s.t.Helper()
	f := features[slices.IndexFunc(features, func(f feature) bool { return f.name == name })]
	if s.kernel.version < f.since && !s.kernel.refused[name] {
		s.t.Error("nothing asked for", name)
	}
}

func (s *oldSite) hasCgroup2() bool {
	_, err := os.Stat("/sys/fs/cgroup/cgroup.controllers")
	return s.uid == 0 && err == nil
}

func (s *oldSite) hasUnmappedLayers() bool { return s.uid == 0 && s.kernel.version < 519 }

const (
	unmappedLayers = "overlayfs takes no id-mapped layers"
	renamesRefused = "Landlock refuses to rename"
)

func TestOldKernelRenamesWithNamespaces(t *testing.T) {
	on(t, eachABI, rootAndUser, func(s *oldSite) {
		abi := s.kernel.landlockABI()
		stderr := s.prints(`mkdir w; echo kept >file
			lockrun -w w --result result -- sh -c 'for dir in w /tmp; do (cd $dir; eval "$0"); done; echo lost >/dev/stdin; ! echo lost >file' "$MOVES" <file
			cat file; grep -o 'landlock_abi": *[0-9]*' result | tr -d ' '; cat result >&2`, fmt.Sprintf("moved\nmoved\nkept\nlandlock_abi\":%d\n", abi))
		_, degraded, _ := strings.Cut(stderr, `"degraded"`)
		s.says(degraded, "Landlock would refuse to rename", abi == 1)
		s.says(degraded, "has no Landlock", abi == 0)
		s.wasRefused("MFD_EXEC")
		s.prints(`lockrun --strict -- true || echo $?`, map[bool]string{true: "125\n"}[abi < 2])
	})
}

func TestOldKernelReportsRenamesWithoutNamespaces(t *testing.T) {
	on(t, eachABI, rootAndUser, func(s *oldSite) {
		abi := s.kernel.landlockABI()
		stderr := s.prints(`mkdir w; echo kept >file
			lockrun --isolation landlock -w w -- sh -c 'cd w; eval "$0"; chmod 700 a; stat -c %a a; perl -e "truncate q(../file), 0"' "$MOVES" || echo $?
			cat file`, []string{"125\n", "Invalid cross-device link\n700\n", "moved\n700\n"}[abi]+"kept\n")
		if s.says(stderr, renamesRefused, abi == 1); abi > 0 {
			s.wasRefused("SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV")
			s.wasRefused("SECCOMP_IOCTL_NOTIF_SET_FLAGS")
		}
	})
}

func TestOldKernelBuildsRust(t *testing.T) {
	sysroot, err := exec.Command("rustc", "--print", "sysroot").Output()
	if err != nil {
		t.Skip("needs rustc")
	}
	on(t, []kernel{{version: 515}}, root, func(s *oldSite) {
		testbed.WriteFile(s.t, s.dir+"/Cargo.toml", "[package]\nname = 'greet'\nversion = '0.1.0'\n", 0o644)
		testbed.WriteFile(s.t, s.dir+"/src/lib.rs", `pub const WORD: &str = "hello";`, 0o644)
		testbed.WriteFile(s.t, s.dir+"/src/main.rs", `extern crate greet; fn main() { println!("{}", greet::WORD) }`, 0o644)
		s.prints(`PATH=$RUST/bin:$PATH; lockrun -w . -- cargo run --offline --quiet`, "hello\n", "RUST="+strings.TrimSpace(string(sysroot)))
	})
}

// Without a ruleset, only a read-only mount keeps root's command from writing a nested user namespace's id map.
func TestOldKernelKeepsProcReadOnlyUnderACustomProfile(t *testing.T) {
	on(t, eachABI, root, func(s *oldSite) {
		s.prints(`echo '{"defaultAction": "SCMP_ACT_ALLOW"}' >profile; write='printf name >/proc/self/comm && echo written || echo refused'
			lockrun -- sh -c "$write"; lockrun --seccomp profile -- sh -c "$write"`, "written\nrefused\n")
	})
}

func TestOldKernelCopiesOnWrite(t *testing.T) {
	on(t, []kernel{{version: 513}, {version: 519}}, rootAndUser, func(s *oldSite) {
		stderr := s.prints(`mkdir dir; echo old >dir/file; echo hidden >secret
			lockrun --cow . --hide secret --apply success -- sh -c 'echo new >dir/file; ! cat secret && perl -e "rename q(dir), q(renamed) or die"'
			ls; cat renamed/file`, "renamed\nsecret\nnew\n")
		s.says(stderr, unmappedLayers, s.hasUnmappedLayers())
		s.says(stderr, "works on a copy", false)
	})
}

func TestOldKernelRunsImages(t *testing.T) {
	on(t, oldest, rootAndUser, func(s *oldSite) {
		stderr := s.prints(`lockrun image import $TAR small >/dev/null
			lockrun --image small -w .:/work -- sh -c 'rm -r /home; mkdir /home; echo image >/work/out; ls /home'; cat out
			lockrun box create NAME --image small >/dev/null; echo one | lockrun box write NAME /etc/note
			lockrun box fork NAME NAME-2 >/dev/null; lockrun box exec NAME-2 -- sh -c 'echo two >>/etc/note; cat /etc/note'; lockrun box read NAME /etc/note`,
			"image\none\ntwo\none\n", "TAR="+testbed.BusyboxTar(s.t))
		s.says(stderr, unmappedLayers, s.hasUnmappedLayers())
	})
}

// This is sudo lockrun in a user's project.
func TestOldKernelLetsRootWriteToAUsersDirectory(t *testing.T) {
	on(t, oldest, root, func(s *oldSite) {
		stderr := s.prints(`echo old >file; chown -R 4321:4321 .
			lockrun --rootfs $ROOT -u guest -w .:/work -- sh -c 'echo shared >/work/new'; stat -c %u:%g new
			lockrun --cow . --apply success -- sh -c 'echo applied >file'; cat file; stat -c %u file
			lockrun box create NAME --cow . >/dev/null; lockrun box exec NAME -- sh -c 'echo boxed >file'
			lockrun box fork NAME NAME-2 >/dev/null; lockrun box exec NAME-2 -- cat file; cat file`,
			"4321:4321\napplied\n4321\nboxed\napplied\n", "ROOT="+testbed.Busybox(s.t))
		s.says(stderr, "works on a copy", s.hasUnmappedLayers())
		s.says(s.prints(`lockrun --cow . --hide file -- cat file || true`, ""), "run lockrun as that user", s.hasUnmappedLayers())
	})
}

// A box must find its --cow changes again, in an overlay or a copy, after the host has booted another kernel.
func TestOldKernelSharesBoxesWithANewOne(t *testing.T) {
	on(t, oldest, root, func(s *oldSite) {
		const write = `lockrun box exec $BOX -- sh -c 'echo $0 >>file; cat file' $WORD; lockrun box stop $BOX`
		s.prints(`chown 4321 .; trap - EXIT; lockrun box create $BOX --cow . >/dev/null;`+write, "old\n", "BOX=old"+s.name, "WORD=old")
		s.ok("box", "create", "NAME", "--cow", ".")
		s.ok("box", "exec", "NAME", "--", "sh", "-c", "echo new >file")
		s.ok("box", "stop", "NAME")
		s.ok("box", "start", "oldNAME")
		got := s.ok("box", "exec", "oldNAME", "--", "cat", "file")
		if s.ok("box", "stop", "oldNAME"); got != "old\n" {
			s.t.Errorf("the box from the old kernel has %q", got)
		}
		s.prints(`lockrun box start $BOX >/dev/null;`+write, "new\nold\n", "BOX="+s.name, "WORD=old")
	})
}

// Without id-mapped layers, a box's user and root swap ids on the disk.
func TestOldKernelNeverSwapsTheOwnersOfABoxsFiles(t *testing.T) {
	on(t, oldest, root, func(s *oldSite) {
		const write = "mkdir -m 700 ~/dir; echo mine >~/dir/file"
		options := []string{"--rootfs", testbed.Busybox(s.t), "-u", "guest", "-w", ".:/work"}
		s.prints(`trap - EXIT; lockrun box create oldNAME $OPTIONS >/dev/null; lockrun box rollback oldNAME
			lockrun box exec oldNAME -- sh -c "$WRITE"; lockrun box stop oldNAME`,
			"", "OPTIONS="+strings.Join(options, " "), "WRITE="+write)
		s.says(s.start(s.command("box", "update", "oldNAME", "--unshare", s.dir))().Stderr, "would swap the owners", s.hasUnmappedLayers())
		s.ok("box", "fork", "oldNAME", "forkNAME")
		s.ok("box", "exec", "forkNAME", "--", "sh", "-c", "cat ~/dir/file")
		s.ok(append([]string{"box", "create", "NAME"}, options...)...)
		s.ok("box", "stop", "NAME")
		s.says(s.prints(`lockrun box start NAME >/dev/null || true`, ""), "would have other owners", s.hasUnmappedLayers())
	})
}

// No mount can keep a FIFO or a device from being written to.
func TestOldKernelKeepsASharedFIFOReadOnly(t *testing.T) {
	on(t, oldest, root, func(s *oldSite) {
		abi := s.kernel.landlockABI()
		stderr := s.prints(`mkfifo fifo; lockrun -r fifo:/fifo -- sh -c 'true <>/fifo' && echo written || true`, map[bool]string{true: "written\n"}[abi == 0])
		s.says(stderr, renamesRefused, abi == 1)
	})
}

const forkAndRollBack = `lockrun box create NAME $OPTIONS >/dev/null
	lockrun box exec NAME -- sh -c 'echo first >~/note; cd /tmp; eval "$0"' "$MOVES"
	lockrun box snapshot NAME saved >/dev/null; lockrun box fork NAME NAME-2 --from saved >/dev/null
	lockrun box exec NAME-2 -- sh -c 'echo second >>~/note; cat ~/note; rm ~/note'
	lockrun box exec NAME -- sh -c 'rm ~/note'; lockrun box rollback NAME saved; lockrun box exec NAME -- sh -c 'cat ~/note'`

// Root's fork gets a copy of the layers, and so keeps its spare ids.
func TestOldKernelForksBoxes(t *testing.T) {
	on(t, oldest, rootAndUser, func(s *oldSite) {
		s.says(s.prints(forkAndRollBack, "moved\nfirst\nsecond\nfirst\n"), unmappedLayers, false)
		if s.uid == 0 {
			s.wasRefused("id-mapped layers")
		}
	})
}

func TestOldKernelForksABoxWithAnotherUserInside(t *testing.T) {
	on(t, oldest, root, func(s *oldSite) {
		s.says(s.prints(forkAndRollBack, "moved\nfirst\nsecond\nfirst\n", "OPTIONS=--cow . -u 1234:1234"), unmappedLayers, s.hasUnmappedLayers())
	})
}

func TestOldKernelReportsRenamesInAFullBox(t *testing.T) {
	on(t, oldest, root, func(s *oldSite) {
		abi := s.kernel.landlockABI()
		stderr := s.prints(`lockrun box create NAME -w . --disk 1M >/dev/null
			lockrun box exec NAME -- sh -c 'head -c 2M /dev/zero >~/large' || true
			lockrun box exec NAME -C $PWD -- sh -c "$MOVES"`, []string{"moved\n", "Invalid cross-device link\n", "moved\n"}[abi])
		s.says(stderr, renamesRefused, abi == 1)
	})
}

func TestOldKernelCoversPaths(t *testing.T) {
	on(t, oldest, rootAndUser, func(s *oldSite) {
		stderr := s.prints(`mkdir keys; echo hidden | tee secret keys/key >/dev/null; echo shown >file
			lockrun --hide secret --hide keys -- sh -c 'cat secret keys/key file || true'
			lockrun -w . --protect file -- sh -c '! echo lost >file'; cat file`, "shown\nshown\n")
		s.says(stderr, unmappedLayers, false)
	})
}

func TestOldKernelEnforcesLimitsAndSaysWhy(t *testing.T) {
	on(t, oldest, rootAndUser, func(s *oldSite) {
		stderr := s.prints(`lockrun --why -m 64M --pids 20 --result result -- sh -c 'touch new; perl -e "\$_ = q(x) x 200e6; sleep 100"' || echo $?
			grep -c 'peak_memory_bytes": *[1-9]' result`, "137\n1\n")
		s.says(stderr, "-w ", true)
		s.says(stderr, "enforced by RLIMIT_NPROC", s.uid != 0 && s.kernel.version >= 514)
		if s.hasCgroup2() {
			s.wasRefused("memory.peak")
		}
	})
}

func TestOldKernelCarriesConnections(t *testing.T) {
	on(t, oldest, rootAndUser, func(s *oldSite) {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "served\n") }))
		defer server.Close()
		stderr := s.prints(`get="curl -sf http://$SERVER/open"
			lockrun --allow-http "GET $SERVER/open" --net-log log -- sh -c "$get; $get/not || echo denied"
			lockrun --net host -- $get
			lockrun --isolation landlock --allow-host $SERVER -- $get || echo $?
			echo published >file; lockrun box create NAME -r . -C . --allow-host $SERVER >/dev/null; lockrun box exec NAME -- $get
			lockrun box exec NAME -- sh -c 'busybox httpd -p 8080 >/dev/null 2>&1'; curl -sf http://$(lockrun box port NAME 8080)/file`,
			"served\ndenied\nserved\n125\nserved\npublished\n", "SERVER="+server.Listener.Addr().String())
		s.says(stderr, "abstract Unix sockets open", !s.kernel.noLandlock)
	})
}

// editBundle makes a bundle that its user can run, with the site's directory at /volume.
func (s *oldSite) editBundle(edit func(*specs.Spec)) {
	var spec specs.Spec
	config := s.dir + "/config.json"
	s.prints(`rm -f config.json; lockrun spec `+map[bool]string{true: "--rootless"}[s.uid != 0], "")
	testbed.Must(s.t, json.Unmarshal([]byte(testbed.ReadFile(s.t, config)), &spec))
	spec.Root.Path, spec.Process.Terminal, spec.Process.Args = testbed.Busybox(s.t), false, []string{"sleep", "100"}
	spec.Mounts = append(spec.Mounts, specs.Mount{Destination: "/home", Source: s.dir, Options: []string{"rbind", "ro"}})
	edit(&spec)
	text, err := json.Marshal(spec)
	testbed.Must(s.t, err)
	testbed.WriteFile(s.t, config, string(text), 0o644)
}

const runtimePreamble = `oci() { lockrun --root $LOCKRUN_HOME/state "$@"; }; trap 'oci delete --force NAME' EXIT
	`

func TestOldKernelRunsContainers(t *testing.T) {
	on(t, oldest, rootAndUser, func(s *oldSite) {
		s.editBundle(func(spec *specs.Spec) {
			spec.Mounts = append(spec.Mounts, specs.Mount{Destination: "/tmp", Source: s.dir, Options: []string{"rbind", "symfollow", "rsymfollow"}})
		})
		s.prints(runtimePreamble+`oci create NAME; oci start NAME; oci exec NAME sh -c '! touch /home/new && touch /tmp/new'; ls; oci kill --all NAME KILL`, "config.json\nnew\n")
		if s.wasRefused("MOUNT_ATTR_NOSYMFOLLOW"); s.hasCgroup2() {
			s.wasRefused("cgroup.kill")
		}
	})
}

func TestOldKernelWarnsAContainerOfRefusedRenames(t *testing.T) {
	on(t, eachABI, root, func(s *oldSite) {
		abi := s.kernel.landlockABI()
		s.editBundle(func(spec *specs.Spec) {
			spec.Annotations = map[string]string{"run.lockrun.policy": "write = ['/dev/shm']"}
			spec.Process.Args = []string{"sh", "-c", "! touch /dev/new && cd /dev/shm && mkdir a && touch f && ln f a || echo not linked"}
		})
		stderr := s.prints(runtimePreamble+`oci run NAME || echo refused`, []string{"refused\n", "not linked\n", ""}[abi])
		s.says(stderr, renamesRefused, abi == 1)
	})
}

func TestOldKernelRefusesWhatAContainerCannotHave(t *testing.T) {
	for words, edit := range map[string]func(*specs.Spec){
		"nosymfollow on /tmp (it needs Linux 5.14)": func(spec *specs.Spec) {
			spec.Mounts = append(spec.Mounts, specs.Mount{Destination: "/tmp", Source: "/var/tmp", Options: []string{"bind", "nosymfollow"}})
		},
		"WAIT_KILLABLE_RECV needs Linux 5.19": func(spec *specs.Spec) {
			spec.Linux.Seccomp = &specs.LinuxSeccomp{
				DefaultAction: specs.ActAllow, ListenerPath: filepath.Join(spec.Root.Path, "agent"), Flags: []specs.LinuxSeccompFlag{specs.LinuxSeccompFlagWaitKillableRecv},
				Syscalls: []specs.LinuxSyscall{{Names: []string{"mkdir"}, Action: specs.ActNotify}},
			}
		},
		"cpu.idle": func(spec *specs.Spec) { spec.Linux.Resources.CPU = &specs.LinuxCPU{Idle: new(int64(1))} },
		"memory policy": func(spec *specs.Spec) {
			spec.Linux.MemoryPolicy = &specs.LinuxMemoryPolicy{Mode: specs.MpolPreferredMany, Nodes: "0"}
		},
	} {
		t.Run(words, func(t *testing.T) {
			s := &oldSite{newSite(t), &kernel{version: 513, refused: map[string]bool{}}, 0}
			s.editBundle(edit)
			s.says(s.prints(runtimePreamble+`oci create NAME || echo refused`, "refused\n"), words, true)
		})
	}
}

func TestOldKernelIsChecked(t *testing.T) {
	on(t, oldest, root, func(s *oldSite) {
		users := map[bool]string{true: "degraded", false: "ok"}[s.hasUnmappedLayers()]
		s.prints(`lockrun check | awk '$1 ~ /^(namespaces|landlock|users)$/ { print $2 }'`,
			"ok\n"+[]string{"missing", "degraded", "ok"}[s.kernel.landlockABI()]+"\n"+users+"\n")
	})
}
