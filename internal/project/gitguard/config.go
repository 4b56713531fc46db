package gitguard

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/fstree"
	"github.com/lockrun/lockrun/internal/project"
	"github.com/lockrun/lockrun/internal/project/gitconfig"
)

const maxChanges = 2000

// privateConfig is the copy of a config file that the sandbox has in its place. With a read-only file, git could
// not rename a branch or give one an upstream. Only such changes are carried back to the host.
type privateConfig struct {
	hostPath, copyPath string
	// given is the text that the copy had after the last sync.
	given string
	// extras are the sandbox's settings that stay in the copy.
	extras []gitconfig.Entry
}

// sync carries the sandbox's changes to the host, and the host's to the sandbox. It returns the settings that were not carried.
func (c *privateConfig) sync() (dropped []string, err error) {
	data, _ := project.ReadReal(c.copyPath, project.MaxFileSize)
	now := string(data)
	if now != c.given {
		before, _ := gitconfig.Parse(c.given)
		if after, valid := gitconfig.Parse(now); valid && len(after) > 0 {
			dropped, err = c.carry(without(after, before), without(before, after))
		}
	}
	data, readErr := project.ReadReal(c.hostPath, project.MaxFileSize)
	if readErr != nil {
		return dropped, err
	}
	text := string(data)
	if text += format(text, c.extras); text != now || c.given == "" {
		err = errors.Join(err, fstree.WriteFile(c.copyPath, []byte(text), fstree.WriteOptions{Mode: 0o644}))
	}
	c.given = text
	return dropped, err
}

func without(entries, others []gitconfig.Entry) []gitconfig.Entry {
	isOther := map[gitconfig.Entry]bool{}
	for _, entry := range others {
		isOther[entry] = true
	}
	return slices.DeleteFunc(slices.Clone(entries), func(e gitconfig.Entry) bool { return isOther[e] })
}

func (c *privateConfig) carry(added, removed []gitconfig.Entry) (dropped []string, err error) {
	text, _ := project.ReadFile(c.hostPath)
	onHost, _ := gitconfig.Parse(text)
	// A config that is too large to survey would keep lockrun from starting.
	if len(c.extras)+len(added)+len(removed) > maxChanges || len(onHost) > 10*maxChanges || len(text)+len(format("", added)) > project.MaxFileSize/4 {
		return []string{"all of them, since there are too many"}, nil
	}
	var toAdd, toRemove []gitconfig.Entry
	c.extras = without(c.extras, removed)
	for _, entry := range added {
		if describesBranch(entry, onHost) {
			toAdd = append(toAdd, entry)
		} else {
			c.extras, dropped = append(c.extras, entry), append(dropped, entry.FullName())
		}
	}
	for _, entry := range removed {
		if isReplaced := slices.Contains(dropped, entry.FullName()); entry.Section == "branch" && !isReplaced {
			toRemove = append(toRemove, entry)
		} else if !isReplaced && slices.Contains(onHost, entry) {
			dropped = append(dropped, entry.FullName())
		}
	}
	if len(toAdd)+len(toRemove) == 0 {
		return dropped, nil
	}
	err = withLock(c.hostPath, func() error {
		return rewrite(c.hostPath, func(text string) string { return edit(text, toAdd, toRemove) })
	})
	if err != nil {
		err = fmt.Errorf("write the settings of branches to %s: %w", c.hostPath, err)
	}
	return dropped, err
}

// describesBranch reports whether an entry says what a branch tracks. The remote must be one that the owner has set up,
// since the host's git would contact any other on the sandbox's behalf.
func describesBranch(entry gitconfig.Entry, onHost []gitconfig.Entry) bool {
	if entry.Section != "branch" || entry.MayRunProgram() {
		return false
	}
	return !strings.HasSuffix(entry.Key, "remote") || entry.Value == "." ||
		slices.ContainsFunc(onHost, func(e gitconfig.Entry) bool { return e.Name() == "remote.url" && e.Subsection == entry.Value })
}

// edit returns a config's text with some entries added and others removed. The rest stays as the owner wrote it.
func edit(text string, added, removed []gitconfig.Entry) string {
	file := gitconfig.ParseFile(text)
	if !file.IsValid() {
		return text
	}
	text = file.Text
	for _, setting := range slices.Backward(file.Settings) {
		if !slices.Contains(removed, setting.Entry) {
			continue
		}
		before, after := strings.TrimRight(text[:setting.Start], " \t"), text[setting.End:]
		if strings.HasSuffix(before, "\n") {
			after = strings.TrimPrefix(after, "\n")
		}
		if header := setting.Header(); strings.HasSuffix("\n"+before, "\n"+header) && (after == "" || after[0] == '[') {
			before = strings.TrimSuffix(before, header)
		}
		text = before + after
	}
	kept, _ := gitconfig.Parse(text)
	return text + format(text, without(added, kept))
}

// format returns the lines that add entries to the end of a text.
func format(text string, entries []gitconfig.Entry) string {
	var lines strings.Builder
	if len(entries) > 0 && (!strings.HasSuffix(text, "\n") || strings.HasSuffix(text, "\\\n")) {
		lines.WriteString("\n\n") // a backslash continues a value on the next line
	}
	for i, entry := range entries {
		if i > 0 && entry.Header() == entries[i-1].Header() {
			lines.WriteString(strings.TrimPrefix(entry.String(), entry.Header()))
		} else {
			lines.WriteString(entry.String())
		}
	}
	return lines.String()
}

// withLock does work while it holds git's lock on a file.
func withLock(path string, work func() error) error {
	return project.InParent(path, func(dir int, name string) error {
		lock, err := takeLock(dir, name)
		if err != nil {
			return err
		}
		unix.Close(lock)
		defer func() { _ = unix.Unlinkat(dir, name+".lock", 0) }()
		return work()
	})
}

// takeLock creates NAME.lock, and waits a little for a git that has it.
func takeLock(dir int, name string) (int, error) {
	for deadline := time.Now().Add(time.Second); ; time.Sleep(5 * time.Millisecond) {
		fd, err := unix.Openat(dir, name+".lock", unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0o600)
		if err != unix.EEXIST {
			return fd, err
		} else if time.Now().After(deadline) {
			return -1, errors.New(name + ".lock exists")
		}
	}
}
