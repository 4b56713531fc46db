package integration

import (
	_ "embed"
	"fmt"
	"net"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/lockrun/lockrun/test/testbed"
)

//go:embed testdata/libcuda.c
var cudaSource string

const smiSource = `#include <stdio.h>
const char *cuInit(void);
int cuDeviceExists(int minor);
int main(void) {
	const char *failed = cuInit();
	if (failed) return perror(failed), 1;
	for (int minor = 0; minor < 4; minor++) if (cuDeviceExists(minor)) printf("%d;", minor);
}`

var buildDriverOnce sync.Once

// builtDriver returns a directory with libcuda, a program linked with it, and a root filesystem that has glibc but neither of those.
func builtDriver(t *testing.T) string {
	t.Helper()
	dir := testbed.SharedDir(t) + "/driver"
	buildDriverOnce.Do(func() {
		testbed.WriteFile(t, dir+"/cuda.c", cudaSource, 0o644)
		testbed.WriteFile(t, dir+"/smi.c", smiSource, 0o644)
		build := exec.Command("sh", "-ec", `gcc -D_GNU_SOURCE -shared -fPIC -Wl,-soname,libcuda.so.1 -o libcuda.so.1 cuda.c
			gcc -o smi smi.c libcuda.so.1
			cp -a "$0" root
			cp -L --parents $(ldd /bin/true | grep -o '/[^ ]*') root`, testbed.Busybox(t))
		build.Dir = dir
		if outcome := testbed.Run(t, build); outcome.Code != 0 {
			t.Fatal(outcome)
		}
	})
	return dir
}

// gpuHost is a caller whose every run has a /dev with only the usual nodes and its own, and the files of layer added to /usr and /etc.
type gpuHost struct {
	*caller
	layer, driver string
}

func newGPUHost(t *testing.T, nodes ...string) gpuHost {
	t.Helper()
	needRoot(t)
	c := newCaller(t)
	h := gpuHost{c, c.top + "/layer", builtDriver(t)}
	for _, dir := range []string{"/usr", "/etc/cdi", "/dev"} {
		c.mkdir(h.layer + dir)
	}
	c.afterMounting(fmt.Sprintf(`(cd %s; mount -t tmpfs -o mode=755 dev dev; mkdir dev/pts dev/shm dev/dri
		cp -a /dev/null /dev/zero /dev/full /dev/random /dev/urandom /dev/tty /dev/ptmx dev; mount --bind /dev/pts dev/pts
		for node in %s; do mknod -m 666 dev/$node c 1 9; done; mount --rbind dev /dev
		for dir in usr etc; do mount -t overlay -o lowerdir=$PWD/$dir:/$dir layer /$dir; done
		for dir in /etc/cdi /var/run/cdi; do ! [ -d $dir ] || mount --bind etc/cdi $dir; done)`, h.layer, strings.Join(nodes, " ")))
	return h
}

func newNVIDIAHost(t *testing.T) gpuHost {
	t.Helper()
	return newGPUHost(t, "nvidiactl", "nvidia-uvm", "nvidia0", "nvidia1", "nvidia3")
}

// coverWith puts files in the place of a directory of /proc, /sys or /run. A sandbox cannot mount
// a /proc of its own once part of the host's is covered, so that needs --isolation landlock.
func (h gpuHost) coverWith(dir string, files map[string]string) {
	for name, content := range files {
		h.write(h.layer+dir+"/"+name, content)
	}
	h.wrapper = append(h.wrapper, "sh", "-ec", fmt.Sprintf(`mount --bind %s %s; exec "$@"`, h.layer+dir, dir), "sh")
}

// install lays the driver out as its packages do.
func (h gpuHost) install(libDir, binDir, version string) {
	h.t.Helper()
	testbed.Must(h.t, os.RemoveAll(libDir))
	h.writeProgram(libDir+"/libcuda.so."+version, testbed.ReadFile(h.t, h.driver+"/libcuda.so.1"))
	h.write(libDir+"/libnvidia-ml.so."+version, version)
	h.write(libDir+"/libunrelated.so.1", "")
	h.writeProgram(binDir+"/nvidia-smi", testbed.ReadFile(h.t, h.driver+"/smi"))
	for _, name := range []string{"libcuda.so.", "libnvidia-ml.so."} {
		testbed.Must(h.t, os.Symlink(name+version, libDir+"/"+name+"1"))
	}
}

func (h gpuHost) installInUsr(version string) {
	h.install(h.layer+"/usr/lib", h.layer+"/usr/bin", version)
}

func (h gpuHost) inRoot(options ...string) []string {
	return append(options, "--rootfs", h.driver+"/root")
}

func TestGPUByTheDriversLayout(t *testing.T) {
	h := newNVIDIAHost(t)
	h.installInUsr("570.1")
	for _, options := range [][]string{nil, onHost(), h.inRoot()} {
		h.inside("nvidia-smi", append(options, "--gpu", "all", "-m", "64M")...).prints("0;1;3;").saysNothing()
		h.inside("nvidia-smi", append(options, "--gpu", "2,0")...).prints("0;3;")
	}
	h.run("--", "nvidia-smi").fails("nvidiactl").says("--gpu all")
	h.inside("nvidia-smi", "--why").hasInStderr("add: --gpu all\n")
	h.inside("env -i /usr/bin/nvidia-smi", h.inRoot("--gpu", "1")...).prints("1;")
	h.inside("echo $LD_LIBRARY_PATH; ls ${LD_LIBRARY_PATH#*:}; echo >> /usr/bin/nvidia-smi", h.inRoot("--gpu", "1", "-e", "LD_LIBRARY_PATH=/own")...).
		hasStdout("/own:/.lockrun/driver/lib\nlibcuda.so\nlibcuda.so.1\nlibcuda.so.570.1\nlibnvidia-ml.so.1\nlibnvidia-ml.so.570.1\n").fails("Read-only")
	h.inside("true", "--gpu", "0,3").isRefused("no GPU 3, only 0, 1, 2")
}

func TestGPUAsTheKernelDescribesIt(t *testing.T) {
	skipInGuest(t)
	h := newNVIDIAHost(t)
	h.installInUsr("999.1") // as the CUDA toolkit's own would be
	h.install(h.top+"/lib", h.top+"/bin", "570.1")
	h.outside(fmt.Sprintf("ldconfig -X -C %s/etc/ld.so.cache %s/lib", h.layer, h.top)).exits(0)
	h.coverWith("/sys/module", map[string]string{"nvidia/version": "570.1\n"})
	h.coverWith("/proc/driver", map[string]string{
		"nvidia/gpus/0000:01:00.0/information": "Model: \t\t A\nDevice Minor: \t 3\n",
		"nvidia/gpus/0000:02:00.0/information": "Device Minor: \t 2\n",
		"nvidia/gpus/0000:03:00.0/information": "Device Minor: \t 1\n",
		"nvidia/gpus/0000:0a:00.0/information": "Device Minor: \t 0\n",
	})
	h.inside("nvidia-smi; cat $LD_LIBRARY_PATH/libnvidia-ml.so.1", onHost("--gpu", "0,1")...).prints("1;3;570.1")
}

func TestCUDAsSocketsDoNotReachTheHosts(t *testing.T) {
	h := newNVIDIAHost(t)
	listener, err := net.Listen("unixpacket", h.top+"/socket")
	testbed.Must(t, err)
	defer func() { _ = listener.Close() }()
	connect := fmt.Sprintf("import _socket as s; print(s.socket(s.AF_UNIX, s.SOCK_SEQPACKET).connect_ex(%q) == 0)", listener.Addr())
	h.finish(h.program("python3", "-c", connect)).prints("True\n")
	h.run(python(connect, onHost("--gpu", "0")...)...).prints("False\n")
	withNetwork := h.run(python(connect, onHost("--gpu", "0", "--net", "host")...)...).exits(0)
	withNetwork.check((withNetwork.Stdout == "True\n") == strings.Contains(withNetwork.Stderr, "SOCK_SEQPACKET"), "a weakness if, and only if, it connects")
}

func TestGPUInABoxOutlastsAnUpgradeOfTheDriver(t *testing.T) {
	skipInGuest(t)
	h := newNVIDIAHost(t)
	h.installInUsr("570.1")
	h.outside("tar -C " + h.driver + "/root -cf root.tar . && $LOCKRUN image import root.tar glibc").exits(0)
	boxes := []testBox{h.newBox("--gpu", "1", "--image", "glibc"), h.newBox(onHost("--gpu", "1")...)}
	for _, b := range boxes {
		b.exec("nvidia-smi").prints("1;")
		b.do("diff").prints("")
		b.do("stop").exits(0)
	}
	boxes[0].do("commit", "committed").exits(0)
	h.inside("find /lib /usr /sys -name '*cuda*' -o -name '*nvidia*' -o -name bus", "--image", "committed").hasStdout("")
	h.installInUsr("580.2")
	for _, b := range boxes {
		fork := h.nameBox()
		b.do("fork", fork.name).exits(0)
		fork.exec("nvidia-smi; cat $LD_LIBRARY_PATH/libnvidia-ml.so.1").prints("1;580.2")
	}
	h.write(h.layer+"/etc/cdi/nvidia.json", "{")
	boxes[0].do("start").exits(0).hasInStderr("starts without --gpu 1")
	boxes[0].exec("test -e /dev/nvidiactl").exits(1)
}

const yamlSpec = `---
cdiVersion: 0.5.0
kind: nvidia.com/gpu
devices:
    - name: "0"
      containerEdits:
        deviceNodes:
            - path: /dev/nvidia1
    - name: all
      containerEdits:
        deviceNodes:
            - path: /dev/nvidia1
            - {path: /dev/nvidia0, permissions: rwm, major: 195}
containerEdits:
    env:
        - FROM_SPEC=yes
    deviceNodes:
        - path: /dev/nvidiactl
          hostPath: /dev/nvidiactl
        - path: /dev/nvidia-uvm
    hooks:
        - hookName: createContainer
          path: TOP/hook
          args: [nvidia-cdi-hook, create-symlinks, --link, "libcuda.so.1::/usr/lib64/libalias.so"]
        - hookName: createContainer
          path: TOP/hook
          args: [nvidia-cdi-hook, update-ldcache, --folder, /usr/lib64]
    mounts:
        - hostPath: TOP/lib/libcuda.so.570.1
          containerPath: /usr/lib64/libcuda.so.570.1
          options: [ro, nosuid, nodev, bind]
        - hostPath: TOP/bin/nvidia-smi
          containerPath: /usr/bin/nvidia-smi
        - hostPath: TOP/icd.json
          containerPath: /etc/vulkan/icd.d/nvidia.json
        - hostPath: TOP/stopped-daemon/socket
          containerPath: /run/nvidia-persistenced/socket
`

func TestGPUByACDISpec(t *testing.T) {
	skipInGuest(t)
	h := newNVIDIAHost(t)
	h.install(h.top+"/lib", h.top+"/bin", "570.1")
	h.write(h.top+"/icd.json", "icd")
	h.writeProgram(h.top+"/hook", "#!/bin/sh\ntouch "+h.top+"/hook-ran")
	h.write(h.layer+"/etc/cdi/nvidia.yaml", strings.ReplaceAll(yamlSpec, "TOP", h.top))
	for _, options := range [][]string{nil, onHost(), h.inRoot()} {
		h.inside("nvidia-smi; echo $FROM_SPEC; test -e $LD_LIBRARY_PATH/libalias.so", append(options, "--gpu", "all")...).prints("0;1;yes\n").saysNothing()
		h.inside("nvidia-smi", append(options, "--gpu", "0")...).prints("1;")
	}
	h.inside("nvidia-smi; cat /etc/vulkan/icd.d/*; echo $FROM_SPEC", "--device", "nvidia.com/gpu=0", "-e", "FROM_SPEC=no").prints("1;icdno\n")
	h.inside("env -i /usr/bin/nvidia-smi; ls -L /usr/lib64", h.inRoot("--gpu", "0")...).prints("1;libalias.so\nlibcuda.so\nlibcuda.so.1\nlibcuda.so.570.1\n")
	h.inside("true", "--gpu", "1").isRefused("no GPU 1", "0, all")
	h.wantNoFile(h.top + "/hook-ran")
	testbed.Must(t, os.Remove(h.top+"/lib/libcuda.so.570.1"))
	h.inside("true", "--gpu", "all").isRefused("nvidia.yaml", "libcuda.so.570.1", "generate the spec again")
	h.coverWith("/var/run", map[string]string{
		"cdi/new.json": `{"cdiVersion": "1.0.0", "kind": "nvidia.com/gpu", "devices": [{"name": "all", "containerEdits": {"env": ["FROM_SPEC=new"]}}]}`,
	})
	h.inside("echo $FROM_SPEC", "--gpu", "all").prints("new\n")
}

func TestCDISpecsThatCannotBeFollowed(t *testing.T) {
	skipInGuest(t)
	h := newNVIDIAHost(t)
	withEdits := func(edits string) string {
		return `{"cdiVersion": "0.6.0", "kind": "amd.com/gpu", "devices": [{"name": "0", "containerEdits": {` + edits + `}}]}`
	}
	for _, test := range [][3]string{
		{"json", "{", "unexpected end"},
		{"yaml", "kind: [\n  a: b: c", ""},
		{"yaml", "devices: 3", ""},
		{"yaml", "", "want a cdiVersion"},
		{"json", withEdits(`"env": ["NAME"]`), "want NAME=VALUE"},
		{"json", withEdits(`"deviceNodes": [{"path": "dev/zero"}]`), "absolute"},
		{"json", withEdits(`"deviceNodes": [{"path": "/etc/passwd"}]`), "not a device"},
		{"json", withEdits(`"deviceNodes": [{"path": "/dev/zero", "permissions": "r"}]`), "cannot be enforced"},
		{"json", withEdits(`"mounts": [{"hostPath": "/", "containerPath": "/host"}]`), "other than /"},
		{"json", withEdits(`"netDevices": [{"name": "eth0"}]`), "netDevices"},
	} {
		path := h.write(h.layer+"/etc/cdi/bad."+test[0], test[1])
		h.inside("true", "--device", "amd.com/gpu=0").isRefused("cdi/bad."+test[0], test[2])
		testbed.Must(t, os.Remove(path))
	}
	h.write(h.layer+"/etc/cdi/bad.json", "{")
	h.inside("true", "--gpu", "all").isRefused("cdi/bad.json")
	h.write(h.layer+"/etc/cdi/good.json", withEdits(`"deviceNodes": [{"path": "/dev/widget", "hostPath": "/dev/nvidia0"}], "hooks": [{"path": "/bin/setup"}]`))
	h.ioctlOn("/dev/widget", "--device", "amd.com/gpu=0").prints("ok\n").hasInStderr("skipped the CDI spec").hasInStderr("runs no hook")
}

func TestGPUsOfOtherKinds(t *testing.T) {
	skipInGuest(t)
	for name, test := range map[string]struct{ nodes, asked, want string }{
		"AMD":   {"kfd dri/card0 dri/renderD128 dri/renderD129", "0", "/dev/dri/renderD129 /dev/kfd"},
		"Intel": {"dri/card0 dri/renderD128", "all", "/dev/dri/renderD128"},
		"WSL":   {"dxg", "all", "/dev/dxg"},
	} {
		t.Run(name, func(t *testing.T) {
			h := newGPUHost(t, strings.Fields(test.nodes)...)
			h.install(h.layer+"/usr/lib/wsl/lib", h.layer+"/usr/lib/wsl/lib", "1.1")
			h.coverWith("/sys/class", map[string]string{"drm/renderD128/device/vendor": "0x8086\n", "drm/renderD129/device/vendor": "0x1002\n"})
			found := strings.Fields(h.inside("ls -d /dev/dri/* /dev/kfd /dev/dxg", "--gpu", test.asked).Stdout)
			if !slices.Equal(found, strings.Fields(test.want)) {
				t.Errorf("the sandbox has %q, want %s", found, test.want)
			}
			if name == "WSL" { // the program starts, and so has found its library
				h.inside("nvidia-smi", h.inRoot("--gpu", "all")...).fails("nvidiactl: No such file")
				h.inside("true", "--gpu", "0").isRefused("only --gpu all")
			}
		})
	}
}

func TestHostWithoutAGPU(t *testing.T) {
	skipInGuest(t)
	h := newGPUHost(t)
	h.inside("true", "--gpu", "all").isRefused("this host has no GPU")
	h.inside("true", onHost("--gpu", "0")...).isRefused("this host has no GPU")
	b := h.nameBox()
	b.do("create", "--gpu", "all").isRefused("this host has no GPU")
	b.do("inspect").exits(125)
}
