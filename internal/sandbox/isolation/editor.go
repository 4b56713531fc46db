package isolation

import (
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// namesProgram reports whether a variable holds the caller's choice of an editor or a pager.
func namesProgram(variable string) bool {
	return variable == "EDITOR" || variable == "VISUAL" || variable == "PAGER"
}

// needsDesktop reports whether a program opens a window or talks to one, neither of which a sandbox can do.
func needsDesktop(program string) bool {
	switch strings.TrimSuffix(filepath.Base(program), ".sh") {
	case "code", "code-insiders", "code-oss", "code-server", "codium", "vscodium", "cursor", "windsurf", "zed", "zeditor",
		"subl", "sublime_text", "atom", "pulsar", "mate", "rmate", "idea", "goland", "pycharm", "webstorm", "clion", "rustrover",
		"gedit", "gnome-text-editor", "kate", "kwrite", "mousepad", "pluma", "xed", "geany", "gvim", "neovide", "nvr", "emacsclient",
		"xdg-open", "flatpak", "snap", "xterm", "gnome-terminal", "konsole", "alacritty", "kitty":
		return true
	}
	return strings.HasSuffix(program, ".exe") // an editor of Windows, under WSL
}

// editorAndPager returns those of the caller's choices that would work inside, where PATH is searchPath.
// If no choice of an editor would, it names one that does.
func (s *Setup) editorAndPager(searchPath string) (variables []string) {
	passOn := func(name string) bool {
		value := s.CallerVariable(name)
		program := firstWord(value)
		works := program != "" && !needsDesktop(program) && s.hasProgram(program, searchPath)
		if works {
			variables = append(variables, name+"="+value)
		}
		return works
	}
	passOn("PAGER")
	hasVisual, hasEditor := passOn("VISUAL"), passOn("EDITOR")
	if hasEditor || !hasVisual && s.CallerVariable("VISUAL")+s.CallerVariable("EDITOR") == "" {
		return variables
	} else if hasVisual { // some programs read only EDITOR
		return append(variables, "EDITOR="+s.CallerVariable("VISUAL"))
	}
	usual := []string{"editor", "nano", "vim", "vi"}
	if i := slices.IndexFunc(usual, func(program string) bool { return s.hasProgram(program, searchPath) }); i >= 0 {
		variables = append(variables, "EDITOR="+usual[i])
	}
	return variables
}

// firstWord returns the program of a shell's command line.
func firstWord(line string) string {
	line, end := strings.TrimSpace(line), " "
	if strings.HasPrefix(line, `"`) || strings.HasPrefix(line, "'") {
		line, end = line[1:], line[:1]
	}
	word, _, _ := strings.Cut(line, end)
	return word
}

func (s *Setup) hasProgram(program, searchPath string) bool {
	if strings.Contains(program, "/") {
		return s.hasProgramAt(program)
	}
	return slices.ContainsFunc(filepath.SplitList(searchPath), func(dir string) bool { return s.hasProgramAt(dir + "/" + program) })
}

func (s *Setup) hasProgramAt(path string) bool {
	if !filepath.IsAbs(path) {
		return false
	} else if s.Root != nil && s.Root.Resolve(path) != "" {
		return true
	} else if unix.Access(path, unix.X_OK) != nil {
		return false
	}
	// If it is a link, the sandbox must have both that and its target.
	dir, _ := filepath.EvalSymlinks(filepath.Dir(path))
	name := filepath.Join(dir, filepath.Base(path))
	target, _ := filepath.EvalSymlinks(name)
	hasName := s.View.Shows(name)
	for _, link := range s.View.Links {
		hasName = hasName || link.Path == name
	}
	return hasName && s.View.Shows(target)
}
