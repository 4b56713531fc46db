package integration

import (
	"fmt"
	"testing"

	"github.com/lockrun/lockrun/test/testbed"
)

// eachWayToRun calls test with the command prefix for a single run and for a box, in each mode that the host has.
func eachWayToRun(t *testing.T, test func(c *caller, run string)) {
	t.Parallel()
	modes := []string{isolation()}
	if !lacksNamespaces() && !testing.Short() {
		modes = append(modes, "--isolation=landlock")
	}
	for _, mode := range modes {
		t.Run("run"+mode, func(t *testing.T) { test(newCaller(t), "$LOCKRUN "+mode) })
		t.Run("box"+mode, func(t *testing.T) {
			c := newCaller(t)
			test(c, "$LOCKRUN box exec -i "+c.newBox(mode).name)
		})
	}
}

// Each script must do the same with and without the sandbox. Its files lie outside the shared paths.
func TestRedirectionsThatTheCommandLineNames(t *testing.T) {
	cases := []struct{ script, want string }{
		{`$RUN diff <(echo a) <(echo b) --old-line-format=-%L --new-line-format=+%L; echo $?`, "-a\n+b\n1\n"},
		{`$RUN cp <(echo a) >(tr a b); wait $!`, "b\n"},
		{`$RUN wc -l <(seq 100000)`, "100000 /dev/fd/63\n"},
		{`echo a | $RUN grep --file=<(echo a)`, "a\n"},
		{`$RUN cat /proc/self/fd/11 /dev/fd/{3,4,6} 11< <(echo a) 3< <(echo b) 4<<< c 6< <(echo d)`, "a\nb\nc\nd\n"},
		{`umask 077; seq 100000 > ~/in; { read -u 3; $RUN wc -l /dev/fd/3; read -u 3; echo $REPLY; } 3< ~/in`, "100000 /dev/fd/3\n2\n"},
		{`umask 077; $RUN cp <(seq 100000) /dev/fd/3 3> ~/out; wc -l < ~/out`, "100000\n"},
		{`$RUN head -n 1 <(yes)`, "y\n"},
		{`$RUN cat /dev/fd/5 2> /dev/null; echo $?`, "1\n"},
	}
	if testing.Short() {
		cases = cases[:2]
	}
	eachWayToRun(t, func(c *caller, run string) {
		for _, test := range cases {
			c.outside(`RUN=; ` + test.script).prints(test.want)
			c.outside(`RUN="` + run + ` --"; ` + test.script).prints(test.want).saysNothing()
		}
	})
}

func TestRedirectionsThatAreNamedOpenNothingElse(t *testing.T) {
	skipIfShort(t)
	eachWayToRun(t, func(c *caller, run string) {
		secret := c.write(c.home+"/private/secret", "text")
		for script, outside := range map[string]string{
			`sh -c 'cat $0/secret' /dev/fd/4 4< ~/private`:          "text",
			`sh -c 'cat /dev/fd/4' 4< ~/private/secret`:             "text",
			`sh -c 'cat /dev/fd/4' <(:) 4< <(cat ~/private/secret)`: "text",
		} {
			c.outside(script).prints(outside)
			c.outside(run + " -- " + script).fails("").hasStdout("")
		}
		c.outside(run + ` -- ls /dev/fd/4 4< ~/private`).fails("").hasInStderr("/dev/fd/4 is not passed")
		c.outside(run + ` -- sh -c 'ls /proc/$$/fd' <(:) 3< ~/private/secret 62< <(:)`).prints("0\n1\n2\n63\n")

		socket := fmt.Sprintf(" 4<> /dev/tcp/127.0.0.1/%s", listen(c.t, "tcp", "127.0.0.1:0").String()[len("127.0.0.1:"):])
		c.outside(`test -S /dev/fd/4` + socket).exits(0)
		c.outside(run + ` -- test -e /dev/fd/4` + socket).exits(1).says("not passed")

		const overwrite = ` sh -c 'echo lost > $0' /dev/fd/4 4< ~/private/secret`
		c.outside(run + " --" + overwrite)
		c.wantFile(secret, "text")
		c.outside(overwrite)
		c.wantFile(secret, "lost\n")

		c.outside(run + ` --result /dev/fd/4 -- test -e /dev/fd/4 4> >(cat > /dev/null)`).exits(1)
		c.outside(run + ` -- cp <(echo a) /dev/fd/4 4> /dev/null`).exits(0)
	})
}

func TestNamedDescriptorInARootFilesystemAndAJob(t *testing.T) {
	needMounts(t)
	skipIfShort(t)
	c := newCaller(t)
	root := testbed.Busybox(t)
	c.outside("$LOCKRUN --rootfs " + root + " -u 1000 -- cat <(echo a)").prints("a\n")
	b := c.newBox("--rootfs", root)
	c.outside("$LOCKRUN box exec -d " + b.name + " -- cat <(sleep 0.1; echo a)").prints("1\n")
	b.do("logs", "1", "-f").prints("a\n")
	c.outside("$LOCKRUN box exec -d " + b.name + " -- cat /dev/fd/3 3< " + c.write("file", "")).isRefused("unnamed pipe")
}

func TestNamedDescriptorIsNotTheImagesToName(t *testing.T) {
	needMounts(t)
	skipIfShort(t)
	c := newCaller(t)
	c.importImage(`{"Entrypoint":["cat","/dev/fd/3"],"Cmd":["/dev/fd/4"]}`)
	const run, descriptors = "$LOCKRUN --image app ", " 3< <(echo a) 4< <(echo b)"
	c.outside(run + descriptors).fails("").hasStdout("")
	c.outside(run + "-- <(echo c) <(echo d)" + descriptors).fails("").hasStdout("c\nd\n")
	c.outside(run + "--entrypoint cat -- /dev/fd/3 /dev/fd/4" + descriptors).prints("a\nb\n")
}
