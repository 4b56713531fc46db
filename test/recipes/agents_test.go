package recipes

import (
	"regexp"
	"strings"
	"testing"
)

// madeUpKey is what the sandbox must not see.
const madeUpKey = "sk-made-up-for-this-test-0123456789abcdefghij"

// agent is what differs between the presets for coding agents.
type agent struct {
	preset, variable                   string
	address, host, endpoint, keyHeader string
	reply                              func(toolHasRun bool) []string
	// toolResult is in a request once the agent has run a tool.
	toolResult string
	// install puts the real program on the user's PATH, with its telemetry off.
	install func(*user)
	// stateDir is in HOME, and in a project. login and settings are files in it.
	stateDir, login, settings string
}

var claude = agent{
	preset: "claude", variable: "ANTHROPIC_API_KEY",
	address: anthropicAddress, host: "api.anthropic.com", endpoint: "/v1/messages", keyHeader: "X-Api-Key",
	reply: messagesReply, toolResult: `"type":"tool_result"`,
	stateDir: ".claude", login: ".credentials.json", settings: "settings.json",
	// The package's install script, which scripts/setup does not run, would only put this program in place. The preset turns telemetry off.
	install: func(u *user) {
		u.run("mkdir -p ~/.local/bin; ln -s " + u.needPackages("claude-code") + "/@anthropic-ai/claude-code-linux-*[0-9]/claude ~/.local/bin").succeeds()
		u.path = u.home + "/.local/bin:" + u.path
	},
}

var codex = agent{
	preset: "codex", variable: "CODEX_API_KEY",
	address: openAIAddress, host: "api.openai.com", endpoint: "/v1/responses", keyHeader: "Authorization",
	reply: responsesReply, toolResult: `"type":"function_call_output"`,
	stateDir: ".codex", login: "auth.json", settings: "config.toml",
	install: func(u *user) {
		u.needPackages("codex-cli")
		// The last two would look up other hosts.
		u.run(`printf '[analytics]\nenabled = false\n[features]\nplugins = false\napi_key_model_discovery = false\n' | lockrun --home project -- sh -c 'mkdir ~/.codex; cat > ~/.codex/config.toml'`).succeeds()
	},
}

func runClaude(u *user) {
	api := claude.prepare(u)
	api.runTask(u, u.nextBlock(), newConversation)
	api.runTask(u, u.nextBlock(), earlierConversation)
	u.run(u.nextBlock() + "lockrun --preset project -- cat ~/.claude.json").succeeds("hasCompletedOnboarding")
	claude.checkHostIsClean(u)
}

func runCodex(u *user) {
	api := codex.prepare(u)
	start := u.nextBlock()
	if u.isCaller() {
		u.run(u.edited(start, "danger-full-access", "workspace-write") + "cat seen").fails("bwrap: ")
		api.take()
	}
	api.runTask(u, start, newConversation)
	api.runTask(u, u.nextBlock(), earlierConversation)
	u.run(u.nextBlock()).succeeds()
	api.runTask(u, u.edited(start, "--sandbox danger-full-access", ""), newConversation)
	codex.checkHostIsClean(u)
}

// prepare gives the user the agent, a key and an API.
func (a agent) prepare(u *user) *mockAPI {
	a.install(u)
	u.env = append(u.env, a.variable+"="+madeUpKey)
	u.write("tool.sh", `echo "`+toolMarker+` with $`+a.variable+`." | tee seen`)
	return u.serveAPI(a)
}

const newConversation, earlierConversation = false, true

// runTask runs the agent, and checks that the API got the key, the shell tool only a placeholder, and that no other host was tried.
func (api *mockAPI) runTask(u *user, command string, continues bool) {
	u.t.Helper()
	if !continues {
		u.write("seen", "")
	}
	u.run(command).succeeds(lastWords).lacks(madeUpKey).isQuiet()
	requests := api.take()
	if len(requests) == 0 {
		u.t.Fatal("the API got no request")
	}
	for _, r := range requests {
		if r.key != madeUpKey || strings.Contains(r.body, madeUpKey) {
			u.t.Errorf("want the key in the header alone; the header has %q", r.key)
		}
	}
	// This file was written inside, where the gate cannot have replaced anything.
	seen := regexp.MustCompile(toolMarker + ` with lockrun_\w+\.`).FindString(u.read("seen"))
	if seen == "" || !strings.Contains(requests[len(requests)-1].body, seen) {
		u.t.Errorf("want a placeholder from the shell tool, and the same sent to the API; the tool saw %q", u.read("seen"))
	}
	if remembers := strings.Contains(requests[0].body, toolMarker); remembers != continues {
		u.t.Errorf("the first request has an earlier conversation: %v, want %v", remembers, continues)
	}
}

// checkHostIsClean searches all of HOME, which has the kept homes in it.
func (a agent) checkHostIsClean(u *user) {
	u.t.Helper()
	u.run("test ! -e ~/" + a.stateDir + "; test ! -e ~/.claude.json; grep -rl " + madeUpKey + ` ~ || echo "status $?"`).succeeds("status 1")
}

func TestAgentPresetsKeepTheHostsStateApart(t *testing.T) {
	t.Parallel()
	for _, a := range []agent{claude, codex} {
		preset := "--preset " + a.preset
		for _, options := range []string{preset + " -w .", "--preset project " + preset, preset + " --preset project"} {
			t.Run(options, func(t *testing.T) {
				forEachUser(t, testUsers(), func(u *user) { a.checkStateIsApart(u, "lockrun "+options+" -- ") })
			})
		}
	}
}

func (a agent) checkStateIsApart(u *user, lockrun string) {
	login, settings := a.stateDir+"/"+a.login, a.stateDir+"/"+a.settings
	u.run(lockrun + "true").fails(a.variable + " is not set")
	u.env = append(u.env, a.variable+"="+madeUpKey)

	// The host has no state yet, and gets none.
	u.run(lockrun + "sh -c 'mkdir ~/" + a.stateDir + "; echo inside > ~/" + settings + "'; test ! -e ~/" + a.stateDir).succeeds().isQuiet()

	u.write("../"+login, "host's login")
	u.write("../"+settings, "host's settings")
	u.write("../.claude.json", "host's servers")
	u.write(settings, "project's settings")
	u.run(lockrun + "sh -c 'cat ~/" + settings + " ~/" + login + " ~/.claude.json; echo planted | tee ~/" + settings + " ~/.claude.json " + settings + "; true'").
		succeeds("inside").lacks("host's")
	u.wantFile("../"+settings, "host's settings")
	u.wantFile("../.claude.json", "host's servers")
	u.wantFile(settings, "project's settings")
	u.run("git init -q ../other; cd ../other; " + lockrun + "cat ~/" + settings).fails("No such file")

	// In a repository of dotfiles, the host's state is part of the project.
	u.run("mv ~/" + a.stateDir + " dotfiles; ln -s project/dotfiles ~/" + a.stateDir).succeeds()
	for _, script := range []string{"cat dotfiles/" + a.login, "touch dotfiles/" + a.settings, "touch dotfiles/new"} {
		u.run(lockrun + script).fails("dotfiles/")
		u.run("lockrun -w . -- " + script).succeeds()
	}
}
