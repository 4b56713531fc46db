package changes

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/lockrun/lockrun/internal/fstree/hostpath"
	"github.com/lockrun/lockrun/internal/sys/display"
)

// Selection picks a part of the changes by path, as --only and --except do. The zero value picks all of them.
type Selection struct{ Only, Except []string }

// IsAll reports whether the selection names no path.
func (s Selection) IsAll() bool { return len(s.Only)+len(s.Except) == 0 }

// share is a --cow directory's path on the host, and in the sandbox if that is known.
type share struct{ host, inside string }

// hostSelection is a [Selection] whose paths are absolute ones of the host's.
type hostSelection struct{ only, except pathSet }

// pathSet has absolute paths, and with them all that is beneath them.
type pathSet []string

func (s pathSet) has(path string) bool {
	return hostpath.WithinAny(path, s...)
}

func (s hostSelection) picks(path string) bool {
	return (len(s.only) == 0 || s.only.has(path)) && !s.except.has(path)
}

// options returns the selection as a shell's words, each followed by a space.
func (s hostSelection) options() string {
	var words strings.Builder
	for i, path := range slices.Concat(s.only, s.except) {
		option := "--only"
		if i >= len(s.only) {
			option = "--except"
		}
		fmt.Fprintf(&words, "%s '%s' ", option, strings.ReplaceAll(path, "'", `'\''`))
	}
	return words.String()
}

// resolve fails for a path that matches none of the changes.
func (s Selection) resolve(list []Change, shares []share) (resolved hostSelection, err error) {
	changed := make([]string, len(list))
	for i, change := range list {
		changed[i] = change.Dir + "/" + change.Path
	}
	resolveAll := func(option string, paths []string) (found pathSet, err error) {
		for _, path := range paths {
			meanings := meaningsOf(path, shares)
			i := slices.IndexFunc(meanings, func(meaning pathSet) bool { return slices.ContainsFunc(changed, meaning.has) })
			if path == "" {
				return nil, fmt.Errorf("%s: the path is empty; nothing was applied", option)
			} else if i < 0 {
				return nil, fmt.Errorf("%s %s matches no change; nothing was applied", option, display.AbbreviatePath(path))
			}
			found = append(found, slices.DeleteFunc(meanings[i], func(path string) bool { return !slices.ContainsFunc(changed, pathSet{path}.has) })...)
		}
		return found, nil
	}
	if resolved.only, err = resolveAll("--only", s.Only); err == nil {
		resolved.except, err = resolveAll("--except", s.Except)
	}
	return resolved, err
}

// meaningsOf returns what a path from the user may stand for on the host. The way in which the lists print paths comes first.
func meaningsOf(path string, shares []share) []pathSet {
	cwd, _ := syscall.Getwd()
	isAbsolute := filepath.IsAbs(path)
	var asListed pathSet
	cwdIsShared := false
	for _, s := range shares {
		cwdIsShared = cwdIsShared || hostpath.Within(cwd, s.host)
		switch clean := filepath.Clean(path); {
		case !isAbsolute && filepath.IsLocal(path):
			asListed = append(asListed, filepath.Join(s.host, clean))
		case !isAbsolute || s.inside == "":
		case hostpath.Within(clean, s.inside):
			asListed = append(asListed, filepath.Join(s.host, clean[len(s.inside):]))
		case hostpath.Within(s.inside, clean):
			asListed = append(asListed, s.host)
		}
	}
	onHost := filepath.Clean(path)
	if !isAbsolute {
		onHost = filepath.Join(cwd, path)
	}
	if first, _, _ := strings.Cut(path, "/"); first == "." && cwdIsShared { // in a subdirectory, "." must not mean the whole share
		return []pathSet{{onHost}}
	}
	meanings := []pathSet{asListed, {onHost}}
	for above := onHost; filepath.IsAbs(above) && above != "/"; above = filepath.Dir(above) {
		// Only the way to a share is resolved, since no link inside one is ever followed.
		real, _ := filepath.EvalSymlinks(above)
		if slices.ContainsFunc(shares, func(s share) bool { return s.host == real }) {
			meanings = append(meanings, pathSet{real + onHost[len(above):]})
		}
	}
	return meanings
}
