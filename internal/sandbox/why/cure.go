package why

import (
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/event"
	"github.com/lockrun/lockrun/internal/fstree/hostpath"
	"github.com/lockrun/lockrun/internal/sandbox/device"
	"github.com/lockrun/lockrun/internal/sys/display"
)

// cure is the options that together allow an access.
type cure []option

// option is a flag and its path. If it has no path, flag is the whole option, already quoted.
type option struct {
	flag, path string
	// dest is where the path is to appear, if that is another place.
	dest string
	// isExact is set if a share of a directory around the path would not do, as for a socket.
	isExact bool
}

func (o option) String() string {
	switch {
	case o.path == "":
		return o.flag
	case o.dest != "" && o.dest != o.path:
		return o.flag + " " + display.QuoteShell(o.path+":"+o.dest)
	}
	return o.flag + " " + display.QuoteShell(o.path)
}

func (c cure) String() string {
	var words []string
	for _, option := range c {
		words = append(words, option.String())
	}
	return strings.Join(words, " ")
}

func literally(text string) cure {
	if text == "" {
		return nil
	}
	return cure{{flag: text}}
}

func shareSocket(hostPath, inside string) cure {
	return cure{{flag: "-r", path: hostPath, dest: inside, isExact: true}}
}

func (s *sandbox) cureByReading(found *finding, inside string) {
	s.cureBySharing(found, "-r", inside, unix.R_OK)
}

func (s *sandbox) cureByWriting(found *finding, inside string) {
	s.cureBySharing(found, "-w", inside, unix.W_OK)
}

// cureBySharing sets the cure, or else the reason why there is none. right is the one that the user needs on the host.
func (s *sandbox) cureBySharing(found *finding, flag, inside string, right uint32) {
	// In PATH[:DEST] no path can have ":/" in it, so the directory whose name ends in the colon is shared.
	if before, _, isAmbiguous := strings.Cut(inside, ":/"); isAmbiguous {
		inside = before + ":"
	}
	path := s.toHost(inside)
	info, err := os.Stat(path)
	switch real := realPath(path); {
	case hostpath.WithinAny(real, s.ownDirs...):
		found.reason = event.ReasonLockrunsOwn
	case err != nil || real == "/" || hostpath.Within(real, "/proc"):
		found.reason = event.ReasonCannotBeShared
	case unix.Access(path, right) != nil:
		found.reason = event.ReasonRefusedOnHost
	case device.IsOfGPU(real) && s.Policy.GPU == "":
		found.cure = literally(event.OptionAllGPUs)
	case info.Mode()&os.ModeDevice != 0:
		found.cure = cure{{flag: event.OptionDevice, path: path, dest: inside, isExact: true}}
	default:
		found.cure = cure{{flag: flag, path: path, dest: inside, isExact: info.Mode()&os.ModeSocket != 0}}
	}
}

// includes reports whether an option makes another one needless.
func (o option) includes(other option) bool {
	isPlain := func(o option) bool { return o.dest == "" || o.dest == o.path }
	switch {
	case o.path == "" || other.path == "" || !isPlain(o) || !isPlain(other):
		return o == other
	case other.isExact && o.path != other.path:
		return false
	case o.flag == "--tmpfs" && other.flag == "-r":
		return o.path == other.path
	case o.flag == other.flag, other.flag == "-r" && (o.flag == "-w" || o.flag == "--repo"):
		return hostpath.Within(other.path, o.path) && hostpath.Within(realPath(other.path), realPath(o.path))
	}
	return other.flag == "-w" && o.flag == "--repo" && hostpath.Within(other.path, o.path)
}
