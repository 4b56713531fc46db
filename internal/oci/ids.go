package oci

import (
	"bytes"
	"encoding/json"
	"slices"
)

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
