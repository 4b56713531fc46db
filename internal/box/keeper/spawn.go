package keeper

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/box/boxdir"
	"github.com/lockrun/lockrun/internal/box/protocol"
	"github.com/lockrun/lockrun/internal/network/secret"
)

// Flag, followed by a box's directory, is the command line that makes lockrun call [Run].
const Flag = "--keep-box"

// The descriptors that a keeper inherits.
const (
	starterFD = 3
	lockFD    = 4
)

// Spawn starts a keeper in a session of its own, and hands it the locked [boxdir.KeeperLock].
// The keeper replies on the connection once the box has started, or has failed to.
// secrets has NAME=VALUE for each of the box's. They are sent on the connection, since /proc shows an environment.
func Spawn(dir boxdir.Dir, lock *os.File, secrets []string) (*protocol.Conn, error) {
	conn, err := spawn(dir, lock, slices.DeleteFunc(os.Environ(), func(variable string) bool { return holdsSecret(variable, secrets) }))
	if err == nil && len(secrets) > 0 {
		_ = conn.Send(protocol.VerbSecrets, protocol.Fields{}.With(protocol.FieldSecret, secrets...)) // a keeper that has failed says why
	}
	return conn, err
}

// onlyForTTL is set in the environment of a keeper that is to leave its box stopped.
const onlyForTTL = "LOCKRUN_KEEPER_ONLY_FOR_TTL"

// SpawnForTTL is [Spawn] for a stopped box, whose keeper only removes it when its --ttl is over. It returns once the keeper listens.
func SpawnForTTL(dir boxdir.Dir, lock *os.File) error {
	env := []string{onlyForTTL + "=1"}
	for _, name := range []string{"PATH", "HOME", "XDG_DATA_HOME"} { // the removal needs no others, which may hold secrets
		env = append(env, name+"="+os.Getenv(name))
	}
	conn, err := spawn(dir, lock, env)
	if err != nil {
		return err
	}
	defer conn.Close()
	_, err = conn.AwaitReply(nil)
	return err
}

func spawn(dir boxdir.Dir, lock *os.File, env []string) (*protocol.Conn, error) {
	path, err := filepath.EvalSymlinks(dir.Path)
	if err != nil {
		return nil, err
	}
	null, err := os.OpenFile(os.DevNull, os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	defer null.Close()
	log, err := os.OpenFile(dir.Entry(boxdir.KeeperLog), os.O_WRONLY|os.O_CREATE|os.O_TRUNC|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	defer log.Close()
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	defer unix.Close(pair[1])
	// The keeper must inherit none of the caller's pipes, or whoever reads them would wait for it.
	if err = unix.CloseRange(3, ^uint(0), unix.CLOSE_RANGE_CLOEXEC); err == nil {
		if home := os.Getenv("LOCKRUN_HOME"); home != "" { // the keeper has another working directory
			home, _ = filepath.Abs(home)
			env = append([]string{"LOCKRUN_HOME=" + home}, env...)
		}
		_, err = syscall.ForkExec("/proc/self/exe", []string{"lockrun", Flag, path}, &syscall.ProcAttr{
			Dir: "/", Env: append(env, "GOMAXPROCS=2"), Files: []uintptr{null.Fd(), null.Fd(), log.Fd(), uintptr(pair[1]), lock.Fd()},
			Sys: &syscall.SysProcAttr{Setsid: true},
		})
	}
	if err != nil {
		unix.Close(pair[0])
		return nil, err
	}
	return &protocol.Conn{FD: pair[0]}, nil
}

// holdsSecret is false for a proxy's variable, without which the gate would connect another way.
func holdsSecret(variable string, secrets []string) bool {
	name, value, _ := strings.Cut(variable, "=")
	return slices.ContainsFunc(secrets, func(text string) bool {
		var s secret.Secret
		s.Name, s.Value, _ = strings.Cut(text, "=")
		return name == s.Name || !s.IsShort() && strings.Contains(value, s.Value) && !strings.HasSuffix(strings.ToLower(name), "_proxy")
	})
}
