package device

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/lockrun/lockrun/internal/fstree/hostpath"
	"github.com/lockrun/lockrun/internal/policy"
	"github.com/lockrun/lockrun/internal/sys/textfile"
)

const (
	nvidiaKind = "nvidia.com/gpu"
	amdControl = "/dev/kfd"
	amdVendor  = "0x1002"
	wslNode    = "/dev/dxg"
	wslDir     = "/usr/lib/wsl"
)

// IsOfGPU reports whether a real path is one of the nodes that --gpu gives.
func IsOfGPU(path string) bool {
	return path == amdControl || path == wslNode || strings.HasPrefix(path, "/dev/dri/renderD") || strings.HasPrefix(path, "/dev/nvidia")
}

// IsGPUTool reports whether a program's only use is to describe GPUs.
func IsGPUTool(name string) bool {
	return slices.Contains([]string{"nvidia-smi", "rocminfo", "rocm-smi", "amd-smi"}, name)
}

// addGPUs takes the GPUs of one vendor. NVIDIA goes first, since such a host often has a small built-in GPU too.
func (f *finder) addGPUs(asked string) error {
	f.NeedsSysfs = true
	specs := f.registry()
	kinds := specs.gpuKinds()
	switch {
	case slices.Contains(kinds, nvidiaKind):
		return f.addCDIGPUs(nvidiaKind, asked)
	case len(kinds) == 0 && specs.broken() != nil: // it may be the one for the GPUs
		return specs.broken()
	case len(nvidiaNodes()) > 0:
		return f.addNVIDIA(asked)
	case len(kinds) > 0:
		return f.addCDIGPUs(kinds[0], asked)
	case exists(wslNode):
		return f.addWSL(asked)
	}
	return f.addDRM(asked)
}

// pick returns the GPUs that were asked for, of those that the host has.
func pick(asked string, all []string) (picked []string, err error) {
	if len(all) == 0 {
		return nil, errors.New("this host has no GPU: no CDI spec names one, and there is no /dev/nvidia0, /dev/dri/renderD128 or /dev/dxg")
	} else if asked == policy.AllGPUs {
		return all, nil
	}
	var numbers []string
	for i := range all {
		numbers = append(numbers, strconv.Itoa(i))
	}
	for number := range strings.SplitSeq(asked, ",") {
		i := slices.Index(numbers, number)
		if i < 0 {
			return nil, fmt.Errorf("this host has no GPU %s, only %s", number, strings.Join(numbers, ", "))
		}
		picked = append(picked, all[i])
	}
	return picked, nil
}

// numberedNodes lists the paths that are a prefix and a number, by that number.
func numberedNodes(prefix string) []string {
	paths, _ := filepath.Glob(prefix + "[0-9]*")
	number := func(path string) int {
		if number, err := strconv.Atoi(path[len(prefix):]); err == nil {
			return number
		}
		return -1
	}
	slices.SortFunc(paths, func(a, b string) int { return number(a) - number(b) })
	return slices.DeleteFunc(paths, func(path string) bool { return number(path) < 0 })
}

func (f *finder) addNodes(paths ...string) error {
	for _, path := range paths {
		if err := f.addNamedNode(policy.Share{Source: path}); err != nil {
			return err
		}
	}
	return nil
}

// addDRM is for the kernel's own drivers, such as AMD's and Intel's. Their libraries need not match the kernel,
// so an image brings its own. Only render nodes are given: the card nodes control the display.
func (f *finder) addDRM(asked string) error {
	all := numberedNodes("/dev/dri/renderD")
	if exists(amdControl) {
		all = slices.DeleteFunc(all, func(node string) bool {
			vendor := strings.TrimSpace(textfile.Kernel("/sys/class/drm/" + filepath.Base(node) + "/device/vendor"))
			return vendor != "" && vendor != amdVendor
		})
	}
	nodes, err := pick(asked, all)
	if err != nil {
		return err
	}
	if exists(amdControl) {
		nodes = append(nodes, amdControl)
	}
	f.SystemFiles = append(f.SystemFiles, "/opt/rocm", "/opt/amdgpu", "/etc/OpenCL", "/etc/vulkan")
	return f.addNodes(nodes...)
}

// addWSL is for Windows, which offers all its GPUs through one node, and mounts their drivers in one directory.
func (f *finder) addWSL(asked string) error {
	if asked != policy.AllGPUs {
		return errors.New("WSL has one device for all GPUs, so only --gpu all can be enforced")
	}
	if exists(wslDir) {
		f.Files = append(f.Files, policy.Share{Source: wslDir, Dest: wslDir})
	}
	var resolver hostpath.Resolver
	for _, name := range resolver.List(wslDir+"/lib", hostpath.AnyChild) {
		if file := (policy.Share{Source: wslDir + "/lib/" + name}); !f.addLibrary(file) && IsGPUTool(name) {
			f.Programs = append(f.Programs, file)
		}
	}
	return f.addNodes(wslNode)
}
