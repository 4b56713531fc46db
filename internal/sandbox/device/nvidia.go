package device

import (
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/event"
	"github.com/lockrun/lockrun/internal/fstree/hostpath"
	"github.com/lockrun/lockrun/internal/policy"
	"github.com/lockrun/lockrun/internal/sys/textfile"
)

const (
	nvidiaControl = "/dev/nvidiactl"
	nvidiaUVM     = "/dev/nvidia-uvm"
)

// nvidiaPrefixes are where GKE and NixOS install the driver.
var nvidiaPrefixes = []string{"/usr/local/nvidia", "/run/opengl-driver", "/run/current-system/sw"}

// IsNVIDIA reports whether a set has the node that every CUDA program opens.
func (s Set) IsNVIDIA() bool {
	return slices.ContainsFunc(s.Nodes, func(node policy.Share) bool { return node.Source == nvidiaControl })
}

// nvidiaNodes lists the GPUs as nvidia-smi numbers them: by PCI address, which need not be the order of the nodes.
func nvidiaNodes() []string {
	var byAddress []string
	descriptions, _ := filepath.Glob("/proc/driver/nvidia/gpus/*/information")
	for _, path := range descriptions {
		_, rest, _ := strings.Cut(textfile.Kernel(path), "Device Minor:")
		if words := strings.Fields(rest); len(words) > 0 {
			byAddress = append(byAddress, "/dev/nvidia"+words[0])
		}
	}
	nodes := numberedNodes("/dev/nvidia")
	slices.SortStableFunc(nodes, func(a, b string) int { return slices.Index(byAddress, a) - slices.Index(byAddress, b) })
	return nodes
}

// addNVIDIA finds the driver by its own layout, on a host without a CDI spec.
func (f *finder) addNVIDIA(asked string) error {
	nodes, err := pick(asked, nvidiaNodes())
	if err != nil {
		return err
	}
	nodes = append(nodes, nvidiaControl)
	for _, optional := range []string{nvidiaUVM, nvidiaUVM + "-tools"} {
		if exists(optional) {
			nodes = append(nodes, optional)
		}
	}
	if !exists(nvidiaUVM) {
		f.Warnings = append(f.Warnings, event.UVMNotLoaded{})
	}
	if cuda := findCUDA(); cuda != "" {
		f.addNVIDIALibraries(cuda)
	} else {
		f.Warnings = append(f.Warnings, event.CUDANotFound{})
	}
	for _, prefix := range slices.Concat([]string{"/usr", "/usr/local"}, nvidiaPrefixes) {
		if path := prefix + "/bin/nvidia-smi"; hostpath.IsExecutable(path) {
			f.Programs = append(f.Programs, policy.Share{Source: path})
			break
		}
	}
	f.SystemFiles = append(f.SystemFiles, "/etc/OpenCL", "/opt/cuda")
	return f.addNodes(nodes...)
}

// findCUDA returns the real path of the driver's libcuda, or "". It prefers the one with the kernel module's
// version, since the CUDA toolkit can bring another. The caller's LD_LIBRARY_PATH may lead into a project, and is not used.
func findCUDA() (found string) {
	const soname, maxCacheSize = "/libcuda.so.1", 64 << 20
	var candidates []string
	for _, dir := range SystemLibraryDirs() {
		candidates = append(candidates, dir+soname)
	}
	// The linker's cache ends in a table of strings, which has each library's path.
	for text := range strings.SplitSeq(string(hostpath.ReadRegularFile("/etc/ld.so.cache", maxCacheSize)), "\x00") {
		if filepath.IsAbs(text) && strings.HasSuffix(text, soname) {
			candidates = append(candidates, text)
		}
	}
	for _, prefix := range nvidiaPrefixes {
		candidates = append(candidates, prefix+"/lib64"+soname, prefix+"/lib"+soname)
	}
	version := strings.TrimSpace(textfile.Kernel("/sys/module/nvidia/version"))
	for _, path := range candidates {
		real, _ := hostpath.Trace(path)
		if _, isForeign := readLibrary(real); isForeign {
			continue
		} else if strings.HasSuffix(real, ".so."+version) {
			return real
		} else if found == "" {
			found = real
		}
	}
	return found
}

// addNVIDIALibraries adds those beside libcuda that have its version, as nearly all of the driver's do.
func (f *finder) addNVIDIALibraries(cuda string) {
	dir, name := filepath.Split(cuda)
	_, version, _ := strings.Cut(name, ".so.")
	isDrivers := func(other string, entryType uint8) bool {
		switch {
		case entryType == unix.DT_LNK:
			return false
		case !strings.Contains(version, "."): // the files are named by their sonames alone
			return other == name || strings.HasPrefix(other, "libnvidia-")
		}
		return strings.HasSuffix(other, ".so."+version) || strings.HasPrefix(other, "libnvidia-nvvm70.so")
	}
	var resolver hostpath.Resolver
	for _, other := range slices.Sorted(slices.Values(resolver.List(dir, isDrivers))) {
		f.addLibrary(policy.Share{Source: dir + other})
	}
}
