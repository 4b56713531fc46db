// Package proctree measures a tree of processes through /proc, for hosts that give lockrun no cgroup.
// Each answer is a sample: processes come and go while it is taken.
package proctree

import (
	"os"
	"strconv"
	"strings"
	"time"
)

// tick is USER_HZ, which is the same on every supported machine.
const tick = time.Second / 100

// Tree is a process and its descendants.
type Tree struct {
	// Pids lists the descendants, parents first.
	Pids    []int
	root    int
	threads int64
}

// Beneath lists the descendants of root. It finds orphans only if root is a subreaper or an init.
func Beneath(root int) Tree {
	tree := Tree{root: root}
	seen := map[int]bool{root: true}
	for queue := []int{root}; len(queue) > 0; queue = queue[1:] {
		tasks := Path(queue[0], "task/")
		threads, _ := os.ReadDir(tasks)
		if queue[0] != root {
			tree.threads += int64(len(threads))
		}
		for _, thread := range threads {
			children, _ := os.ReadFile(tasks + thread.Name() + "/children")
			for field := range strings.FieldsSeq(string(children)) {
				if pid, err := strconv.Atoi(field); err == nil && !seen[pid] {
					seen[pid] = true
					queue, tree.Pids = append(queue, pid), append(tree.Pids, pid)
				}
			}
		}
	}
	return tree
}

// Children returns the children of a process's main thread.
func Children(pid int) (children []int) {
	for field := range strings.FieldsSeq(read(pid, "task/"+strconv.Itoa(pid)+"/children")) {
		child, _ := strconv.Atoi(field)
		children = append(children, child)
	}
	return children
}

// Largest returns the descendant with the most memory, or 0.
func (t Tree) Largest() (largest int) {
	var most int64
	for _, pid := range t.Pids {
		if size := quickMemory(pid); size > most {
			largest, most = pid, size
		}
	}
	return largest
}

func quickMemory(pid int) int64 {
	return sumKilobytes(readMemoryFile(pid, "status"), "RssAnon:", "RssShmem:", "VmSwap:")
}

// Threads counts the descendants' threads.
func (t Tree) Threads() int64 { return t.threads }

// CPUTime adds up the CPU time of the root, its descendants, and the children that they have reaped.
func (t Tree) CPUTime() time.Duration {
	var ticks int64
	for _, pid := range append([]int{t.root}, t.Pids...) {
		if fields := statFields(pid); fields != nil {
			for _, field := range fields[utimeField : cstimeField+1] {
				count, _ := strconv.ParseInt(field, 10, 64)
				ticks += count
			}
		}
	}
	return time.Duration(ticks) * tick
}

// Memory returns the descendants' anonymous, shared and swapped memory. The quick sum counts a shared
// page once for each process, so a sum above exactAbove is recomputed from the slower smaps_rollup.
func (t Tree) Memory(exactAbove int64) (total int64) {
	quick := make([]int64, len(t.Pids))
	for i, pid := range t.Pids {
		quick[i] = quickMemory(pid)
		total += quick[i]
	}
	if total <= exactAbove {
		return total
	}
	for i, pid := range t.Pids {
		if rollup := readMemoryFile(pid, "smaps_rollup"); rollup != "" {
			total += sumKilobytes(rollup, "Pss_Anon:", "Pss_Shmem:", "SwapPss:") - quick[i]
		}
	}
	return total
}

// readMemoryFile falls back to another thread's file, because a main thread that has exited shows no memory.
func readMemoryFile(pid int, name string) string {
	text := read(pid, name)
	if strings.Contains(text, "Rss") {
		return text
	}
	threads, _ := os.ReadDir(Path(pid, "task"))
	for _, thread := range threads {
		if text := read(pid, "task/"+thread.Name()+"/"+name); strings.Contains(text, "Rss") {
			return text
		}
	}
	return ""
}

func sumKilobytes(text string, keys ...string) (bytes int64) {
	for _, key := range keys {
		bytes += number(text, key) << 10
	}
	return bytes
}
