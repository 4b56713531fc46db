package changes

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

func TestFold(t *testing.T) {
	many := func(kind, format string, count int) (list []Change) {
		for i := range count {
			list = append(list, Change{Kind: kind, Path: strings.ReplaceAll(format, "#", fmt.Sprint(i))})
		}
		return list
	}
	edit := []Change{{Kind: Modified, Path: "src/main.go"}}
	for _, test := range []struct {
		name string
		list []Change
		// want is the lines, or their number.
		want string
	}{
		{"a short list", many(Added, "node_modules/#", 20), "20"},
		{"few packages", slices.Concat(many(Added, "node_modules/#", 9), many(Added, "src/#", 50)), "59"},
		{"the top", many(Added, "#", 200), "200"},
		{"modified files", many(Modified, "src/#", 200), "200"},
		{"nested packages", slices.Concat(many(Added, "web/node_modules/#/node_modules/x", 30), many(Deleted, "web/node_modules/old/#", 2), edit),
			"M src/main.go; M web/node_modules/ (30 added, 2 deleted)"},
		{"the deepest large directory", slices.Concat(many(Added, "src/gen/#", 51), many(Added, "src/new", 1), edit),
			"A src/gen/ (51 added); M src/main.go; A src/new"},
		{"many small directories", slices.Concat(many(Added, "src/#/a", 60), many(Deleted, "src/#/b", 60), edit),
			"A src/ (60 added); D src/ (60 deleted); M src/main.go"},
		{"a marked file", append(many(Added, ".git/objects/#", 30), Change{Kind: Modified, Path: ".git/config", RunsOnHost: true}),
			"A .git/ (30 added); M .git/config  (! runs on the host)"},
		{"a hostile name", many(Added, "\x1b[2J/#", 51), `A "\x1b[2J/" (51 added)`},
	} {
		slices.SortFunc(test.list, func(a, b Change) int { return strings.Compare(a.Path, b.Path) })
		var lines []string
		for _, line := range Fold(test.list, FoldLarge) {
			lines = append(lines, line.String())
		}
		if got := strings.Join(lines, "; "); got != test.want && fmt.Sprint(len(lines)) != test.want {
			t.Errorf("%s: got %d lines, %.200s; want %s", test.name, len(lines), got, test.want)
		}
	}
}

func TestMarks(t *testing.T) {
	const (
		marked = `.claude/settings.json .envrc .git/config .git/hooks/update .git/modules/m/config .git/worktrees/w/commondir .githooks/pre-commit .venv/.envrc
			bare/config bare/hooks/post-receive deep/er/.vscode/tasks.json node_modules/p/.git/hooks/update sub/.git`
		plain = `.claude/node_modules/p/x .git/hooks/pre-push.sample .git/refs/heads/config .git/worktrees/w/HEAD bare/HEAD config
			node_modules/p/.vscode/tasks.json src/config src/hooks/use.ts src/not.envrc`
	)
	f := newCopy(t, `mkdir -p .git/modules/m; touch .git/HEAD .git/modules/m/HEAD .mcp.json`)
	f.inside(`rm .mcp.json; for path in ` + strings.Join(strings.Fields(marked+" "+plain), " ") + `; do mkdir -p $(dirname $path); echo x > $path; done`)
	list, err := List(f.tree)
	must(t, err)
	f.same("the marked files", strings.Join(RunByHost(list), " "), strings.Join(strings.Fields(marked), " "))
}
