package view

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/fstree/glob"
	"github.com/lockrun/lockrun/internal/fstree/hostpath"
	"github.com/lockrun/lockrun/internal/project/gitconfig"
	"github.com/lockrun/lockrun/internal/project/gitguard"
)

// Repo is the repository of --repo, whose directories are among the policy's shares.
type Repo struct {
	*gitguard.Guard
	// StartSession, if set, is given the repository's config files. It returns the host's directory that has their private copies.
	StartSession func(configs []string) (sharedDir string, err error)
}

// protectGit covers all that the host's git would run, and the files from which the next run would take its policy.
func (b *builder) protectGit() error {
	repo := b.caller.Repo
	protected, configs, err := repo.Begin(b.patterns.scanner, b.gitConfigFiles())
	if err != nil {
		return fmt.Errorf("%s: %w", b.policy.Cite("repo"), err)
	}
	first := len(b.Mounts)
	for _, path := range protected {
		b.protectUnlessShared(path)
	}
	for i := first; i < len(b.Mounts); i++ {
		b.Mounts[i].ForGit = true
	}
	// A gc in the background would be killed halfway when the command ends.
	b.addGitSetting("gc", "auto", "0")
	b.addGitSetting("maintenance", "auto", "false")
	if repo.StartSession == nil {
		return nil
	}
	configs = slices.DeleteFunc(configs, func(path string) bool {
		return !slices.ContainsFunc(b.Mounts[first:], func(m Mount) bool { return m.Source == path })
	})
	dir, err := repo.StartSession(configs)
	if err != nil || len(configs) == 0 {
		return err
	}
	for i := first; i < len(b.Mounts); i++ {
		if index := slices.Index(configs, b.Mounts[i].Source); index >= 0 {
			b.Mounts[i].StandIn = gitguard.LinkTo(index)
		}
	}
	copies := Mount{Kind: Private, Source: dir + strings.TrimPrefix(gitguard.CopiesDir, gitguard.MountPoint), Dest: gitguard.CopiesDir}
	err = copies.stat()
	b.Mounts = append(b.Mounts, Mount{Kind: System, Source: dir, Dest: gitguard.MountPoint, Mode: unix.S_IFDIR}, copies)
	return err
}

// pinGitDir keeps even an empty git directory in place. Without it, the next run would take a repository around this one for the project.
func (b *builder) pinGitDir() {
	for _, share := range slices.Clone(b.Mounts) {
		if gitDir := b.caller.Repo.GitDir(); share.Kind == Write && gitDir != "" && hostpath.Within(gitDir, share.Source) {
			b.makeParentsUnmovable(hostpath.Rebase(gitDir, share.Source, share.Dest) + "/HEAD")
		}
	}
}

// protectPolicyFiles keeps a command from widening the sandbox of the next.
func (b *builder) protectPolicyFiles() {
	paths := []string{b.caller.PresetDir}
	if b.caller.Repo != nil {
		paths = slices.Concat(paths, b.policy.Files, b.policy.EnvFiles, []string{b.policy.Seccomp})
	}
	for _, path := range paths {
		if path != "" && slices.ContainsFunc(b.Mounts, Mount.isWritable) && b.IsWritable(b.ResolveMissing(path)) {
			first := len(b.Mounts)
			b.protectUnlessShared(path)
			for i := first; i < len(b.Mounts); i++ {
				b.Mounts[i].Protected = true
			}
		}
	}
}

func (b *builder) addGitSetting(section, key, value string) {
	b.settings.git = append(b.settings.git, gitSetting{Entry: gitconfig.Entry{Section: section, Key: key, Value: value}})
}

// CoveredPaths lists the real paths that the policy hides or, with the kind Read, protects.
func (v *View) CoveredPaths(kind Kind) (paths []string) {
	for _, m := range v.Mounts {
		if m.Kind == kind && !m.ForGit && (kind == Hidden && !m.Protected || kind == Read && v.IsInWritableShare(m)) {
			paths = append(paths, m.Source)
		}
	}
	for match := range v.coveredMatches {
		if match.Kind == kind {
			paths = append(paths, match.Real)
		}
	}
	slices.Sort(paths)
	return slices.Compact(paths)
}

// ignoreHiddenFiles adds the hidden paths to git's global excludes, since git add -A would fail on one that is not tracked.
func (b *builder) ignoreHiddenFiles() {
	lines := ""
	for _, paths := range b.caller.Repo.InWorkTrees(b.CoveredPaths(Hidden)) {
		for _, path := range paths {
			lines += "\n/" + strings.NewReplacer("\n", "?", "\r", "?", " ", `\ `).Replace(glob.Escape(path))
		}
	}
	if b.caller.Box { // a pattern can come to match more
		lines += b.patterns.hide.gitignoreLines()
	}
	if lines == "" {
		return
	}
	const name = "git-excludesfile-hidden"
	for i, file := range b.settings.files {
		if strings.HasPrefix(file.Path, "git-excludesfile-") {
			b.settings.files[i].Content = lines + "\n" + file.Content
		}
	}
	b.addSettingsFile(name, lines+"\n")
	ours := gitSetting{Entry: gitconfig.Entry{Section: "core", Key: "excludesfile", Value: name}, namesCopy: true}
	for i, setting := range b.settings.git {
		if setting.Name() == ours.Name() && setting.Value == os.DevNull {
			b.settings.git[i] = ours
		}
	}
	b.settings.git = slices.Insert(b.settings.git, 0, ours)
}
