package sandbox

import (
	"bytes"
	"path/filepath"
	"strings"
	"unicode"

	"github.com/lockrun/lockrun/internal/sandbox/broker"
	"github.com/lockrun/lockrun/internal/sandbox/view"
	"github.com/lockrun/lockrun/internal/seccomp"
)

const (
	modeLimit = "without namespaces (--isolation landlock) "
	// A program may only have probed, as Java does for IP sockets, so no hint claims to be the cause.
	refusedHint  = "the command may have failed because it was refused "
	javaTempHint = `if Java needs temporary files under --isolation landlock, give it -Djava.io.tmpdir="$TMPDIR"`
	// maxScriptSize is that of the largest file that is searched for a hard-coded temporary path.
	maxScriptSize = 256 << 10
)

var obstacleHints = map[broker.ObstacleKind]string{
	broker.IPSocket:      "an IP socket: " + modeLimit + "there is not even a loopback; allow the network with --net host",
	broker.NetlinkSocket: "a netlink socket, as for listing network interfaces: " + modeLimit + "it would show the host's; allow it with --net host",
	broker.UnixSocket:    "a Unix socket: " + modeLimit + "this kernel's Landlock could not keep it from the host's sockets",
	broker.SystemVIPC:    "System V IPC or a message queue: " + modeLimit + "these would be the host's",
	broker.Xattr:         "an extended attribute or ACL: " + modeLimit + "none can be set",
	broker.TraceExit:     "ptrace: " + modeLimit + "a tracer such as strace can attach only to its own descendants",
}

// obstacleHint names the limit of --isolation landlock that a failed command met last, or returns "".
func (s *sandbox) obstacleHint() string {
	host, ok := s.isolation.(*onHost)
	if !ok || len(s.result.Refused) > 0 { // the gate has named a likelier cause
		return ""
	}
	var hints []string
	switch met := host.obstacles.Last.Load(); {
	case met == nil:
		if path := s.namedTempPath(); path != "" {
			return "the command may have failed because it uses " + path + ": " + closedTempHint(path)
		}
	case met.Kind == broker.HostTemp:
		hints = append(hints, refusedHint+met.Path+": "+closedTempHint(met.Path))
	default:
		hints = append(hints, refusedHint+obstacleHints[met.Kind])
	}
	if host.obstacles.RanJava.Load() {
		hints = append(hints, javaTempHint)
	}
	return strings.Join(hints, "; ")
}

func closedTempHint(path string) string {
	return modeLimit + "the host's " + tempDirOf(path) + " is closed; have the program use $TMPDIR, or share a directory there with -w"
}

func tempDirOf(path string) string {
	for _, dir := range broker.TempDirs {
		if view.Within(path, dir) {
			return dir
		}
	}
	return ""
}

// namedTempPath returns a closed temporary path that the command's arguments, or the scripts among them,
// spell out. The broker sees a file that mkstemp makes, but not a directory or a shell's redirection.
func (s *sandbox) namedTempPath() string {
	for i, arg := range s.command {
		if path := s.closedTempPathIn(arg); path != "" {
			return path
		}
		// A script is the program or its first argument. A box's files are not where the host would look.
		if i > 1 || s.store.lasting {
			continue
		}
		if real, err := filepath.EvalSymlinks(filepath.Join(s.view.Workdir, arg)); filepath.IsAbs(arg) || err != nil {
			arg, _ = filepath.EvalSymlinks(arg)
		} else {
			arg = real
		}
		if !s.view.Shows(arg) {
			continue
		}
		if script := view.ReadRegular(arg, maxScriptSize); !bytes.Contains(script, []byte{0}) {
			if path := s.closedTempPathIn(string(script)); path != "" {
				return path
			}
		}
	}
	return ""
}

func (s *sandbox) closedTempPathIn(text string) string {
	endsPath := func(r rune) bool { return unicode.IsSpace(r) || strings.ContainsRune("\"'`<>|&;,:=()[]", r) }
	for word := range strings.FieldsFuncSeq(text, endsPath) {
		if tempDirOf(word) == "" {
			continue
		}
		path := filepath.Clean(word)
		if cover := s.view.Covering(path); cover != nil && cover.Kind == view.Private && tempDirOf(cover.Dest) == cover.Dest && !view.Within(path, s.store.dir) {
			return path
		}
	}
	return ""
}

// commandFilter is the isolation's filter for one command of a box, whose obstacles are its own.
func (r *Running) commandFilter(profile *seccomp.Filter) (*seccomp.Filter, func(listener int) error) {
	if host, ok := r.run.isolation.(*onHost); ok {
		own := *host
		own.obstacles = &broker.Obstacles{}
		r.run.isolation = &own
	}
	return r.run.isolation.filter(profile, r.lasting.zygote.Pid())
}

// takeObstaclesOf makes a script report the obstacles that its shell meets from now on.
func (p *Execution) takeObstaclesOf(shell *Running) {
	if host, ok := shell.run.isolation.(*onHost); ok {
		host.obstacles.Reset()
		p.run.isolation = host
	}
}
