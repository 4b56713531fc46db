// Package boxdir reads and writes the parts of a box's directory that both the keeper and its callers use: the
// box's record, its policy, and the records of its jobs. Start reading at [Dir]. docs/formats.md has the format.
package boxdir

// The versions of the directory's format. A box gets LayeredVersion with its first shared layer, since
// an earlier lockrun would show it without the files in that.
const (
	FormatVersion  = 1
	LayeredVersion = 2
)

// The entries of a box's directory.
const (
	SeccompFile = "seccomp.json"
	Socket      = "socket"
	// KeeperLock is locked for as long as a keeper lives.
	KeeperLock = "keeper.lock"
	KeeperLog  = "keeper.log"
	recordFile = "box.json"
	policyFile = "policy.toml"
	jobsDir    = "jobs"
)

// Dir is a box's directory.
type Dir struct {
	// Name is the name of the box.
	Name string
	Path string
}

// Entry returns the path of something in the directory.
func (d Dir) Entry(name string) string { return d.Path + "/" + name }
