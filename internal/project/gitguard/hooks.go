package gitguard

import (
	"cmp"
	"os"
	"slices"
	"strings"

	"github.com/lockrun/lockrun/internal/fstree/hostpath"
	"github.com/lockrun/lockrun/internal/project"
)

// hookNames are those of githooks(5).
const hookNames = `applypatch-msg pre-applypatch post-applypatch pre-commit pre-merge-commit prepare-commit-msg commit-msg post-commit
	pre-rebase post-checkout post-merge pre-push pre-receive update proc-receive post-receive post-update reference-transaction
	push-to-checkout pre-auto-gc post-rewrite sendemail-validate fsmonitor-watchman p4-changelist p4-prepare-changelist
	p4-post-changelist p4-pre-submit post-index-change`

// addHooksPaths looks at the hooks that git would find by core.hooksPath, when it runs in dir.
func (s *survey) addHooksPaths(dir, gitDir string, everywhere []string) {
	common := cmp.Or(project.OwnerOfWorktree(gitDir), gitDir)
	for _, value := range slices.Concat(everywhere, s.hooksPaths[project.Resolve(common+"/config")], s.hooksPaths[project.Resolve(gitDir+"/config.worktree")]) {
		s.addHooks(project.From(dir, value), s.isOwn(gitDir))
	}
}

func (s *survey) addHooks(dir string, isOwn bool) {
	real := project.Resolve(dir)
	holdsMore := real != "" && (hostpath.Within(s.repo.Top, real) || s.isGitDir(real)) // as with core.hooksPath = .
	if s.trace(dir, isOwn && !holdsMore) == "" {
		return
	}
	for name := range strings.FieldsSeq(hookNames) {
		if _, err := os.Lstat(real + "/" + name); err != nil {
			continue
		}
		if program := s.trace(dir+"/"+name, isOwn); hostpath.IsExecutable(program) {
			content, err := s.readWithinBudget(program, project.MaxFileSize)
			if err != nil {
				content = []byte(stamp(program))
			}
			s.add(s.newRisk(hook, program, string(content)))
		}
	}
}
