package mcpserver

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	lockrun "github.com/lockrun/lockrun/clients/go"
)

// OwnerFlag starts the copy of this program that runs [OwnBox].
const OwnerFlag = "--own-box"

// ErrReported is a failure that is on stderr already.
var ErrReported = errors.New("the failure has been reported")

// newClient returns a client for $LOCKRUN_BIN, or else the lockrun beside this program, or else the one on PATH.
func newClient(messages io.Writer) *lockrun.Client {
	client := &lockrun.Client{Logger: slog.New(slog.NewTextHandler(messages, &slog.HandlerOptions{Level: slog.LevelDebug}))}
	if self, err := os.Executable(); err == nil && os.Getenv("LOCKRUN_BIN") == "" {
		client.Path, _ = exec.LookPath(filepath.Join(filepath.Dir(self), "lockrun"))
	}
	return client
}

// operatorClient returns a client for a few calls, which keeps no child between them, and whose messages go to stderr.
func operatorClient() *lockrun.Client {
	client := newClient(os.Stderr)
	client.Close()
	return client
}

// Explain returns the policy that the box would have.
func Explain(ctx context.Context, o Options) (string, error) {
	return operatorClient().ExplainBox(ctx, boxOptions(o.boxFlags))
}

// provideBox returns the name of the box to serve, and the function to call when the client has gone.
func provideBox(ctx context.Context, o Options) (name string, release func() error, err error) {
	if o.Name != "" {
		return o.Name, func() error { return nil }, provideNamedBox(ctx, o)
	}
	name = "mcp-" + strings.ToLower(rand.Text()[:12])
	release, err = startOwner(ctx, name, o.boxFlags)
	return name, release, err
}

// provideNamedBox makes the operator's box if it is missing. Options are never dropped: a box that exists must have the policy that they give.
func provideNamedBox(ctx context.Context, o Options) error {
	client := operatorClient()
	_, err := client.CreateBox(ctx, o.Name, boxOptions(o.boxFlags))
	if !errors.Is(err, lockrun.ErrBoxExists) {
		return err
	} else if len(o.boxFlags) == 0 {
		return nil
	}
	wanted, err := Explain(ctx, o)
	if err != nil {
		return err
	}
	box, err := client.AttachBox(ctx, o.Name)
	if err != nil {
		return err
	}
	info, err := box.Inspect(ctx)
	if err != nil {
		return err
	}
	if !isSamePolicy(wanted, info.Policy) {
		return fmt.Errorf("%s: the box %s exists, and its policy is not the one that these options give; "+
			"give none to use it as it is, or remove it with lockrun box rm %[2]s", program, o.Name)
	}
	return nil
}

// startOwner starts the process that makes the box, and that removes it once release is called or this process is gone, even by SIGKILL.
func startOwner(ctx context.Context, name string, flags []string) (release func() error, err error) {
	owner := detachedCopy(append([]string{OwnerFlag, name}, flags...)...)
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
			return removeBox(ctx, name) // the owner was killed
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
	_, err := operatorClient().CreateBox(ctx, name, boxOptions(append(flags, "--label="+program)))
	if err != nil && ctx.Err() == nil {
		return err
	}
	if err == nil {
		fmt.Println(name)
	}
	<-ctx.Done()
	return removeBox(ctx, name)
}

func removeBox(ctx context.Context, name string) error {
	return operatorClient().RemoveBoxes(context.WithoutCancel(ctx), []string{name}, &lockrun.ForceOptions{Force: true})
}
