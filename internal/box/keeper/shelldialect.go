package keeper

import (
	"crypto/rand"
	"fmt"
	"strings"
)

// The persistent shell reads the keeper's lines on stdin. It starts with the scripts' stdout and stderr, and with
// a pipe for reports as descriptor 3. A report is an exit status, a newline, commands that would restore the
// shell's state, and a null byte.
//
// The keeper's lines must work whatever a script has done, and change nothing that the next one sees:
//   - A backslash before a command bypasses an alias, and "builtin" or "command" bypasses a function.
//   - Their stdout and stderr go to /dev/null, so neither set -x nor a DEBUG trap shows them.
//   - Each stands to the left of "&&", where a failure trips neither set -e nor an ERR trap.
//   - A line that is a syntax error follows each report, and is skipped only once that is written. A
//     shell that cannot report, as after set -n, therefore exits and does not leave the keeper waiting.
const (
	shellLauncher = `command -v bash >/dev/null 2>&1 && exec bash --noprofile --norc; exec /bin/sh`
	// askIfBash gets a report whose status is 1 from bash.
	askIfBash = `printf '%s\n\0' "${BASH_VERSION:+1}" >&3` + "\n"
)

// dialect writes the keeper's lines for one kind of shell. Each method's lines end in a report.
type dialect interface {
	// start sets a new shell up, in the state from an earlier one's report.
	start(state string) string
	// run runs a script that finds lastStatus in $?. With merged, its stderr is its stdout.
	run(script string, lastStatus int, merged bool) string
}

func quoted(text string) string { return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'" }

// settingStatus returns a command that sets $? without a fork. unset and leave are the dialect's unset -f and return.
func settingStatus(status int, unset, leave string) string {
	if status == 0 {
		return ""
	}
	return fmt.Sprintf(`; lockrun_status() { %s lockrun_status; %s %d; }; { lockrun_status && lockrun_status=; } >/dev/null 2>&1`, unset, leave, status)
}

// bash keeps /dev/null as 46, stdout as 47, stderr as 48 and the reports as 49, out of the scripts' way.
type bash struct{}

const bashReport = `lockrun_status=$?; \unset -f builtin exec && ((1)); ` +
	`\builtin printf '%s\numask ' "$lockrun_status" >&49 && \builtin unset lockrun_status && \builtin umask >&49 && \builtin shopt -p >&49 && ` +
	`\builtin declare -p >&49 && \builtin declare -f >&49 && \builtin alias -p >&49 && \builtin printf '\0' >&49 && \builtin read -r _` + "\n)\n"

func (bash) start(state string) string {
	lines := "exec 46<>/dev/null 47>&1 48>&2 49>&3 3>&- >&46 2>&46\n"
	if state != "" {
		lines += "unset $(compgen -e); eval " + quoted(state) + "\n" + `\builtin set -- "${OLDPWD-}"; \builtin cd "$PWD"; OLDPWD=$1; \builtin shift` + "\n"
	}
	return lines + bashReport
}

// run relies on "builtin eval", which unlike "eval" keeps set -e in force to the left of "&&".
//
// The group's redirections only make bash save those descriptors, above 46, and put them back afterwards.
// The script's own come from exec, since bash would undo eval's before an EXIT trap ran.
func (bash) run(script string, lastStatus int, merged bool) string {
	stderr := 48
	if merged {
		stderr = 47
	}
	text := `\exec >&44 2>&45 44>&- 45>&- 46>&- 47>&- 48>&- 49>&-` + settingStatus(lastStatus, `\builtin unset -f`, `\builtin return`) + "\n" + script
	return fmt.Sprintf(`{ \builtin eval %s; } 44>&47 45>&%d <&46 >&46 2>&46 47>&46 48>&46 49>&46 46>&49 && ((1))`, quoted(text), stderr) + "\n" + bashReport
}

// posixShell is for dash, busybox and the like, which have no descriptor above 9. The reports go to 8.
type posixShell struct{}

// These shells read ahead, so an alias skips the syntax error in place of a read. Their own stderr is the scripts', where set -v would
// show these lines. After an error, a busybox subshell returns from "command" and would carry on as the shell, so it is made to exit.
const posixReport = `{ lockrun_status=$?; \set +v; \unset -f command; \command [ /proc/self -ef /proc/$$ ] || \exit "$lockrun_status"; ` +
	`\command printf '%s\numask ' "$lockrun_status" && \unset lockrun_status && \command umask && \set && \export -p && \readonly -p && ` +
	`\command printf '\0' && \command alias lockrun_reported='#'; } >&8 2>/dev/null; }` + "\n" +
	"lockrun_reported )\n" + `{ \command unalias lockrun_reported; } 2>/dev/null` + "\n"

func (posixShell) start(state string) string {
	lines := "exec 8>&3 3>&-\n{ "
	if state != "" {
		lines += "{ command eval " + quoted(state) + `; OLDPWD=${OLDPWD-} cd "$PWD"; } >/dev/null 2>&1; `
	}
	return lines + posixReport
}

// run relies on ".", which unlike "eval" keeps set -e in force to the left of "&&". With "command", a
// syntax error does not end the shell. An EXIT trap runs with the shell's own stdout and stderr.
func (posixShell) run(script string, lastStatus int, merged bool) string {
	stderr, end := 2, rand.Text()
	if merged {
		stderr = 1
	}
	text := `\exec </dev/null >&6 2>&7 6>&- 7>&-` + settingStatus(lastStatus, `\unset -f`, `\return`) + "\n" + strings.TrimSuffix(script, "\n")
	return fmt.Sprintf(`{ { \command . /dev/stdin <<'%s' >/dev/null 2>&1 8>&- && \:; } 6>&1 7>&%d >/dev/null 2>&1`, end, stderr) +
		"\n" + text + "\n" + end + "\n" + posixReport
}
