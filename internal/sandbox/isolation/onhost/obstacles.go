package onhost

import (
	"bytes"
	"path/filepath"
	"strings"
	"unicode"

	"github.com/lockrun/lockrun/internal/event"
	"github.com/lockrun/lockrun/internal/fstree/hostpath"
	"github.com/lockrun/lockrun/internal/sandbox/broker"
	"github.com/lockrun/lockrun/internal/sandbox/view"
)

// maxScriptSize is that of the largest file that is searched for a hard-coded temporary path.
const maxScriptSize = 256 << 10

var obstacleEvents = [...]event.Obstacle{
	broker.HostTemp:      event.TempFileRefused,
	broker.IPSocket:      event.IPSocketRefused,
	broker.NetlinkSocket: event.NetlinkSocketRefused,
	broker.UnixSocket:    event.UnixSocketRefused,
	broker.SystemVIPC:    event.SystemVIPCRefused,
	broker.Xattr:         event.XattrRefused,
	broker.TraceExit:     event.PtraceRefused,
}

// ExplainFailure names the obstacle that the command met last.
func (h *sandbox) ExplainFailure(args []string, obstacles *broker.Obstacles) event.Event {
	hint := event.ObstacleMet{RanJava: obstacles.RanJava.Load()}
	if met := obstacles.Last.Load(); met != nil {
		hint.Obstacle, hint.Path, hint.TempDir = obstacleEvents[met.Kind], met.Path, tempDirOf(met.Path)
	} else if path := h.namedTempPath(args); path != "" {
		return event.ObstacleMet{Obstacle: event.TempPathNamed, Path: path, TempDir: tempDirOf(path)}
	} else if !hint.RanJava {
		return nil
	}
	return hint
}

func tempDirOf(path string) string {
	for _, dir := range broker.TempDirs {
		if hostpath.Within(path, dir) {
			return dir
		}
	}
	return ""
}

// namedTempPath returns a closed temporary path that the command's arguments, or the scripts among them,
// spell out. The broker sees a file that mkstemp makes, but not a directory or a shell's redirection.
func (h *sandbox) namedTempPath(args []string) string {
	for i, arg := range args {
		if path := h.closedTempPathIn(arg); path != "" {
			return path
		}
		// A script is the program or its first argument. A box's files are not where the host would look.
		if i > 1 || h.IsBox {
			continue
		}
		if real, err := filepath.EvalSymlinks(filepath.Join(h.View.Workdir, arg)); filepath.IsAbs(arg) || err != nil {
			arg, _ = filepath.EvalSymlinks(arg)
		} else {
			arg = real
		}
		if !h.View.Shows(arg) {
			continue
		}
		if script := hostpath.ReadRegularFile(arg, maxScriptSize); !bytes.Contains(script, []byte{0}) {
			if path := h.closedTempPathIn(string(script)); path != "" {
				return path
			}
		}
	}
	return ""
}

func (h *sandbox) closedTempPathIn(text string) string {
	endsPath := func(r rune) bool { return unicode.IsSpace(r) || strings.ContainsRune("\"'`<>|&;,:=()[]", r) }
	for word := range strings.FieldsFuncSeq(text, endsPath) {
		if tempDirOf(word) == "" {
			continue
		}
		path := filepath.Clean(word)
		if mount := h.View.Covering(path); mount != nil && mount.Kind == view.Private && tempDirOf(mount.Dest) == mount.Dest && !hostpath.Within(path, h.Store.Dir) {
			return path
		}
	}
	return ""
}
