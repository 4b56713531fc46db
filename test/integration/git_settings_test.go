package integration

import (
	"strings"
	"testing"
)

const gitIdentity = "[user]\n\tname = A Tester\n\temail = tester@example.com\n"

// eachWayToShare runs a script in the project: shared in place, elsewhere, copy-on-write and in a box.
func (c *caller) eachWayToShare(script string, check func(outcome)) {
	c.t.Helper()
	for _, mode := range eachIsolation() {
		check(c.inside(script, mode, "-w", "."))
		if testing.Short() {
			return
		}
		check(c.inside(script, mode, "--cow", ".", "--apply", "never"))
		b := c.newBox(mode, "-w", ".", "-C", c.dir)
		check(b.exec(script))
		b.do("stop").exits(0)
		b.do("start").exits(0)
		check(b.exec(script))
	}
	if !lacksNamespaces() {
		check(c.inside(script, "-w", ".:/elsewhere"))
		check(c.inside(script, "-w", ".", "-r", "/etc"))
	}
}

func TestGitCommitsWhatItDoesOutside(t *testing.T) {
	c := newCaller(t)
	c.write(c.home+"/.config/git/attributes", "*.up filter=upper\n")
	c.write(c.home+"/.config/git/ignore", "by-default\n")
	c.write(c.home+"/.gitconfig", gitIdentity+`[include]
	path = dotfiles/more
[includeIf "gitdir:~/pro*/"]
	path = ~/dotfiles/work
[includeIf "gitdir:~/other/"]
	path = ~/dotfiles/other
[url "https://s3cret@example.com/"]
	insteadOf = https://example.com/
`)
	c.write(c.home+"/dotfiles/more", "[core]\nautocrlf = input\n[filter \"upper\"]\nclean = tr a-z A-Z\n[alias]\nup = !curl -u s3cret\n")
	c.write(c.home+"/dotfiles/work", "[user]\nemail = work@example.com\n[core]\nexcludesFile = ~/dotfiles/skip\n[http]\nextraHeader = s3cret\n")
	c.write(c.home+"/dotfiles/other", "[user]\nemail = other@example.com\n")
	c.write(c.home+"/dotfiles/skip", ".env\n")
	for name, content := range map[string]string{".env": "", "by-default": "", "a.up": "lower\n", "dos": "line\r\n"} {
		c.write(name, content)
	}
	c.outside("git init -q").exits(0)
	const script = `git read-tree --empty; git add -A; git ls-files; git show :a.up :dos; git config user.email
		git init -q ~/new; cd ~/new; touch .env by-default; git status --short`
	const want = "a.up\nby-default\ndos\nLOWER\nline\nwork@example.com\n?? .env\n"
	c.outside(script).prints(want)
	c.eachWayToShare(script+"; cd - >/dev/null; git config --list | grep s3cret; true", func(o outcome) { t.Helper(); o.prints(want) })
}

func TestGitIgnoreHoldsBesideASharedConfig(t *testing.T) {
	skipIfShort(t)
	c := newCaller(t)
	config := c.write(c.home+"/.gitconfig", "[core]\nexcludesFile = ~/.skip\n")
	c.write(c.home+"/.skip", ".env\n")
	c.write(".env", "")
	c.write("file", "")
	for _, mode := range eachIsolation() {
		c.inside("git init -q && git add -A && git ls-files", mode, "-w", ".", "-r", config).prints("file\n")
	}
}

func TestGitFromAnotherPrefixGetsTheSettings(t *testing.T) {
	skipIfShort(t)
	c := newCaller(t)
	// Homebrew and conda build git in this way.
	c.writeProgram(c.home+"/brew/bin/git", "#!/bin/sh\nGIT_CONFIG_SYSTEM=${GIT_CONFIG_SYSTEM:-${0%/*}/../etc/gitconfig} exec /usr/bin/git \"$@\"\n")
	c.write(c.home+"/brew/etc/gitconfig", "[core]\neol = crlf\n")
	c.write(c.home+"/.gitconfig", gitIdentity)
	c.setenv("PATH", c.home+"/brew/bin:"+systemPath)
	c.wantSameInside("git config user.name && git config core.eol")
}

func TestPlantedGitConfigReadsNoFile(t *testing.T) {
	skipIfShort(t)
	c := newCaller(t)
	c.write(c.home+"/.gitconfig", "[include]\npath = project/shared.gitconfig\n")
	const script = `cat "$(git config core.excludesFile)"`
	c.write("shared.gitconfig", "[core]\nexcludesFile = "+c.write(c.home+"/.gitignore", "plain\n"))
	c.inside(script, "-w", ".").prints("plain\n")
	c.write("shared.gitconfig", "[core]\nexcludesFile = "+c.write(c.home+"/.ssh/key", "s3cret\n"))
	c.inside(script, "-w", ".").prints("").says(".ssh/key")
}

func TestGitFilterThatStaysOutFailsAndSaysWhy(t *testing.T) {
	skipIfShort(t)
	c := newCaller(t)
	config := c.write(c.home+"/.gitconfig", "[filter \"scrub\"]\nclean = sed s/s3cret/gone/\nrequired = false\n")
	c.write(".gitattributes", "file filter=scrub\n")
	c.write("file", "s3cret\n")
	c.inside("git init -q; git add file; git ls-files; git config --list | grep s3cret", "-w", ".").hasStdout("").hasInStderr("may hold a credential")
	c.inside("git add file && git show :file", "-w", ".", "-r", config).prints("gone\n")

	program := c.writeProgram(c.home+"/scrub", "#!/bin/sh\necho scrubbed\n")
	c.write(config, "[filter \"scrub\"]\nclean = "+program+"\n")
	c.inside("git read-tree --empty; git add file; git ls-files", "-w", ".").hasStdout("").hasInStderr("outside the shared paths")
	c.inside("git add file && git show :file", "-w", ".", "-r", program).prints("scrubbed\n")
}

func TestRealGitLFS(t *testing.T) {
	skipIfShort(t)
	needPrograms(t, "/usr/bin/git-lfs")
	c := newCaller(t)
	c.outside("git lfs install --skip-repo && git init -q && git lfs track '*.bin' && echo large > a.bin").exits(0)
	for _, mode := range eachIsolation() {
		c.inside("git read-tree --empty && git add a.bin && git show :a.bin | tail -n 1", mode, "-w", ".").prints("size 6\n")
	}
}

func TestGitRunsTheCallersHooks(t *testing.T) {
	skipIfShort(t)
	c := newCaller(t)
	c.write(c.home+"/.gitconfig", gitIdentity+"[core]\nhooksPath = ~/.githooks\n")
	c.writeProgram(c.home+"/.githooks/pre-commit", "#!/bin/sh\necho no leaks >&2; exit 1\n")
	for _, mode := range eachIsolation() {
		c.inside("git init -q && git commit --allow-empty -m one", mode, "-w", ".").exits(1).hasInStderr("no leaks")
	}
	c.wantUnreadable([]string{c.write(c.home+"/.githooks/token", "")}, "-w", ".")
}

func TestGitSaysWhenItCannotSign(t *testing.T) {
	skipIfShort(t)
	c := newCaller(t)
	c.write(c.home+"/.gitconfig", gitIdentity+"[commit]\ngpgsign\n[tag]\ngpgSign = yes\n")
	c.outside("git init -q").exits(0)
	const commit = "git commit -q --allow-empty -m one"
	for _, mode := range eachIsolation() {
		c.inside(commit, mode, "-w", ".").exits(0).says("could not sign", "commit.gpgsign")
		c.inside("git tag -f -m one v1", mode, "-w", ".").exits(0).says("could not sign")
		c.inside("git status && "+commit+" --no-gpg-sign", mode, "-w", ".").exits(0).saysNothing()
		b := c.newBox(mode)
		b.exec("git init -q && " + commit).exits(0).says("could not sign")
		b.exec("git log").exits(0).saysNothing()
	}
	o := c.outside("git fsck --strict && git cat-file commit HEAD^ && git cat-file tag v1").exits(0)
	o.check(!strings.Contains(o.Stdout, "sig") && !strings.Contains(o.Stdout, "SIG"), "plain unsigned objects")
	if c.inside("true", "--strict").Code == 0 {
		c.inside(commit, "--strict", "-w", ".").exits(128).says("could not sign")
	}
}

func TestGitSignsWithASharedKey(t *testing.T) {
	skipIfShort(t)
	needPrograms(t, "gpg")
	if lacksNamespaces() {
		t.Skip("gpg's agent needs a Unix socket")
	}
	c := newCaller(t)
	c.write(c.home+"/.gitconfig", gitIdentity+"\tsigningkey = signer@example.com\n[commit]\ngpgsign = true\n")
	c.outside("gpg --batch --passphrase '' --quick-gen-key signer@example.com ed25519 && gpgconf --kill all && git init -q").exits(0)
	c.inside("git commit -q --allow-empty -m one && git verify-commit HEAD", "-w", ".", "-w", c.home+"/.gnupg").exits(0).saysNothing()
}

func TestGitConfigAsSavedOrBroken(t *testing.T) {
	skipIfShort(t)
	c := newCaller(t)
	config := c.write(c.home+"/.gitconfig", "\ufeff[User]\r\n\tName = A Tester \r\n")
	c.inside("git config user.name").prints("A Tester\n").saysNothing()
	c.write(config, "[core]\neditor = C:\\vim\nexcludesFile = ~/skip\n")
	c.inside("true").exits(0).says(config, "syntax error")
}

func TestHiddenSettingsAreNotCopied(t *testing.T) {
	skipIfShort(t)
	if lacksNamespaces() {
		t.Skip("it shares a path at another place")
	}
	c := newCaller(t)
	config := c.write(c.home+"/.gitconfig", "[include]\npath = project/identity\n")
	c.write("identity", gitIdentity)
	certificate := c.write(c.home+"/company/ca.pem", "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n")
	c.setenv("SSL_CERT_DIR", c.home+"/company")
	const script = "git config user.name; grep -rhs AAAA /.lockrun; true"
	for hidden, want := range map[string]string{config: "AAAA\n", "/w/identity": "AAAA\n", certificate: "A Tester\n"} {
		c.inside(script, "-w", ".:/w", "--net", "host", "--hide", hidden).prints(want)
	}
}

func TestGitIgnoreFileNamedFromAnotherUsersHome(t *testing.T) {
	skipIfShort(t)
	c := newCaller(t)
	c.write(c.home+"/.gitconfig", "[core]\nexcludesFile = ~daemon/../.."+c.write(c.home+"/ignore", ".env\n")+"\n")
	const script = "git init -q; touch .env file; git status --short"
	c.outside(script).prints("?? file\n")
	c.inside(script, "-w", ".").prints("?? file\n")
}
