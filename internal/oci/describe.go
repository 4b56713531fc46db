package oci

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"

	"github.com/opencontainers/runc/libcontainer/specconv"
	"github.com/opencontainers/runtime-spec/specs-go"
	"github.com/opencontainers/runtime-spec/specs-go/features"

	"github.com/lockrun/lockrun/internal/engine"
	"github.com/lockrun/lockrun/internal/landlock"
	"github.com/lockrun/lockrun/internal/rootfs"
	"github.com/lockrun/lockrun/internal/seccomp"
)

// WriteSpec writes a starting config.json into a bundle that has none.
func WriteSpec(bundle string, rootless bool) error {
	spec := specconv.Example()
	spec.Hostname = "lockrun"
	if rootless {
		specconv.ToRootless(spec)
	}
	text, err := json.MarshalIndent(spec, "", "\t")
	if err != nil {
		return err
	}
	path := filepath.Join(bundle, ConfigName)
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("file %s exists; remove it first", path)
	} else if err != nil {
		return err
	}
	_, err = file.Write(append(text, '\n'))
	return errors.Join(err, file.Close())
}

// Features says what this lockrun can do with a config.
func Features(version string) features.Features {
	return features.Features{
		OCIVersionMin: "1.0.0", OCIVersionMax: specs.Version,
		Hooks: hookNames, MountOptions: rootfs.KnownOptions(), Linux: engine.Features(),
		Annotations: map[string]string{
			annotationPrefix + "version":                 version,
			annotationPrefix + "landlock.abi":            strconv.Itoa(landlock.KernelABI()),
			annotationPrefix + "landlock.keys":           enforceableKeys(landlock.KernelABI()),
			annotationPrefix + "process.landlock":        "experimental",
			"io.github.seccomp.libseccomp.version":       seccomp.LibraryVersion(),
			"org.opencontainers.runc.checkpoint.enabled": "false",
		},
		PotentiallyUnsafeConfigAnnotations: []string{"org.systemd.property.", keepGroupsAnnotation},
	}
}
