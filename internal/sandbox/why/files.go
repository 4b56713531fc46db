package why

import (
	"os"
	"path/filepath"
	"slices"

	ll "github.com/landlock-lsm/go-landlock/landlock/syscall"
	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/event"
	"github.com/lockrun/lockrun/internal/fstree/hostpath"
	"github.com/lockrun/lockrun/internal/landlock"
	"github.com/lockrun/lockrun/internal/sandbox/view"
)

// access is what a call does with a file.
type access uint8

const (
	probe     access = iota // asks whether it exists, or for its metadata
	probeLink               // the same, for a link itself
	enter                   // makes it the working directory
	read
	execute
	connect
	probeWritable // this and all that follow are writes
	modify
	remove
	createOrModify // this and all that follow can make a file
	replace
	create // this and the next fail if there is one
	createDir
)

func (a access) isProbe() bool     { return a == probe || a == probeLink || a == probeWritable }
func (a access) writes() bool      { return a >= probeWritable }
func (a access) creates() bool     { return a >= createOrModify }
func (a access) changesDir() bool  { return a == remove || a >= replace }
func (a access) followsLink() bool { return a != probeLink && !a.changesDir() }

func (a access) kind() event.DenialKind {
	switch {
	case a.writes():
		return event.DeniedWrite
	case a == execute:
		return event.DeniedExecute
	case a == connect:
		return event.DeniedNetwork
	}
	return event.DeniedRead
}

// fileAccess is one use of an absolute path, which may have links in it.
type fileAccess struct {
	path        string
	access      access
	followsLink bool
}

// maxHarmless and maxHarmlessPath bound the memory that a command can make lockrun use.
const maxHarmless, maxHarmlessPath = 1 << 15, 512

func (o *observation) seeFile(c caller, file operand) {
	spelt, err := c.Path(file.path)
	if err != nil {
		return
	}
	dir := unix.AT_FDCWD
	if file.dir != noArg {
		dir = c.Int(file.dir)
	}
	follows := file.access.followsLink() && (file.flags == noArg || c.Int(file.flags)&unix.AT_SYMLINK_NOFOLLOW == 0)
	o.seePath(c, spelt, fileAccess{c.absolute(dir, spelt), file.access, follows})
}

// seePath judges an access. spelt is the path as the command gave it.
func (o *observation) seePath(c caller, spelt string, use fileAccess) {
	s := o.sandbox
	if use.path == "" || o.harmless[use] || s.onHost && use.access <= enter { // Landlock refuses none of those
		return
	}
	fd, err := unix.Open(c.Proc("root"), unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return
	}
	defer unix.Close(fd)
	p, ok := root(fd).locate(use.path, use.followsLink)
	var found *finding
	if ok {
		found = s.judge(p, use.access, c)
	}
	if found == nil && ok && use.access == execute && p.exists() {
		if interpreter := root(fd).interpreterOf(p.path); interpreter != "" {
			if p, ok := root(fd).locate(interpreter, true); ok {
				found = s.judge(p, execute, c)
			}
		}
	}
	if found != nil {
		if line := c.commandLine(); line.names(spelt) || line.names(p.path) {
			found.likelihood, found.isNamed = likely, true
		}
		s.lookups.Poll() // so that the findings are in the order of time
		o.findings.add(found)
		return
	}
	if use.access.creates() && p.hasParent() {
		o.findings.noteCreated(p.path)
	} else if use.access == execute && p.exists() {
		o.findings.noteExecuted(filepath.Base(use.path))
	}
	if len(o.harmless) == maxHarmless {
		clear(o.harmless)
	}
	// Whether a write is refused depends on what exists, which the command keeps changing.
	if len(use.path) <= maxHarmlessPath && use.access < connect {
		o.harmless[use] = true
	}
}

// judge returns nil unless the sandbox makes an access fail.
func (s *sandbox) judge(p place, a access, c caller) (found *finding) {
	share := s.shareAt(p.path)
	switch {
	case isEveryonesDevice(p.path):
		return nil
	case !s.onHost && (share != nil && share.Kind == view.Hidden || hostpath.WithinAny(p.path, s.View.Masked...)):
		found = s.judgeHidden(p, a, share)
	case !s.onHost && share != nil && !share.IsDevice() && p.isDevice() && (a == read || a == modify || a == createOrModify):
		found = newFinding(a, p.path) // a shared directory's devices cannot be opened
		s.cureByWriting(found, p.path)
	case a.writes():
		found = s.judgeWrite(p, a, c)
	case a == connect:
		found = s.judgeSocket(p)
	case s.isUnreadable(p):
		found = s.judgeRead(p, a, c)
	case !p.exists() && filepath.Base(p.path) == ".git":
		found = s.judgeSearchForRepository(filepath.Dir(p.path), c)
	}
	if found != nil {
		found.likelihood = min(found.likelihood, s.mostLikelihood(found.target, a))
	}
	return found
}

// isEveryonesDevice is true of what every sandbox has, in one way or another.
func isEveryonesDevice(path string) bool {
	return slices.Contains(landlock.PlainDevices, path) || hostpath.WithinAny(path, "/dev/pts", "/dev/ptmx", "/dev/shm")
}

func (s *sandbox) judgeHidden(p place, a access, cover *view.Mount) *finding {
	hostPath, hidden := s.toHost(p.path), ""
	if cover != nil {
		hidden = cover.Source
	} else {
		hidden = s.View.Masked[slices.IndexFunc(s.View.Masked, func(masked string) bool { return hostpath.Within(p.path, masked) })]
	}
	if a <= probeLink && p.exists() || cover != nil && !a.creates() && !existsOnHost(hostPath) {
		return nil
	}
	found := newFinding(a, p.path)
	switch {
	case hostpath.WithinAny(hidden, s.ownDirs...):
		found.reason = event.ReasonLockrunsOwn
	case a == connect && len(s.Policy.Hide) == 0: // a socket in the working directory, which an old Landlock cannot close
		found.cure = shareSocket(hostPath, p.path)
	default:
		found.reason, found.cure = event.ReasonHidden, cure{{flag: event.OptionExpose, path: hidden}}
	}
	return found
}

func existsOnHost(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

func (s *sandbox) isUnreadable(p place) bool {
	if !s.onHost {
		return s.isLeftOut(p) && existsOnHost(p.path)
	}
	right := landlock.Access(ll.AccessFSReadFile)
	if p.is(unix.S_IFDIR) {
		right = ll.AccessFSReadDir
	}
	return p.exists() && !s.grants(p.path, right)
}

// isLeftOut reports whether a path is missing inside for no other reason than that it is not shared.
func (s *sandbox) isLeftOut(p place) bool {
	if s.onHost || p.exists() || s.shareAt(p.missing) != nil || s.shareAt(p.path) != nil || s.isOwnDir(filepath.Dir(p.missing)) {
		return false
	}
	return s.Root == nil || !hostpath.WithinAny(p.path, systemDirs...)
}

// systemDirs are those of the host's that would be of no use to an image's programs.
var systemDirs = []string{"/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/var/lib", "/var/cache", "/var/log"}

func (s *sandbox) judgeRead(p place, a access, c caller) *finding {
	found := newFinding(a, p.path)
	if a.isProbe() {
		found.target = deepestNamed(p.path, c.commandLine())
	}
	if s.cureForGit(found, c) {
		return found
	}
	if line := c.commandLine(); a.isProbe() && line.removes(p.path) { // it gives up once it finds nothing there
		return s.judgeWrite(p, remove, c)
	}
	if a == execute || a == probe && s.isOnPath(p.path) { // a shell looks before it runs
		return s.findingOfProgram(p.path)
	}
	s.cureByReading(found, found.target)
	return found
}

// deepestNamed returns the deepest path of the host's that a command line names beneath dir, or else dir.
// Programs such as mkdir -p go step by step, and fail long before they reach what they want.
func deepestNamed(dir string, line commandLine) string {
	for _, path := range line.absolutePaths() {
		for ; path != dir && hostpath.Within(path, dir); path = filepath.Dir(path) {
			if existsOnHost(path) {
				return path
			}
		}
	}
	return dir
}

func (s *sandbox) judgeSocket(p place) *finding {
	hostPath, share := s.toHost(p.path), s.shareAt(p.path)
	if info, err := os.Stat(hostPath); err != nil || info.Mode().Type() != os.ModeSocket {
		return nil
	}
	switch {
	case s.onHost:
		if s.grants(p.path, landlock.Connect) {
			return nil
		}
	case s.isLeftOut(p):
	case share == nil || share.Kind == view.Write || share.Kind == view.Read && share.Dest == p.path || landlock.KernelABI() < landlock.ABIUnixSocket:
		return nil
	}
	found := newFinding(connect, p.path)
	switch {
	case hostpath.WithinAny(realPath(hostPath), s.ownDirs...):
		found.reason = event.ReasonLockrunsOwn
	case unix.Access(hostPath, unix.W_OK) != nil:
		found.reason = event.ReasonRefusedOnHost
	default:
		found.cure = shareSocket(hostPath, p.path)
	}
	return found
}
