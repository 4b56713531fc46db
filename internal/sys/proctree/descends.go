package proctree

import "strconv"

// Descends reports whether a process or thread exists, and whether it is a descendant of root.
func Descends(pid, root int) (exists, descends bool) {
	// An ancestor may end during the walk, and its children then have a new parent.
	const attempts = 8
	for range attempts {
		parent, found := parentOf(pid)
		if !found {
			return false, false
		}
		for found && parent != root && parent > 1 {
			parent, found = parentOf(parent)
		}
		if found {
			return true, parent == root && root > 0
		}
	}
	return true, false
}

func parentOf(pid int) (int, bool) {
	fields := statFields(pid)
	if fields == nil {
		return 0, false
	}
	parent, err := strconv.Atoi(fields[parentField])
	return parent, err == nil
}

// Leader returns the process that a thread belongs to, or 0.
func Leader(thread int) int {
	return int(number(read(thread, "status"), "Tgid:"))
}
