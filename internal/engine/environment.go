package engine

import (
	"io"
	"os"
	"slices"
	"strings"

	"github.com/moby/sys/user"
	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/nsexec"
	"github.com/lockrun/lockrun/internal/sys/procfd"
)

// DefaultPath is the PATH for a process that has none.
const DefaultPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

const maxPasswdSize = 16 << 20

// LookupEnv returns a variable's last value in a list of NAME=VALUE.
func LookupEnv(env []string, name string) string {
	for _, variable := range slices.Backward(env) {
		if value, ok := strings.CutPrefix(variable, name+"="); ok {
			return value
		}
	}
	return ""
}

// environment keeps the last value of each variable, and fills in HOME.
func environment(env []string, home string) []string {
	var result []string
	index := map[string]int{}
	for _, variable := range append(slices.Clip(env), "HOME="+home) {
		name, _, _ := strings.Cut(variable, "=")
		if i, seen := index[name]; seen {
			result[i] = variable
		} else {
			index[name] = len(result)
			result = append(result, variable)
		}
	}
	return result
}

// findHome returns a string that holds the process's HOME once the plan has run. That is the value in its
// environment, or else its user's home in the container's /etc/passwd, or else "/".
func (p *Process) findHome(process *specs.Process) *string {
	home := LookupEnv(process.Env, "HOME")
	if home != "" {
		return &home
	}
	home = "/"
	plan := p.plan
	plan.Doing("open the container's /etc/passwd")
	open := plan.OpenIn(p.root, "/etc/passwd", nsexec.CreateNothing, 0).Tolerate(unix.ENOENT, unix.ENOTDIR, unix.EACCES, unix.ELOOP)
	plan.FetchFileIfAny(open.Result(), func(fd int) error {
		defer unix.Close(fd)
		if found := homeIn(fd, int(process.User.UID)); found != "" {
			home = found
		}
		return nil
	})
	return &home
}

// homeIn reads a passwd file from an O_PATH descriptor. It opens only a regular file.
func homeIn(fd, uid int) string {
	var stat unix.Stat_t
	if unix.Fstat(fd, &stat) != nil || stat.Mode&unix.S_IFMT != unix.S_IFREG || stat.Size == 0 {
		return ""
	}
	file, err := os.Open(procfd.Path(fd))
	if err != nil {
		return ""
	}
	defer file.Close()
	users, _ := user.ParsePasswdFilter(io.LimitReader(file, maxPasswdSize), func(u user.User) bool { return u.Uid == uid })
	if len(users) == 0 {
		return ""
	}
	return users[0].Home
}
