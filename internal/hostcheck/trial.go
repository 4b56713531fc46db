package hostcheck

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/event"
	"github.com/lockrun/lockrun/internal/policy"
	"github.com/lockrun/lockrun/internal/rootfs"
	"github.com/lockrun/lockrun/internal/sandbox"
	"github.com/lockrun/lockrun/internal/sandbox/result"
)

// TrialFlag makes lockrun call [RunTrial]. A trial needs a process of its own, since a sandbox takes over stdio and signals.
const TrialFlag = "--check-trial"

const reportFD = 3

// trial is how one sandbox went.
type trial struct {
	// Failure is why the sandbox did not run, or "".
	Failure                          string
	ProcMountFailed, PivotRootFailed bool
	Enforced                         result.Enforced
	// WeakLimits describes, by option, each limit that a weaker method enforced.
	WeakLimits map[string]string
	// AsHostRoot describes why the command ran as the host's root, if it did.
	AsHostRoot string
	// UnmappableLayers is set if overlayfs was the reason.
	UnmappableLayers bool
	stdout           string
}

// try runs a sandbox with these options. Its command is true, unless they name another.
func try(options ...string) (t trial) {
	if !slices.Contains(options, "--") {
		options = append(options, "--", "true")
	}
	reader, writer, err := os.Pipe()
	if err != nil {
		return trial{Failure: err.Error()}
	}
	defer reader.Close()
	var stdout bytes.Buffer
	cmd := exec.Command("/proc/self/exe", append([]string{TrialFlag, "-t", "60"}, options...)...)
	cmd.Stdout, cmd.ExtraFiles = &stdout, []*os.File{writer}
	runErr := cmd.Run()
	writer.Close()
	if text, _ := io.ReadAll(reader); json.Unmarshal(text, &t) != nil {
		t.Failure = fmt.Sprintf("the trial gave no result: %v", runErr)
	}
	t.stdout = stdout.String()
	return t
}

// tryOverlay runs a sandbox with an empty --cow share. That is in /var/tmp, which is seldom a tmpfs.
func tryOverlay() trial {
	dir, err := os.MkdirTemp("/var/tmp", "lockrun-check-")
	if err != nil {
		return trial{Failure: err.Error()}
	}
	defer func() { _ = os.Remove(dir) }()
	return try("--cow", dir)
}

// RunTrial runs the sandbox that the arguments describe, and reports to the `lockrun check` that started it.
func RunTrial(args []string) error {
	if _, err := unix.FcntlInt(reportFD, unix.F_GETPIPE_SZ, 0); err != nil {
		return fmt.Errorf("%s is for lockrun's own use", TrialFlag)
	}
	unix.CloseOnExec(reportFD)
	p, command, err := policy.Parse(args)
	if err != nil {
		return err
	}
	p.Result = os.DevNull // so that the cgroup is asked for accounting, as it is for a program's runs
	return json.NewEncoder(os.NewFile(reportFD, "the report")).Encode(summarize(sandbox.Run(p, command, nil)))
}

func summarize(r result.Result) trial {
	t := trial{
		Enforced: r.Enforced, WeakLimits: map[string]string{},
		ProcMountFailed: errors.Is(r.Err, rootfs.ErrProcMount), PivotRootFailed: errors.Is(r.Err, rootfs.ErrPivotRoot),
	}
	if lack, ok := errors.AsType[event.HostError](r.Err); ok {
		t.Failure = lack.Err.Error() // without the advice to run lockrun check
	} else if r.Error != nil {
		t.Failure = *r.Error
	} else if r.ExitCode != 0 {
		t.Failure = fmt.Sprintf("the trial command exited with status %d", r.ExitCode)
	}
	for _, weakness := range r.Weaknesses {
		switch weakness := weakness.(type) {
		case event.WeakLimit:
			t.WeakLimits[weakness.Option] = weakness.Message()
		case event.RunsAsHostRoot:
			t.AsHostRoot, t.UnmappableLayers = weakness.Message(), weakness.UnmappableLayers
		}
	}
	return t
}
