package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"

	"github.com/moby/profiles/seccomp"
	"github.com/opencontainers/runtime-spec/specs-go"
)

// makeBundle returns the path of a bundle that runs busybox true with seccomp, but for the edits.
func (b *bench) makeBundle(parent, name string, edits ...func(*specs.Spec)) (string, error) {
	dir := filepath.Join(parent, name)
	if err := makeRootfs(filepath.Join(dir, "rootfs")); err != nil {
		return "", err
	}
	spec, err := b.spec(dir)
	if err != nil {
		return "", err
	}
	if spec.Linux.Seccomp == nil {
		return "", errors.New("the config has no seccomp profile")
	}
	for _, edit := range edits {
		edit(spec)
	}
	data, err := json.Marshal(spec)
	if err != nil {
		return "", err
	}
	return dir, os.WriteFile(filepath.Join(dir, "config.json"), data, 0o644)
}

func makeRootfs(dir string) error {
	busybox, err := exec.LookPath("busybox")
	if err != nil {
		return fmt.Errorf("%w; install busybox-static", err)
	}
	for _, name := range []string{"bin", "dev", "proc", "sys"} {
		if err := os.MkdirAll(filepath.Join(dir, name), 0o755); err != nil {
			return err
		}
	}
	return errors.Join(copyProgram(busybox, filepath.Join(dir, "bin", "true")), os.Symlink("true", filepath.Join(dir, "bin", "sleep")))
}

// spec returns the config given by -config, or else lockrun's default cut down to what every
// runtime can run on every host.
func (b *bench) spec(bundle string) (*specs.Spec, error) {
	if b.config != "" {
		return readSpec(b.config)
	}
	cmd := exec.Command(b.programs["lockrun"], "spec")
	cmd.Dir = bundle
	if out, err := cmd.CombinedOutput(); err != nil {
		return nil, fmt.Errorf("lockrun spec: %w: %s", err, out)
	}
	spec, err := readSpec(filepath.Join(bundle, "config.json"))
	if err != nil {
		return nil, err
	}
	spec.Version = "1.0.2" // older cruns refuse later ones
	spec.Process.Terminal = false
	spec.Process.Args = []string{"/bin/true"}
	spec.Process.Rlimits = nil
	spec.Linux.Resources = nil
	spec.Linux.Namespaces = slices.DeleteFunc(spec.Linux.Namespaces, func(ns specs.LinuxNamespace) bool {
		return ns.Type == specs.CgroupNamespace
	})
	spec.Linux.Seccomp, err = seccomp.GetDefaultProfile(spec)
	return spec, err
}

func readSpec(path string) (*specs.Spec, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	var spec specs.Spec
	if err := json.Unmarshal(data, &spec); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	if spec.Process == nil || spec.Linux == nil {
		return nil, fmt.Errorf("%s lacks its process or linux section", path)
	}
	return &spec, nil
}
