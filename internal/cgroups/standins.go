package cgroups

import (
	"path/filepath"
	"strconv"
	"strings"
)

// runtimeFiles lists, by v1 controller, the files that Java, Node and Go read to size their heaps and thread pools.
var runtimeFiles = map[string][]string{
	"memory":  {"memory.limit_in_bytes", "memory.soft_limit_in_bytes"},
	"cpu":     {"cpu.cfs_quota_us", "cpu.cfs_period_us", "cpu.shares"},
	"cpuacct": nil,
	"cpuset":  {"cpuset.cpus", "cpuset.effective_cpus", "cpuset.mems"},
}

// StandIns is what a sandbox's /sys/fs/cgroup needs beyond its own group, so that runtimes find its limits.
type StandIns struct {
	// Listed are the caller's v1 cgroups in the hierarchies where the group has none. The JVM ignores
	// every limit unless the mount table lists all four. They would show the host's other cgroups, so
	// they are mounted where nothing can read them.
	Listed []string
	// Files are regular files that state the limits for which the group has no cgroup. Keys are relative paths.
	Files map[string]string
}

// StandInsFor returns the stand-ins for a [Group]'s directories. sampledMemory is a memory limit that lockrun
// enforces by sampling, or zero.
func StandInsFor(dirs map[string]string, sampledMemory int64) StandIns {
	if IsUnified() {
		return unifiedStandIns(dirs[""], sampledMemory)
	}
	standIns, own := StandIns{Files: map[string]string{}}, ownPaths()
	for controller, names := range runtimeFiles {
		dir := ownLegacyDir(controller, own)
		if !strings.HasPrefix(dir, mountPoint+"/") || !exists(dir) || hasHierarchy(dirs, Hierarchy(dir)) {
			continue
		}
		standIns.Listed = append(standIns.Listed, dir)
		for _, name := range names {
			value := read(dir, name)
			if name == "memory.limit_in_bytes" && sampledMemory > 0 {
				value = strconv.FormatInt(sampledMemory, 10)
			}
			standIns.Files[filepath.Join(Hierarchy(dir), name)] = value + "\n"
		}
	}
	return standIns
}

func unifiedStandIns(dir string, sampledMemory int64) StandIns {
	if sampledMemory == 0 {
		return StandIns{}
	}
	files := map[string]string{"memory.max": strconv.FormatInt(sampledMemory, 10) + "\n", "memory.high": "max\n"}
	if dir != "" && exists(dir+"/cpu.max") { // the stand-ins hide the group's real files
		files["cpu.max"] = read(dir, "cpu.max") + "\n"
	}
	return StandIns{Files: files}
}

func hasHierarchy(dirs map[string]string, name string) bool {
	for _, dir := range dirs {
		if Hierarchy(dir) == name {
			return true
		}
	}
	return false
}

// Hierarchy returns the name under which the host mounts a v1 cgroup's hierarchy, such as "cpu,cpuacct".
func Hierarchy(dir string) string {
	name, _, _ := strings.Cut(strings.TrimPrefix(dir, mountPoint+"/"), "/")
	return name
}
