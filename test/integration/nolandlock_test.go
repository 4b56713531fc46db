package integration

import (
	"strings"
	"testing"

	"github.com/lockrun/lockrun/test/testbed"
)

// withoutLandlock is a program that runs a command as if the kernel had been built without Landlock.
const withoutLandlock = `
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

int main(int argc, char **argv)
{
	struct sock_filter code[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_landlock_create_ruleset, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | ENOSYS),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};
	return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) || prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){4, code}) ||
	       execv(argv[1], argv + 1);
}`

func TestKernelWithoutLandlock(t *testing.T) {
	skipIfShortOnAMD64(t)
	c := newCaller(t)
	c.wrapper = []string{testbed.CompileC(t, withoutLandlock)}
	o, r := c.runForResult("exit", shell("touch file")...)
	o.fails("Read-only").check(r.Enforced.LandlockABI == 0 && strings.Contains(strings.Join(r.Degraded, ""), "no Landlock"), "the lack named in %+v", r)
	c.inside("echo ran", "--strict").isRefused("--strict", "no Landlock")
	c.inside("echo ran", "--isolation", "landlock").isRefused("no Landlock")
}
