package policy

import (
	"errors"
	"fmt"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/lockrun/lockrun/internal/sys/bytesize"
)

// Tmpfs is an empty directory in memory.
type Tmpfs struct {
	Dir  string
	Mode uint32
	// Size is 0 if only --disk limits it.
	Size   int64
	NoExec bool
}

const defaultTmpfsMode = 0o1777

// parseTmpfs reads Docker's DIR[:OPTION,...].
func parseTmpfs(text string) (tmpfs Tmpfs, err error) {
	dir, options, _ := strings.Cut(text, ":")
	if tmpfs.Dir, err = parsePath(dir); err != nil {
		return tmpfs, err
	}
	if tmpfs.Dir == "/" || strings.Contains(filepath.Clean(tmpfs.Dir), ":") {
		return tmpfs, errors.New("want a directory other than /, with no colon in its path")
	}
	tmpfs.Mode = defaultTmpfsMode
	for option := range strings.SplitSeq(options, ",") {
		if err := tmpfs.setOption(option); err != nil {
			return tmpfs, fmt.Errorf("%s: %w", option, err)
		}
	}
	return tmpfs, nil
}

func (t *Tmpfs) setOption(option string) (err error) {
	switch name, value, _ := strings.Cut(option, "="); name {
	case "size":
		t.Size, err = ParseSize(value)
	case "mode":
		mode, err := strconv.ParseUint(value, 8, 32)
		if t.Mode = uint32(mode); err != nil || mode&^0o1777 != 0 {
			return errors.New("want an octal mode, such as 1777")
		}
	case "exec", "noexec":
		t.NoExec = name == "noexec"
	case "", "rw", "nosuid", "nodev": // these always hold
	default:
		err = errors.New("the options are size=, mode=, exec, noexec, rw, nosuid and nodev")
	}
	return err
}

func (t Tmpfs) String() string {
	var options []string
	if t.Size > 0 {
		options = append(options, "size="+bytesize.Format(t.Size))
	}
	if t.Mode != defaultTmpfsMode {
		options = append(options, "mode="+strconv.FormatUint(uint64(t.Mode), 8))
	}
	if t.NoExec {
		options = append(options, "noexec")
	}
	return strings.TrimSuffix(t.Dir+":"+strings.Join(options, ","), ":")
}
