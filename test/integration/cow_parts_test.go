package integration

import (
	"encoding/json"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/lockrun/lockrun/test/testbed"
)

type listedChange struct {
	Kind, Path, Dir string
	RunsOnHost      bool `json:"runs_on_host"`
}

// pendingChanges are changes that wait to be applied, in a kept set or in a box.
type pendingChanges struct {
	cowCaller
	// box is nil for a kept set.
	box *testBox
}

// leavePending runs a script under --cow, and applies nothing.
func (c cowCaller) leavePending(script string, inBox bool) pendingChanges {
	c.t.Helper()
	if !inBox {
		c.run(c.command(script, "--apply=keep")...).exits(0)
		return pendingChanges{cowCaller: c}
	}
	b := c.newBox(append(slices.Clone(c.options), "-C", ".")...)
	b.exec("set -e; " + script).exits(0)
	return pendingChanges{c, &b}
}

// inKeptSetAndBox runs a test on the changes of a script, in each of the four ways in which they can wait.
func inKeptSetAndBox(t *testing.T, setup, script string, test func(pendingChanges)) {
	t.Parallel()
	for name, inBox := range map[string]bool{"kept": false, "box": true} {
		t.Run(name, func(t *testing.T) {
			onOverlayAndCopy(t, setup, func(c cowCaller) { test(c.leavePending(script, inBox)) })
		})
	}
}

func (p pendingChanges) apply(options ...string) outcome {
	p.t.Helper()
	if p.box != nil {
		return p.box.do("apply", options...)
	}
	return p.run(append([]string{"changes", "apply"}, options...)...)
}

// list returns the changes with paths that are relative to the project.
func (p pendingChanges) list() (list []listedChange) {
	p.t.Helper()
	if p.box != nil {
		testbed.Must(p.t, json.Unmarshal([]byte(p.box.do("diff", p.dir, "--json").exits(0).Stdout), &list))
		for i := range list {
			list[i].Path = strings.TrimPrefix(list[i].Path, p.dir+"/")
		}
	} else if o := p.run("changes", "show", "--json"); !strings.Contains(o.Stderr, "there are no kept changes") {
		testbed.Must(p.t, json.Unmarshal([]byte(o.exits(0).Stdout), &struct{ Changes *[]listedChange }{&list}))
	}
	return list
}

func (p pendingChanges) wantLeft(want string) {
	p.t.Helper()
	var got []string
	for _, change := range p.list() {
		got = append(got, strings.ToUpper(change.Kind[:1])+" "+change.Path)
	}
	if strings.Join(got, ", ") != want {
		p.t.Errorf("the changes left are %q, want %q", got, want)
	}
}

func TestApplyOnlyAndExcept(t *testing.T) {
	const script = `echo A > a; mv b renamed; rm -r d; mkdir -p n/m; echo 1 > n/1; echo 2 > n/m/2; ln n/1 twin`
	inKeptSetAndBox(t, cowProject, script, func(p pendingChanges) {
		want := p.directly(script)
		p.apply("--only", "b", "--only", "twin", "--only", "./n/", "--except", p.dir+"/n/1").prints(
			map[bool]string{true: "in " + p.dir + ":\n"}[p.box == nil] + "D b\nA n/m/2\nA twin\n").says("not applied yet: 5")
		p.wantFile("a", "a\n")
		p.wantNoFile("n/1")
		p.outside(`touch mine n/mine; rm mine n/mine`).exits(0) // the rename is still one, although its old name is gone
		p.wantLeft("M a, D d/sub/y, D d/x, A n/1, A renamed")
		p.apply().exits(0).saysNothing()
		p.wantTree(want)
		p.wantNothingKept()
	})
}

func TestApplyRefusesABadSelection(t *testing.T) {
	skipIfShort(t)
	inKeptSetAndBox(t, cowProject, `rm -r a d; mkdir a; echo f > a/f; echo file > d; echo e > empty/b`, func(p pendingChanges) {
		before := p.survey()
		p.apply("--only", "a", "--only", "b").isRefused("--only b matches no change")
		p.apply("--except", "emp").isRefused("--except emp matches no change")
		p.apply("--only", "../a").isRefused("matches no change")
		p.apply("--only", "").isRefused("the path is empty")
		p.apply("--only", "a/f").isRefused(p.dir+"/a to become a directory", "choose that path too")
		p.apply("--except", "d/x").isRefused(p.dir + "/d replaces a directory")
		p.wantTree(before)

		below := *p.caller
		if below.dir += "/empty"; p.box == nil {
			below.run("changes", "apply", "--only", ".").exits(0)
		} else {
			below.box("apply", p.box.name, "--only", ".").exits(0)
		}
		p.wantLeft("D a, A a/f, A d, D d/sub/y, D d/x")
	})
}

func TestConflictsCountOnlyInTheChosenPart(t *testing.T) {
	skipIfShort(t)
	inKeptSetAndBox(t, cowProject, `echo A > a; echo B > b; rm -r d; echo n > n; rm link; echo z > z`, func(p pendingChanges) {
		p.outside(`echo host > b; echo host > d/sub/mine`).exits(0)
		p.apply("--only", "a", "--only", "b").isRefused("conflict: " + p.dir + "/b changed")
		p.wantFile("a", "a\n")
		p.apply("--only", "a", "--only", "d/sub/y", "--only", "n", "--only", "link").exits(0)
		p.wantFile("d/sub/mine", "host\n")
		// What was applied is the host's to edit, and the real conflicts remain.
		p.outside(`echo later > a; rm n; echo again > link`).exits(0)
		p.apply().isRefused("conflict: " + p.dir + "/b, " + p.dir + "/d/sub/mine changed")
		p.apply("--only", "b", "--force").exits(0)
		p.outside(`rm d/sub/mine`).exits(0)
		p.apply().exits(0)
		p.outside(`ls; cat a b link`).prints("a\nb\nempty\nlink\nz\nlater\nB\nagain\n")
		p.wantNothingKept()
	})
}

func TestBoxWorksOnAfterAPartIsApplied(t *testing.T) {
	skipIfShort(t)
	onOverlayAndCopy(t, cowProject, func(c cowCaller) {
		p := c.leavePending(`echo A > a; echo B > b; rm -r d link; mkdir d; echo n > d/n; echo rest > rest`, true)
		p.apply("--except", "rest").exits(0)
		p.outside(`echo host > b; echo host > d/mine`).exits(0)
		if strings.Contains(c.options[0], "namespaces") {
			p.box.exec(`cat b d/mine`).prints("host\nhost\n")
		}
		p.box.exec(`echo AA > a; echo box >> b; rm d/n; echo l > link`).exits(0)
		p.wantLeft("M a, M b, D d/n, A link, A rest")
		p.apply().isRefused("conflict: " + p.dir + "/b changed")
		p.apply("--except", "b").exits(0)
		p.outside(`ls d; cat a b link rest`).prints("mine\nAA\nhost\nl\nrest\n")
	})
}

func TestKilledApplyOfAPartWritesNoMore(t *testing.T) {
	skipIfShort(t)
	const script = `echo A > a; mkdir n; for i in $(seq 100); do echo $i > d/$i; echo $i > n/$i; done`
	onOverlayAndCopy(t, cowProject, func(c cowCaller) {
		want, p := c.directly(script), c.leavePending(script, false)
		c.killAfter(3, c.directories(), "changes", "apply", "--except", "a")
		if len(p.list()) > 1 { // the kill came in time
			c.run(c.command("true")...).says("cut short", "`lockrun changes apply --except '"+c.dir+"/a' ")
			p.apply("--except", "a").exits(0)
		}
		c.run(c.command("true")...).saysNothing()
		p.wantLeft("M a")
		p.apply().exits(0)
		c.wantTree(want)
	})
}

// applyRandomPart picks paths, or directories above them, from the list.
func (p pendingChanges) applyRandomPart(random *rand.Rand) (options []string) {
	p.t.Helper()
	list := p.list()
	for range min(len(list), 1+random.IntN(3)) {
		names := strings.Split(list[random.IntN(len(list))].Path, "/")
		path := strings.Join(names[:min(len(names), 1+random.IntN(6))], "/")
		options = append(options, []string{"--only", "--only", "--only", "--except"}[random.IntN(4)], path)
	}
	if len(options) == 0 {
		return nil
	}
	if o := p.apply(options...); !strings.Contains(o.Stderr, "to become a directory") && !strings.Contains(o.Stderr, "replaces a directory") {
		o.exits(0)
	}
	return options
}

func TestApplyingInPartsEqualsApplyingAtOnce(t *testing.T) {
	const seeds = 5
	skipIfShort(t)
	t.Parallel()
	for name, inBox := range map[string]bool{"kept": false, "box": true} {
		t.Run(name, func(t *testing.T) {
			onOverlayAndCopy(t, "", func(c cowCaller) {
				for seed := range max(seeds, requestedKills(0)) {
					applyInRandomParts(c, seed, inBox)
				}
			})
		})
	}
}

func applyInRandomParts(c cowCaller, seed int, inBox bool) {
	random := rand.New(rand.NewPCG(uint64(seed), 2))
	c.outside("chmod -R u+rwx .; rm -rf ./*; mkdir -p a/a a/b b; echo l > linked; ln linked gone; ln linked gone-too\n" +
		randomEdits(random, 25, growingEdits...) + randomEdits(random, 5, anyEdits...)).exits(0)
	first := "rm gone gone-too\n" + randomEdits(random, 25, anyEdits...)
	second := randomEdits(random, 10, anyEdits...) + randomEdits(random, 8, lateEdits...) + randomEdits(random, 2, "chmod 5TEXT0 TO")
	want := c.directly(first + second)
	var parts [][]string
	var p pendingChanges
	if inBox { // it goes on editing between the parts
		p = c.leavePending(first, true)
		parts = append(parts, p.applyRandomPart(random), p.applyRandomPart(random))
		p.box.exec(second).exits(0)
	} else {
		p = c.leavePending(first+second, false)
	}
	for range 3 {
		parts = append(parts, p.applyRandomPart(random))
	}
	if len(p.list()) > 0 {
		p.apply().exits(0)
	}
	if inBox {
		p.box.do("rm", "-f").exits(0)
	}
	c.wantNothingKept()
	if c.wantTree(want); c.t.Failed() {
		c.t.Fatalf("seed %d, parts %q:\n%s%s", seed, parts, first, second)
	}
}
