// Package asowner does work on stored files with an owner's rights over all of them.
//
// An image or a box holds files of many ids and of any mode. Root can handle those as it is. For an
// ordinary user, the work runs in a second lockrun, as root of a user namespace in which 0 is the user
// and the ids from 1 up are the user's subordinate ones. Where there are none, chown to any id but 0
// fails with EINVAL. Where the host gives no user namespace, the work runs with the user's own rights.
package asowner

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"syscall"

	"github.com/moby/sys/user"
	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/engine"
)

// Flag, with a job's name and a count of files, is the command line on which lockrun calls [Serve].
const Flag = "--as-owner"

// The second lockrun's descriptors.
const (
	socketFD    = 3
	firstFileFD = 4
)

var jobs = map[string]func(request json.RawMessage, files []*os.File) (any, error){}

type reply struct {
	Value json.RawMessage
	Error string
	Errno unix.Errno
}

// jobError is an error that came back from the second lockrun.
type jobError struct {
	text  string
	errno unix.Errno
}

func (e *jobError) Error() string { return e.text }

func (e *jobError) Unwrap() error {
	if e.errno == 0 {
		return nil
	}
	return e.errno
}

// Job returns a function that does work as the owner. It is for a package-level variable.
//
// The request and the outcome travel as JSON, so a file name in them must be a safejson.Name, and of an error only
// the message and the errno arrive. The work must take every path from its request: in the second
// lockrun the effective id is 0, and the data directory would be root's.
func Job[In, Out any](name string, work func(In, []*os.File) (Out, error)) func(In, ...*os.File) (Out, error) {
	jobs[name] = func(encoded json.RawMessage, files []*os.File) (any, error) {
		var request In
		if err := json.Unmarshal(encoded, &request); err != nil {
			return nil, err
		}
		return work(request, files)
	}
	return func(request In, files ...*os.File) (outcome Out, err error) {
		if os.Geteuid() == 0 {
			return work(request, files)
		}
		uids, gids := SubordinateIDs(uint32(os.Geteuid()))
		err = runInNamespace(name, request, &outcome, files, uids, gids)
		if errors.Is(err, errNoNamespace) && uids.Count > 0 { // newuidmap fails under no_new_privs, for one
			err = runInNamespace(name, request, &outcome, files, user.SubID{}, user.SubID{})
		}
		if errors.Is(err, errNoNamespace) {
			return work(request, files)
		}
		return outcome, err
	}
}

var errNoNamespace = errors.New("no user namespace")

func runInNamespace(name string, request, outcome any, files []*os.File, uids, gids user.SubID) error {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	ours, theirs := os.NewFile(uintptr(pair[0]), name), os.NewFile(uintptr(pair[1]), name)
	defer ours.Close()
	// Pdeathsig is sent when the thread that started the child ends, so keep that thread.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	cmd := &exec.Cmd{
		Path: "/proc/self/exe", Args: []string{"lockrun", Flag, name, strconv.Itoa(len(files))},
		Stderr: os.Stderr, ExtraFiles: append([]*os.File{theirs}, files...),
		SysProcAttr: &syscall.SysProcAttr{
			Cloneflags: unix.CLONE_NEWUSER, Pdeathsig: unix.SIGKILL,
			// Its ids are mapped only after execve, which would otherwise take every capability.
			AmbientCaps: []uintptr{unix.CAP_CHOWN, unix.CAP_DAC_OVERRIDE, unix.CAP_DAC_READ_SEARCH, unix.CAP_FOWNER, unix.CAP_FSETID, unix.CAP_SETFCAP},
		},
	}
	err = cmd.Start()
	theirs.Close()
	if errors.Is(err, unix.EMFILE) || errors.Is(err, unix.EAGAIN) || errors.Is(err, unix.ENOMEM) {
		return fmt.Errorf("start the process for %s: %w", name, err)
	} else if err != nil {
		return errNoNamespace
	}
	defer func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	}()
	uid, gid := uint32(os.Geteuid()), uint32(os.Getegid())
	if engine.WriteMappings(cmd.Process.Pid, Mapping(0, uid, uids), Mapping(0, gid, gids)) != nil {
		return errNoNamespace
	}
	var answer reply
	if err = json.NewEncoder(ours).Encode(request); err == nil {
		err = json.NewDecoder(ours).Decode(&answer)
	}
	switch {
	case err != nil:
		return fmt.Errorf("the process for %s ended early: %w", name, err)
	case answer.Error != "":
		return &jobError{answer.Error, answer.Errno}
	}
	return json.Unmarshal(answer.Value, outcome)
}

// Serve runs one job in the second lockrun.
func Serve(name, fileCount string) error {
	count, err := strconv.Atoi(fileCount)
	if jobs[name] == nil || err != nil {
		return fmt.Errorf("%s is for lockrun's own use", Flag)
	}
	var files []*os.File
	unix.CloseOnExec(socketFD)
	for i := range count {
		unix.CloseOnExec(firstFileFD + i)
		files = append(files, os.NewFile(uintptr(firstFileFD+i), name))
	}
	socket := os.NewFile(socketFD, name)
	var request json.RawMessage
	if err := json.NewDecoder(socket).Decode(&request); err != nil {
		return ignoreDeadCaller(err)
	}
	var answer reply
	value, err := jobs[name](request, files)
	if err == nil {
		answer.Value, err = json.Marshal(value)
	}
	if err != nil {
		answer.Error = err.Error()
		answer.Errno, _ = errors.AsType[unix.Errno](err)
	}
	return ignoreDeadCaller(json.NewEncoder(socket).Encode(answer))
}

// ignoreDeadCaller drops the error that a killed caller causes. There is nobody left to report it to.
func ignoreDeadCaller(err error) error {
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, unix.EPIPE) || errors.Is(err, unix.ECONNRESET) {
		return nil
	}
	return err
}
