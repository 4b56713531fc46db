package integration

import (
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/lockrun/lockrun/test/testbed"
)

// wantPrompt starts a shell on a terminal, and checks its prompt before and after a command.
func (c *caller) wantPrompt(prompt string, args ...string) {
	c.t.Helper()
	term := testbed.NewTerminal(c.t)
	process := term.Start(c.lockrun(args...))
	term.Expect(prompt)
	term.Type("test -t 0 && echo $((6 * 7))\n")
	term.Expect("42\r\n")
	term.Expect(prompt)
	term.Type("exit 5\n")
	c.wait(process).exits(5).check(!strings.Contains(term.Screen(), ") (lockrun"), "the label once, not %q", term.Screen())
}

func TestPromptShowsTheSandbox(t *testing.T) {
	skipIfShort(t)
	onOverlayAndCopy(t, "", func(c cowCaller) {
		isolation := c.options[0]
		for _, name := range []string{".bashrc", ".zshrc", ".profile"} {
			c.write(name, "PS1='mine> '\n")
		}
		for _, shell := range [][]string{{"bash"}, {"zsh"}, {"sh", "-l"}} {
			if _, err := exec.LookPath(shell[0]); err != nil {
				continue
			}
			c.wantPrompt("(lockrun) ", isolation, "--", shell[0])
			c.wantPrompt("(lockrun) mine> ", slices.Concat([]string{isolation, "-e", "HOME=" + c.dir, "--"}, shell)...)
		}
		c.wantPrompt("chosen> ", isolation, "-e", "PS1=chosen> ", "--", "sh")
		c.outside(`echo 'env' | $LOCKRUN -- sh | grep -c lockrun\)`).hasStdout("0\n")
	})
}

func TestInteractiveShellInABox(t *testing.T) {
	skipIfShort(t)
	onOverlayAndCopy(t, "", func(c cowCaller) {
		b := c.newBox(c.options[0])
		b.exec(`echo "PS1='mine> '" > ~/.bashrc`).exits(0)
		c.wantPrompt("(lockrun:"+b.name+") mine> ", "box", "shell", b.name)
		c.wantPrompt("(lockrun:"+b.name+") ", "box", "exec", b.name, "--tty", "--", "sh")

		c.setenv("COLORTERM", "truecolor")
		term := testbed.NewTerminal(c.t)
		process := term.Start(c.lockrun("box", "shell", b.name, "-e", "A=b", "-C", "/usr"))
		term.Expect("mine> ")
		term.Type("echo ${BASH_VERSION:+bash} $COLORTERM $A $PWD; sleep 100\n")
		term.Expect("bash truecolor b /usr\r\n")
		testbed.WaitFor(c.t, "Ctrl-C to end the sleep", func() bool {
			term.Type("\x03")
			return strings.Count(term.Screen(), "mine> ") > 1
		})
		term.HangUp()
		c.wait(process)
		c.box("shell", "absent").isRefused("absent")
	})
}

func TestInteractiveUseOfAnImage(t *testing.T) {
	skipIfShort(t)
	if lacksNamespaces() {
		t.Skip("an image needs namespaces")
	}
	c := newCaller(t)
	c.setenv("LOCKRUN_HOME", c.top+"/lockrun")
	t.Cleanup(func() { c.run("image", "rm", "small").exits(0) })
	c.setenv("EDITOR", "/usr/bin/python3")
	c.run("image", "import", testbed.BusyboxTar(t), "small").exits(0)
	c.wantPrompt("(lockrun) / ", "--image", "small", "-C", "/", "--", "sh")
	c.inside(`echo $USER $LOGNAME $EDITOR`, "--image", "small").prints("root root vi\n")
	b := c.newBox("--image", "small")
	c.wantPrompt("(lockrun:"+b.name+") ", "box", "shell", b.name)
	if isRoot() {
		b.exec(`echo guest:x:1234:1234::/tmp:/bin/sh >> /etc/passwd`).exits(0)
		b.exec(`echo $USER $LOGNAME`, "-u", "1234").prints("guest guest\n")
	}
}

func TestVariablesForInteractiveUse(t *testing.T) {
	skipIfShort(t)
	onOverlayAndCopy(t, "git init -q", func(c cowCaller) {
		isolation := c.options[0]
		c.env = append(c.env, "USER=forged", "COLORTERM=truecolor", "NO_COLOR=1", "PAGER=cat -v")
		const script = `echo $USER $LOGNAME $COLORTERM $NO_COLOR $PAGER`
		name := strings.TrimSpace(c.outside("id -un").Stdout)
		c.inside(script, isolation).prints(name + " " + name + " truecolor 1 cat -v\n")
		c.newBox(isolation).exec(script).prints(name + " " + name + " truecolor 1 cat -v\n")
		if strings.Contains(isolation, "namespaces") {
			c.inside(`echo $USER $LOGNAME`, "-u", "nobody").prints("nobody nobody\n")
		}

		// The first is on PATH inside, but needs a desktop. The second is outside the view.
		c.writeProgram("bin/code", "#!/bin/sh\nexit 1\n")
		c.writeProgram("bin/vi", "#!/bin/sh\n")
		unseen := c.writeProgram(c.top+"/unseen/edit", "#!/bin/sh\n")
		c.setenv("PATH", c.dir+"/bin:"+systemPath)
		for _, editor := range []string{"code --wait", unseen} {
			c.env = append(c.env, "VISUAL="+editor, "EDITOR="+editor, "PAGER="+editor)
			o := c.inside(`echo $VISUAL$PAGER; command -v "$(git var GIT_EDITOR)"`, isolation).exits(0)
			o.check(strings.HasPrefix(o.Stdout, "\n/") && !strings.Contains(o.Stdout, "code"), "only an editor that the sandbox has")
			c.inside(`echo $EDITOR`, isolation, "-e", "EDITOR").prints(editor + "\n")
		}
		c.setenv("EDITOR", "sed -i 1s/^/edited/")
		c.run(c.command(`git -c user.name=a -c user.email=a@b commit -q --allow-empty; git log --format=%s`)...).prints("edited\n")
	})
}

func TestRuntimesRunPointsToTheSandbox(t *testing.T) {
	skipIfShort(t)
	o := newCaller(t).run("run", "--help").exits(0)
	o.check(strings.Contains(o.Stdout, "lockrun -- CMD"), "the way to run a command")
}
