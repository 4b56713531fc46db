package engine

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"
)

func formatMappings(mappings []specs.LinuxIDMapping) string {
	var text strings.Builder
	for _, m := range mappings {
		fmt.Fprintf(&text, "%d %d %d\n", m.ContainerID, m.HostID, m.Size)
	}
	return text.String()
}

func mapsOnly(mappings []specs.LinuxIDMapping, hostID int) bool {
	return len(mappings) == 1 && mappings[0].Size == 1 && int(mappings[0].HostID) == hostID
}

func mapsHostID(mappings []specs.LinuxIDMapping, id int) bool {
	return slices.ContainsFunc(mappings, func(m specs.LinuxIDMapping) bool {
		return uint32(id) >= m.HostID && uint32(id)-m.HostID < m.Size
	})
}

func isMapped(mappings []specs.LinuxIDMapping, id uint32) bool {
	return slices.ContainsFunc(mappings, func(m specs.LinuxIDMapping) bool {
		return id >= m.ContainerID && id-m.ContainerID < m.Size
	})
}

// WriteMappings writes a new user namespace's id maps. An ordinary user may map only their own ids. More
// need the setuid helpers newuidmap and newgidmap, which check /etc/subuid and /etc/subgid.
func WriteMappings(pid int, uids, gids []specs.LinuxIDMapping) error {
	if err := writeMapping(pid, "uid", uids); err != nil {
		return err
	}
	if os.Geteuid() != 0 && mapsOnly(gids, os.Getegid()) {
		if err := writeProcFile(pid, "setgroups", "deny"); err != nil {
			return err
		}
	}
	return writeMapping(pid, "gid", gids)
}

func writeMapping(pid int, kind string, mappings []specs.LinuxIDMapping) error {
	text := formatMappings(mappings)
	err := writeProcFile(pid, kind+"_map", text)
	if !errors.Is(err, unix.EPERM) || os.Geteuid() == 0 {
		return err
	}
	helper, lookErr := exec.LookPath("new" + kind + "map")
	if lookErr != nil {
		return fmt.Errorf("%w; mapping more than your own id needs new%smap (package uidmap)", err, kind)
	}
	output, err := exec.Command(helper, append([]string{fmt.Sprint(pid)}, strings.Fields(text)...)...).CombinedOutput()
	if err != nil {
		return fmt.Errorf("%s: %w: %s", helper, err, bytes.TrimSpace(output))
	}
	return nil
}
