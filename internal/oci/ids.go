package oci

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/lockrun/lockrun/internal/engine"
)

// keepGroupsAnnotation is crun's, and is how Podman and buildah pass --group-add keep-groups.
const keepGroupsAnnotation = "run.oci.keep_original_groups"

// chooseGroups gives a user the caller's groups in place of its own, if the container's annotations ask for that.
func chooseGroups(user *specs.User, annotations map[string]string) error {
	if slices.Contains(user.AdditionalGids, engine.KeepGroups) {
		return fmt.Errorf("%d is not a valid user or group id", engine.KeepGroups)
	}
	if annotations[keepGroupsAnnotation] == "1" {
		user.AdditionalGids = []uint32{engine.KeepGroups}
	}
	return nil
}

// rawID is an id as the file spells it.
type rawID = json.RawMessage

// nullID names the part of a config or a process that has null as an id, or returns "".
// A template may leave an id unfilled, and null would decode to 0, which is root.
func nullID(text []byte) string {
	if !bytes.Contains(text, []byte("null")) {
		return ""
	}
	type user struct {
		UID, GID       rawID
		AdditionalGids []rawID
	}
	type mappings struct {
		UIDMappings, GIDMappings []struct{ ContainerID, HostID rawID }
	}
	var found struct {
		User    user
		Process struct{ User user }
		Linux   mappings
		Mounts  []mappings
	}
	_ = json.Unmarshal(text, &found) // the caller reports what else is wrong
	isNull := func(id rawID) bool { return string(id) == "null" }
	for _, u := range []user{found.User, found.Process.User} {
		if slices.ContainsFunc(append(u.AdditionalGids, u.UID, u.GID), isNull) {
			return "process.user"
		}
	}
	for _, owner := range append(found.Mounts, found.Linux) {
		for _, m := range slices.Concat(owner.UIDMappings, owner.GIDMappings) {
			if isNull(m.ContainerID) || isNull(m.HostID) {
				return "uidMappings or gidMappings"
			}
		}
	}
	return ""
}
