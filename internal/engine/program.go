package engine

import (
	"encoding/binary"
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/nsexec"
	"github.com/lockrun/lockrun/internal/seccomp"
)

// Program is what a confined process is about to run.
type Program struct {
	Path    string              `json:"path"`
	Args    []string            `json:"args"`
	Env     []string            `json:"env"`
	Rlimits []specs.POSIXRlimit `json:"rlimits,omitempty"`
}

// ProgramError means that the set-up worked, but the program cannot be run. Its messages follow runc's,
// because Docker matches them to choose the exit status 126 or 127.
type ProgramError struct {
	Name string
	// Found is set if the file exists. ENOENT then means that its interpreter is missing.
	Found bool
	Errno unix.Errno
}

func (e *ProgramError) Error() string {
	switch {
	case e.Found && e.Errno == unix.EISDIR:
		return fmt.Sprintf("exec: %q: is a directory: permission denied", e.Name)
	case e.Found && e.Errno != unix.EACCES:
		return fmt.Sprintf("exec %s: %v", e.Name, e.Errno)
	case e.Found:
		return fmt.Sprintf("exec: %q: %v", e.Name, e.Errno)
	case strings.Contains(e.Name, "/"):
		return fmt.Sprintf("exec: %q: stat %s: %v", e.Name, e.Name, e.Errno)
	}
	return fmt.Sprintf("exec: %q: executable file not found in $PATH", e.Name)
}

// search is a PATH search. The confined process makes it, because only that process sees what it may run.
type search struct {
	name       string
	candidates []string
	// outcomes has, for each candidate, 0 or a negative errno.
	outcomes []byte
}

func planSearch(p *nsexec.Plan, process *specs.Process) *search {
	s := &search{name: process.Args[0]}
	if strings.Contains(s.name, "/") {
		s.candidates = []string{s.name}
	} else if s.name != "" {
		for _, dir := range filepath.SplitList(LookupEnv(process.Env, "PATH")) {
			if dir == "" {
				dir = "."
			}
			s.candidates = append(s.candidates, dir+"/"+s.name)
		}
	}
	p.Doing("look for", s.name)
	outcomes := p.Bytes(make([]byte, 4*len(s.candidates)))
	unusable := []unix.Errno{unix.ENOENT, unix.ENOTDIR, unix.EACCES, unix.ELOOP, unix.ENAMETOOLONG, unix.EPERM}
	for i, candidate := range s.candidates {
		outcome := outcomes.At(uintptr(4 * i))
		p.Call(unix.SYS_FACCESSAT2, unix.AT_FDCWD, candidate, unix.X_OK, unix.AT_EACCESS).Into(outcome).Branch(func() {
			stat, _ := p.StatAt(unix.AT_FDCWD, candidate, 0)
			p.If(stat.Mode, unix.S_IFMT, unix.S_IFDIR, func() { p.Copy(-int(unix.EISDIR), outcome) }, nil)
		}, nil, unusable...)
	}
	p.Fetch(outcomes, 4*len(s.candidates), func(data []byte) { s.outcomes = data })
	return s
}

func (s *search) outcome() (string, error) {
	failure := &ProgramError{Name: s.name, Errno: unix.ENOENT}
	for i, candidate := range s.candidates {
		switch errno := unix.Errno(-int32(binary.NativeEndian.Uint32(s.outcomes[4*i:]))); {
		case errno == 0:
			return candidate, nil
		case candidate == s.name:
			failure.Errno, failure.Found = errno, errno != unix.ENOENT && errno != unix.ENOTDIR
		case errno == unix.EACCES:
			failure.Errno, failure.Found = errno, true
		}
	}
	return "", failure
}

// errExecve marks the step that runs the program.
var errExecve = errors.New("execve failed")

// Exec loads the filter, which may be nil, and runs the program. The filter is loaded last, so that the only
// call of lockrun's that it must allow is execve. listen receives the filter's listener, if it has one.
func (p *Process) Exec(program Program, filter *seccomp.Filter, listen func(fd int) error) error {
	defer p.Release()
	plan := p.plan
	limits, err := parseRlimits(program.Rlimits)
	if err != nil {
		return err
	}
	for _, limit := range limits {
		limit.set(plan)
	}
	if filter != nil {
		filter.Install(plan, listen)
	}
	plan.DoingAs(errExecve, "execve")
	plan.Call(unix.SYS_EXECVE, program.Path, plan.Strings(program.Args), plan.Strings(program.Env))
	err = plan.Run()
	if step, ok := errors.AsType[*nsexec.StepError](err); ok && errors.Is(step, errExecve) {
		return &ProgramError{Name: program.Path, Found: true, Errno: step.Errno}
	}
	if errors.Is(err, nsexec.ErrGone) {
		return nil // execve closed the socket
	}
	return err
}
