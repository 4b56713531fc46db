package integration

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/lockrun/lockrun/test/testbed"
)

// model does random work on boxes, and the same on plain copies of their files.
type model struct {
	*caller
	random *rand.Rand
	editor editor
	// editorPath is a copy of the test binary, which the boxes share.
	editorPath string
	boxes      []*modelBox
	// killers has one for each verb, if verbs are to be killed.
	killers map[string]*testbed.Killer
	count   int
	history []string
}

type modelBox struct {
	testBox
	files     modelFiles
	snapshots map[string]modelFiles
}

// modelFiles is a plain directory with what a box should have. diff is what `box diff` printed for it.
type modelFiles struct{ dir, diff string }

const onCow = "cow"

// forModels runs a test on each kind of box. Only the kind onCow starts with files, which are the host's.
func forModels(t *testing.T, seed uint64, test func(*model)) {
	forKindsOfBox(t, func(c *caller, kind string, options []string) {
		m := &model{caller: c, random: rand.New(rand.NewPCG(seed, uint64(len(kind))))}
		m.editor = editor{links: true, owners: kind == onImage && isRoot(), xattrs: kind != withoutMounts}
		if kind != onImage {
			c.ownData()
		} else { // the test binary may not be static
			options = append(options, "--read-try", "/lib", "--read-try", "/lib64")
		}
		m.editorPath = testbed.WriteFile(c.t, c.top+"/editor", testbed.ReadFile(c.t, "/proc/self/exe"), 0o755)
		files := modelFiles{dir: c.mkdir(c.top + "/plain")}
		if options = append(options, "-r", m.editorPath); kind == onCow {
			editor{top: files.dir}.edit(seed, 60)
			c.host("cp -a " + files.dir + "/. .")
			options = append(options, "--cow", ".", "-C", c.dir)
		}
		first := &modelBox{testBox: c.newBox(options...), files: files, snapshots: map[string]modelFiles{}}
		first.exec("chmod 755 .; touch .").prints("")
		c.host("cd " + files.dir + "; chmod 755 .; touch .")
		m.boxes = append(m.boxes, first)
		m.edit(first)
		test(m)

		for _, b := range m.boxes {
			m.check(b, b.files)
			b.do("rm", "-f").exits(0)
		}
		c.box("gc").exits(0)
		c.outside(`cd "${LOCKRUN_HOME:+$LOCKRUN_HOME/data}" && cd "${XDG_DATA_HOME:+$XDG_DATA_HOME/lockrun}" && find . -mindepth 2 -path './box*'`).prints("")
	}, onSystem, onImage, onCow, withoutMounts)
}

func (m *model) note(format string, args ...any) {
	m.history = append(m.history, fmt.Sprintf(format, args...))
}

func (m *model) copyOf(files modelFiles) modelFiles {
	m.count++
	dir := fmt.Sprint(m.top, "/plain", m.count)
	m.finish(m.program("cp", "-a", files.dir, dir)).exits(0)
	return modelFiles{dir, files.diff}
}

func (m *model) runEditor(b *modelBox, seed uint64, count int) string {
	return b.do("exec", "--", m.editorPath, editorFlag, fmt.Sprint(seed), fmt.Sprint(count), fmt.Sprint(m.editor.owners), fmt.Sprint(m.editor.xattrs)).exits(0).Stdout
}

func (m *model) edit(b *modelBox) {
	seed, count := m.random.Uint64(), 1+m.random.IntN(12)
	m.note("edit %s", b.name)
	m.editor.top = b.files.dir
	m.editor.edit(seed, count)
	m.compare(m.runEditor(b, seed, count), b.files)
	b.files.diff = b.do("diff").exits(0).Stdout
}

// check returns the one of the candidates that the box has.
func (m *model) check(b *modelBox, candidates ...modelFiles) modelFiles {
	found := m.compare(m.runEditor(b, 0, 0), candidates...)
	if len(candidates) == 1 {
		b.do("diff").prints(found.diff)
	}
	return found
}

func (m *model) compare(description string, candidates ...modelFiles) modelFiles {
	for _, files := range candidates {
		if describeTree(files.dir) == description && !m.t.Failed() {
			return files
		}
	}
	got, want := strings.Split(description, "\n"), strings.Split(describeTree(candidates[0].dir), "\n")
	without := func(a, b []string) string {
		return strings.Join(slices.DeleteFunc(slices.Clone(a), func(line string) bool { return slices.Contains(b, line) }), "\n")
	}
	m.t.Fatalf("after %s\nonly the box has:\n%s\nonly the plain copy has:\n%s", strings.Join(m.history, "; "), without(got, want), without(want, got))
	return modelFiles{}
}

// do runs a verb, and reports whether it is known to have ended by itself.
func (m *model) do(b *modelBox, verb string, args ...string) (ended bool) {
	m.note("%s %s %s", verb, b.name, strings.Join(args, " "))
	if m.killers == nil {
		b.do(verb, args...).exits(0)
		return true
	}
	if m.killers[verb] == nil {
		m.killers[verb] = testbed.NewKiller(m.t, 40*time.Millisecond)
	}
	m.killers[verb].Kill(b.lockrun(slices.Concat([]string{"box", verb, b.name}, args)...))()
	return false
}

func (m *model) exists(b *modelBox) bool {
	return slices.Contains(strings.Fields(m.box("ls", "-q").exits(0).Stdout), b.name)
}

func (m *model) snapshot(b *modelBox, tag string) {
	old, existed := b.snapshots[tag]
	b.snapshots[tag] = m.copyOf(b.files)
	switch {
	case m.do(b, "snapshot", tag):
	case !existed && !slices.Contains(strings.Fields(b.do("snapshot").Stdout), tag):
		delete(b.snapshots, tag)
	case existed:
		fork := &modelBox{testBox: m.nameBox()}
		b.do("fork", fork.name, "--from", tag).exits(0)
		b.snapshots[tag] = m.check(fork, b.snapshots[tag], old)
		fork.do("rm").exits(0)
	}
}

func (m *model) fork(b *modelBox, from modelFiles, options ...string) {
	fork := &modelBox{testBox: m.nameBox(), files: m.copyOf(from), snapshots: map[string]modelFiles{}}
	if m.do(b, "fork", append(options, fork.name)...) || m.exists(fork) {
		fork.do("start").exits(0)
		m.check(fork, fork.files)
		m.boxes = append(m.boxes, fork)
	}
}

func (m *model) step() {
	b := m.boxes[max(m.random.IntN(2*len(m.boxes))-len(m.boxes), 0)] // the first gets most of the work, and so a deep stack
	tag := fmt.Sprint("t", m.random.IntN(12))
	choice := m.random.IntN(12)
	if tags := slices.Sorted(maps.Keys(b.snapshots)); choice >= 7 && len(tags) > 0 {
		tag = tags[m.random.IntN(len(tags))]
	}
	saved, hasTag := b.snapshots[tag]
	switch {
	case choice == 5 && len(m.boxes) < 4:
		m.fork(b, b.files)
	case choice == 6 && len(m.boxes) > 1:
		if m.do(b, "rm") || !m.exists(b) {
			m.boxes = slices.DeleteFunc(m.boxes, func(other *modelBox) bool { return other == b })
		} else {
			b.do("start").exits(0)
		}
	case choice == 7 && hasTag && len(m.boxes) < 4:
		m.fork(b, saved, "--from", tag)
	case choice == 8 && hasTag:
		if m.do(b, "snapshot", "--delete", tag) || !slices.Contains(strings.Fields(b.do("snapshot").Stdout), tag) {
			delete(b.snapshots, tag)
		}
	case choice >= 9 && hasTag:
		candidates := []modelFiles{m.copyOf(saved)}
		if !m.do(b, "rollback", tag) {
			candidates = append(candidates, b.files)
			b.do("start").exits(0)
		}
		b.files = m.check(b, candidates...)
	default:
		m.edit(b)
		m.snapshot(b, tag)
		if m.random.IntN(2) == 0 {
			m.edit(b)
		}
	}
}

// The seed is the number of steps, so that LOCKRUN_TEST_KILLS tries other cases.
func TestBoxesMatchPlainCopies(t *testing.T) {
	steps := testbed.Kills(48)
	forModels(t, uint64(steps), func(m *model) {
		for range steps {
			m.step()
		}
	})
}

// After every kill, each box and each snapshot must be as it was before or as it was to be.
func TestKilledForksAndRemovals(t *testing.T) {
	skipInGuest(t)
	kills := testbed.Kills(8)
	forModels(t, uint64(kills), func(m *model) {
		m.killers = map[string]*testbed.Killer{}
		for landed := 0; landed < kills; {
			m.step()
			landed = 0
			for _, killer := range m.killers {
				landed += killer.Landed
			}
		}
	})
}
