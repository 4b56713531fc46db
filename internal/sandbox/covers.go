package sandbox

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/event"
	"github.com/lockrun/lockrun/internal/rootfs"
	"github.com/lockrun/lockrun/internal/sandbox/cover"
	"github.com/lockrun/lockrun/internal/sandbox/view"
)

// refreshInterval is how long a running command may see an old file in a read-only share that hides a path.
const refreshInterval = 250 * time.Millisecond

const coversAreSampled = "inotify cannot watch the hidden and protected paths (%v), so they are checked by sampling"

// placeholders returns what each overlay needs to hold the covers, by its destination.
func (s *sandbox) placeholders() map[string][]rootfs.Placeholder {
	placeholders := map[string][]rootfs.Placeholder{}
	// An overlay would leave out the mounts inside its share. Without a list of them, none is made.
	mounts := sync.OnceValues(func() ([]*mountinfo.Info, error) { return mountinfo.GetMounts(nil) })
	holdsMount := func(dir string) bool {
		all, err := mounts()
		return err != nil || slices.ContainsFunc(all, func(m *mountinfo.Info) bool { return m.Mountpoint != dir && view.Within(m.Mountpoint, dir) })
	}
	for _, c := range s.host.covers {
		for _, share := range c.Layered() {
			if share.Kind == view.Cow || placeholders[share.Dest] != nil || !holdsMount(share.Source) {
				placeholders[share.Dest] = append(placeholders[share.Dest], rootfs.Placeholder{Path: c.PathIn(share), IsDir: c.IsDir(), LinkTarget: c.LinkTarget})
			}
		}
	}
	if s.policy.Rootfs != "" { // an image never changes
		for _, path := range slices.Compact(slices.Sorted(slices.Values(s.view.Masked))) {
			placeholders["/"] = append(placeholders["/"], rootfs.Placeholder{Path: path[1:], IsDir: identify(s.root.dir+path).kind == unix.S_IFDIR})
		}
	}
	return placeholders
}

// barePlaceholders returns the hidden files that need no mount, since a placeholder in a read-only overlay hides them.
// A mount would keep the directories above it in use, and so stale once the host replaces one. If the kernel
// refuses the overlay, the watcher covers the file before the command starts.
func (s *sandbox) barePlaceholders(scratch *rootfs.Scratch) map[string]bool {
	bare := map[string]bool{}
	for _, c := range s.host.covers {
		if layered := c.Layered(); c.Kind == view.Hidden && !c.IsDir() && len(layered) > 0 && layered[0].Kind != view.Cow {
			bare[c.Dest] = scratch.Placeholders[layered[0].Dest] != nil
		}
	}
	return bare
}

// gitAcrossOverlays returns the variable that git needs to find its repository from a share inside an overlay.
func (s *sandbox) gitAcrossOverlays(scratch *rootfs.Scratch) []string {
	if len(s.host.covers) == 0 {
		return nil
	}
	for _, m := range s.view.Mounts {
		if m.Kind < view.Write || m.Kind == view.Hidden || !m.IsDir() {
			continue
		}
		if outer := s.view.Covering(filepath.Dir(m.Dest)); outer != nil && (outer.Kind == view.Cow || scratch.Placeholders[outer.Dest] != nil) {
			return []string{"GIT_DISCOVERY_ACROSS_FILESYSTEM=1"}
		}
	}
	return nil
}

// describeLapse words a lapse for the user. fatal, if set, is why the command must be ended.
func (s *sandbox) describeLapse(lapse cover.Lapse) (line string, fatal error) {
	change, state, exposure := "replaced", "protected", "write"
	if lapse.Removed {
		change = "removed"
	}
	if lapse.Kind == view.Hidden {
		state, exposure = "hidden", "read"
	}
	if lapse.Kind != view.Hidden || lapse.LinkTarget == "" { // the command too can change a link to a hidden path
		change += " on the host"
	}
	line = fmt.Sprintf("the %s path %s was %s", state, lapse.Named, change)
	switch {
	case lapse.Err != nil:
		line += ", and cannot be " + state + " again"
		return line, fmt.Errorf("ended the command: %s: %w", line, lapse.Err)
	case lapse.Removed:
		line += fmt.Sprintf("; what takes its place will be %s a moment later, and the command may %s it until then", state, exposure)
	default:
		line += fmt.Sprintf("; it is %s again, but for a moment the command could %s it", state, exposure)
	}
	if s.policy.Strict {
		fatal = errors.New("ended by --strict: " + line)
	}
	return line, fatal
}

// noteLapse is for a single run.
func (s *sandbox) noteLapse(lapse cover.Lapse) {
	line, fatal := s.describeLapse(lapse)
	if s.lapses.add(line, fatal, s.say); fatal != nil {
		select {
		case s.mustEnd <- struct{}{}:
		default:
		}
	}
}

// lapses gathers those of a single run, or of one command in a box.
type lapses struct {
	mutex sync.Mutex
	lines []string
	fatal error
	// saying lets the watcher go on while stderr is blocked.
	saying sync.WaitGroup
}

// add tells the user of a lapse once.
func (l *lapses) add(line string, fatal error, say event.Sink) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	if l.fatal == nil {
		l.fatal = fatal
	}
	if !slices.Contains(l.lines, line) {
		if l.lines = append(l.lines, line); fatal == nil {
			l.saying.Go(func() { say.Emit(event.Line("degraded: " + line)) })
		}
	}
}

// addTo puts the lapses in a result, and returns why the command was ended, if one of them was the cause.
func (l *lapses) addTo(result *Result) (fatal error) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	l.saying.Wait()
	result.Degraded = append(slices.Clip(result.Degraded), l.lines...)
	return l.fatal
}
