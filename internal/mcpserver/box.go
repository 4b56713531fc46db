package mcpserver

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"

	lockrun "github.com/lockrun/lockrun/clients/go"
)

// OwnerFlag starts the copy of this program that runs [OwnBox].
const OwnerFlag = "--own-box"

// ErrReported is a failure that is on stderr already.
var ErrReported = errors.New("the failure has been reported")

// newClient returns a client for $LOCKRUN_BIN, or else the lockrun beside this program, or else the one on PATH.
func newClient() *lockrun.Client {
	client := &lockrun.Client{}
	if self, err := os.Executable(); err == nil && os.Getenv("LOCKRUN_BIN") == "" {
		client.Path, _ = exec.LookPath(filepath.Join(filepath.Dir(self), "lockrun"))
	}
	return client
}

// Explain returns the policy that the box would have.
func Explain(ctx context.Context, o Options) (string, error) {
	client := newClient()
	defer client.Close()
	return client.ExplainBox(ctx, boxOptions(o.boxFlags))
}

// openBox returns the box to serve, and the function to call when the client has gone.
func openBox(ctx context.Context, client *lockrun.Client, o Options) (box *lockrun.Box, release func() error, err error) {
	if o.Name != "" {
		box, err = openNamedBox(ctx, client, o)
		return box, func() error { return nil }, err
	}
	name := "mcp-" + strings.ToLower(rand.Text()[:12])
	if release, err = startOwner(ctx, name, o.boxFlags); err != nil {
		return nil, nil, err
	}
	if box, err = client.AttachBox(ctx, name); err != nil {
		return nil, nil, errors.Join(err, release())
	}
	return box, release, nil
}

// openNamedBox makes the operator's box, or finds it. Options are never dropped: a box that exists must have the policy that they give.
func openNamedBox(ctx context.Context, client *lockrun.Client, o Options) (*lockrun.Box, error) {
	box, err := client.CreateBox(ctx, o.Name, boxOptions(o.boxFlags))
	if !errors.Is(err, lockrun.ErrBoxExists) {
		return box, err
	}
	if box, err = client.AttachBox(ctx, o.Name); err != nil || len(o.boxFlags) == 0 {
		return box, err
	}
	wanted, err := client.ExplainBox(ctx, boxOptions(o.boxFlags))
	if err != nil {
		return nil, err
	}
	info, err := box.Inspect(ctx)
	if err != nil {
		return nil, err
	}
	const why = "why = true\n" // it allows and refuses nothing
	if strings.Replace(wanted, why, "", 1) != strings.Replace(info.Policy, why, "", 1) {
		return nil, fmt.Errorf("%s: the box %s exists, and its policy is not the one that these options give; "+
			"give none to use it as it is, or remove it with lockrun box rm %[2]s", program, o.Name)
	}
	return box, nil
}

// startOwner starts the process that makes the box, and that removes it once release is called or this process is gone, even by SIGKILL.
func startOwner(ctx context.Context, name string, flags []string) (release func() error, err error) {
	owner := exec.Command("/proc/self/exe", append([]string{OwnerFlag, name}, flags...)...)
	owner.Args[0], owner.Stderr = program, os.Stderr
	owner.SysProcAttr = &syscall.SysProcAttr{Setsid: true} // clients kill the server's whole process group
	lifeline, err := owner.StdinPipe()
	if err != nil {
		return nil, err
	}
	ready, err := owner.StdoutPipe()
	if err == nil {
		err = owner.Start()
	}
	if err != nil {
		return nil, fmt.Errorf("%s: start the box's owner: %w", program, err)
	}
	release = func() error {
		_ = lifeline.Close() // nothing was written to it
		if err := owner.Wait(); err == nil {
			return nil
		} else if !owner.ProcessState.Exited() {
			return fmt.Errorf("%s: the owner of the box %s ended with %w; remove the box with lockrun box rm -f %[2]s", program, name, err)
		}
		return ErrReported
	}
	defer context.AfterFunc(ctx, func() { _ = lifeline.Close() })()
	if _, err := ready.Read(make([]byte, 1)); err != nil {
		return nil, cmp.Or(release(), ctx.Err(), err)
	}
	return release, nil
}

// OwnBox makes a box, says so on stdout, and removes the box when stdin ends or the context is cancelled.
// One process does both, so that no removal can come before a creation that is still in progress.
func OwnBox(ctx context.Context, name string, flags []string) error {
	ctx, serverGone := context.WithCancel(ctx)
	defer serverGone()
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		serverGone()
	}()
	client := newClient()
	_ = client.Close() // two calls are not worth a child that waits between them

	_, err := client.CreateBox(ctx, name, boxOptions(append(flags, "--label="+program)))
	if err != nil && ctx.Err() == nil {
		return err
	}
	if err == nil {
		fmt.Println(name)
	}
	<-ctx.Done()
	return client.RemoveBoxes(context.WithoutCancel(ctx), []string{name}, &lockrun.ForceOptions{Force: true})
}
