package integration

import (
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/lockrun/lockrun/test/testbed"
)

// In a line for a script, NUM becomes a number and FD a descriptor. Where docs/boxes.md says that the
// persistent shell differs, what follows " ~~ " is the line that has that effect in a plain shell. A trace of process ids or of
// two processes at once would differ from run to run, and goes to /dev/null.
var (
	anyShellsLines = []string{
		"set -e", "set +e", "set -u", "set +u", "set -x", "set +x", "set -f", "set +f", "set -C", "set -a", "set +a", `set -- a 'b c' NUM`, `echo "$# $*"`,
		"true", "false", "! true", "(exit NUM)", "[ -f nope ] && echo y", "false || echo or", "{ false | true; } 2>/dev/null", `echo "status $?"`, "nosuchcommand", "", "# it's a comment",
		"V=NUM", `V="it's é с NUM"`, "export V", "unset V", `echo "${V-unset}"`, `echo $V`, `sh -c 'echo "${V-not exported}"'`, "{ env | grep -c lockrun_; } 2>/dev/null || :",
		"readonly R=NUM", `echo "${R-}"`, "IFS=:", "unset IFS", "W=a:b; printf '[%s]' $W", "umask 0NUM7", "umask",
		"mkdir -p dNUM", "cd dNUM", "cd /dev", `cd "$TOP"`, `echo "$PWD"`, "echo d*", "printf 'no line end'", "echo error >&2", `read line; echo "read $?"`, "cat",
		"trap 'echo leaving $?' EXIT", "trap - EXIT", "trap 'echo caught' USR1; { kill -USR1 $$; } 2>/dev/null", "trap '' HUP", "trap",
		`exec FD>>"$TOP/file"`, "exec FD>&1", "exec FD>&-", "echo NUM >&FD", `cat "$TOP/file"`, "/bin/sh -c 'ls /proc/self/fd'",
		`\exec >>"$TOP/file"; echo moved ~~ true; { echo moved; } >>"$TOP/file"`, `\exec >&- 2>&- <&- ~~ true`,
		`f() { echo "f $1"; return NUM; }`, "f x", "f y || echo failed", "unset -f f", "g() { false; echo after; }; g",
		`cd() { echo own cd; }`, `printf() { echo own printf; }`, `umask() { echo own umask; }`, `read() { echo own read; }`,
		"alias hi='echo hello'", "alias printf='echo aliased' command=false exec=false unset=false set=set", "hi", "unalias -a",
		"cat <<END\n${V-} $((NUM + 1))\nEND", "cat <<'END'\n$V ' \" \\\nEND", "echo one \\\n two", "for i in 1 2; do echo $i; continue; done",
		"{ (exit NUM) & job=$!; } 2>/dev/null", `{ [ -z "${job-}" ] || { wait $job; echo "job $?"; job=; }; } 2>/dev/null`, `{ echo late >>"$TOP/file" & wait; } 2>/dev/null`,
		"ulimit -n 64", "ulimit -n",
		`(: "${nope?}") || echo "subshell $?"`, `echo "$(: >/no/such)after"`, "exit", "exit NUM", `echo "${nope?}"`,
	}
	bashLines = []string{
		"set -o pipefail", "set -E", "set -T", "set -euo pipefail", "set -o posix", "set +o posix", "set -o", "shopt -s expand_aliases", "shopt -s nullglob", "shopt -s extglob",
		"shopt -s lastpipe", "shopt -s inherit_errexit", "shopt", "trap 'echo trapped $?' ERR", "trap - ERR", "trap 'echo debug' DEBUG", "trap - DEBUG",
		"A=(x 'y z' NUM)", "A+=(more)", `echo "${#A[@]} ${A[*]-}"`, "declare -A M=([k]=NUM)", `echo "${M[@]-}"`, "declare -i I=NUM+1", "declare -p A I M", "declare -F", "compgen -v lockrun",
		"R=again", "echo $((1 / 0))", "return", "break", "cat <<<NUM", "cat <(echo substituted)", "pushd /dev", "popd",
		`exec {named}>>"$TOP/file"; echo $named`, `echo NUM >&${named-1}`, `exec 10>>"$TOP/file"`, "echo ten >&10", `exec 200>>"$TOP/file"`, "echo high >&200",
		"eval() { echo own eval; }", "command() { echo own command; }", "declare() { echo own declare; }", "shopt() { echo own shopt; }", "alias builtin=false",
	}
	// A plain shell would end at these. The persistent one does so only under set -e.
	syntaxErrors = []string{"if", `echo "unclosed`, "echo )", "true &&", "done"}
)

// persistentShell is one of the shells that a box may have.
type persistentShell struct {
	program            string
	seeds              int
	lines, descriptors []string
	options            func(c *caller) []string
}

var persistentShells = map[string]persistentShell{
	"bash": {"bash", 20, slices.Concat(anyShellsLines, bashLines), strings.Fields("3 6 7 8 9"), func(*caller) []string { return nil }},
	"sh": {"/bin/sh", 5, anyShellsLines, strings.Fields("3 9"), func(c *caller) []string {
		if c.finish(c.program("/bin/sh", "-c", `[ -z "$BASH_VERSION" ]`)).Code != 0 {
			c.t.Skip("/bin/sh is bash")
		}
		for _, name := range strings.Fields("sh cat env grep ls mkdir rm sleep") {
			program, err := exec.LookPath(name)
			testbed.Must(c.t, err)
			testbed.Must(c.t, os.Symlink(program, c.mkdir("bin")+"/"+name))
		}
		return []string{"-r", c.path("bin"), "-e", "PATH=" + c.path("bin")}
	}},
	"busybox": {"/bin/sh", 5, anyShellsLines, strings.Fields("3 9"), func(c *caller) []string {
		if lacksNamespaces() {
			c.t.Skip("--rootfs needs namespaces")
		}
		return []string{"--rootfs", testbed.Busybox(c.t)}
	}},
}

// randomScript returns a script for the persistent shell, and the equivalent script for a plain shell.
func (s persistentShell) randomScript(random *rand.Rand) (script, plain string) {
	for range 1 + random.IntN(3) {
		line := s.lines[random.IntN(len(s.lines))]
		line = strings.NewReplacer("NUM", strconv.Itoa(random.IntN(3)), "FD", s.descriptors[random.IntN(len(s.descriptors))]).Replace(line)
		own, equal, differs := strings.Cut(line, " ~~ ")
		if differs { // it must be the last, and what is traced is not the same
			return script + "{ set +x; } 2>/dev/null; " + own, plain + "{ set +x; } 2>/dev/null; " + equal
		}
		script, plain = script+own+"\n", plain+own+"\n"
	}
	if strings.TrimSpace(script) == "" || script[0] == '#' || script[0] == '\n' { // a script without a command succeeds
		return ":\n" + script, ":\n" + plain
	}
	return script, plain
}

// endOfScript prints a marker and the script's status in a plain shell. It preserves $?, and does not show in a trap or a trace.
const endOfScript = "\n" + `{ /bin/sh -c 'printf "\0%s\0" $1 >&7; printf "\0" >&8; exit $1' sh $? && ended=; } 7>&1 8>&2 >/dev/null 2>&1` + "\n"

// Each shell names the place of an error in its own way, and eval adds a level to a trace.
var (
	errorPlace = regexp.MustCompile(`\S*(sh|plain|stdin): |(line )?\d+: |eval: |environment: |main: `)
	traceLevel = regexp.MustCompile(`(?m)^\++`)
)

func plainErrors(text string) string {
	return traceLevel.ReplaceAllString(errorPlace.ReplaceAllString(text, ""), "+")
}

func TestBoxShellMatchesAPlainShell(t *testing.T) {
	t.Parallel()
	for name, s := range persistentShells {
		if more, _ := strconv.Atoi(os.Getenv("LOCKRUN_TEST_SEEDS")); more > 0 {
			s.seeds = more
		} else if testing.Short() {
			s.seeds = map[string]int{"bash": 1}[name]
		}
		for seed := range s.seeds {
			t.Run(fmt.Sprint(name, "/", seed), func(t *testing.T) { s.compare(newCaller(t), rand.New(rand.NewPCG(uint64(seed), 0))) })
		}
	}
}

func (s persistentShell) compare(c *caller, random *rand.Rand) {
	b := c.newBox(s.options(c)...)
	const begin = `TOP=$PWD/top; mkdir "$TOP"; cd "$TOP"; : >file`
	scripts, whole := []string{begin}, begin+endOfScript
	for range 12 {
		script, plain := s.randomScript(random)
		scripts, whole = append(scripts, script), whole+plain+endOfScript
	}
	want := b.do("exec", "-e", "WHOLE="+whole, "--", "sh", "-c", `printf %s "$WHOLE" >plain; unset WHOLE; "$0" ./plain; ended=$?; rm -rf top; exit $ended`, s.program)
	stdouts, stderrs := strings.Split(want.Stdout, "\x00"), strings.Split(want.Stderr, "\x00")
	for i, script := range scripts[:min(len(scripts), len(stderrs))] {
		status := want.Code // the shell ended here
		if 2*i+1 < len(stdouts) {
			status, _ = strconv.Atoi(stdouts[2*i+1])
		}
		got := b.do("sh", script)
		if s.program != "bash" && !strings.Contains(got.Stdout, "leaving") { // there an error ends only the script, so no EXIT trap runs
			stdouts[2*i] = strings.TrimSuffix(stdouts[2*i], "leaving 2\n")
			stderrs[i] = strings.TrimSuffix(stderrs[i], "+ echo leaving 2\n")
		}
		if got.Code != status || got.Stdout != stdouts[2*i] || plainErrors(got.Stderr) != plainErrors(stderrs[i]) {
			c.t.Fatalf("after %q\nthe script %q\ngave status %d, stdout %q, stderr %q\nwant status %d, stdout %q, stderr %q",
				scripts[:i], script, got.Code, got.Stdout, got.Stderr, status, stdouts[2*i], stderrs[i])
		}
	}
}

func eachPersistentShell(t *testing.T, test func(b testBox, isBash bool)) {
	skipIfShort(t)
	t.Parallel()
	for name, s := range persistentShells {
		t.Run(name, func(t *testing.T) {
			c := newCaller(t)
			test(c.newBox(s.options(c)...), name == "bash")
		})
	}
}

func TestBoxShellOutlivesWhatSetEAllows(t *testing.T) {
	eachPersistentShell(t, func(b testBox, _ bool) {
		b.do("sh", "set -e; cd /dev; V=1; [ -f nope ] && echo y").exits(1)
		b.do("sh", "echo $? $PWD $V").prints("1 /dev 1\n")
		b.do("sh", "trap 'echo leaving' EXIT; V=2; false; echo unreached").exits(1).hasStdout("leaving\n")
		b.do("sh", "false; echo $PWD $V").prints("/dev 1\n")
	})
}

func TestBoxShellScriptWithoutACommandSucceeds(t *testing.T) {
	eachPersistentShell(t, func(b testBox, _ bool) {
		for _, script := range []string{"", "\n  # a comment\n"} {
			b.do("sh", "false").exits(1)
			b.do("sh", script).prints("")
		}
		b.do("sh", "false").exits(1)
		b.do("sh", "# a comment\necho $?").prints("1\n")
	})
}

func TestBoxShellOutlivesSyntaxErrors(t *testing.T) {
	eachPersistentShell(t, func(b testBox, _ bool) {
		for i, broken := range syntaxErrors {
			o := b.do("sh", fmt.Sprintf("V=%d\n%s", i, broken)).exits(2)
			o.check(o.Stderr != "" && !strings.Contains(o.Stderr, "lockrun"), "only the shell's own message")
			b.do("sh", "echo $V").prints(fmt.Sprintln(i))
		}
	})
}

func TestBoxShellComesBackInItsState(t *testing.T) {
	eachPersistentShell(t, func(b testBox, isBash bool) {
		set, show := `cd /etc; cd /dev; V="a'b"; export E='1
2'; readonly R=3; umask 027; IFS=:; set -eu`, `echo "$PWD $OLDPWD $V $IFS"; sh -c 'echo "$E"'; (R=4) 2>/dev/null || echo $R; umask`
		if isBash {
			set += "\nshopt -s extglob expand_aliases; unset TERM; A=(x 'y z'); declare -A M=([k]=v); alias hi='echo hello'\ncd() { case $1 in @(a|b)) ;; esac; }"
			show += `; declare -p A M; declare -f; alias; echo "${TERM-unset}"`
		}
		b.do("sh", set).prints("")
		want := b.do("sh", show).exits(0).Stdout
		// From the fourth on, they leave it unable to report.
		endings := []string{"V=lost; exit", "exec true", "kill -KILL $$", "set -n"}
		if isBash {
			endings = append(endings, "ulimit -n 20", "enable -n printf")
		}
		for _, ending := range endings {
			b.do("sh", ending)
			b.do("sh", show).prints(want)
		}
	})
}

func TestBoxShellTakesBackTheNamesThatItNeeds(t *testing.T) {
	eachPersistentShell(t, func(b testBox, isBash bool) {
		names := []string{"command"}
		if isBash {
			names = []string{"builtin", "exec", "unset", "return", "exit"}
		}
		for _, name := range names {
			b.do("sh", fmt.Sprintf("%s() { echo own; }; V=%[1]s; %[1]s; (sh -c 'exit 3')", name)).exits(3).hasStdout("own\n")
			b.do("sh", "echo $? $V").prints("3 " + name + "\n")
		}
	})
}
