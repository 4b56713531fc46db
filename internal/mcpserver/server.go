// Package mcpserver is lockrun-mcp: a Model Context Protocol server whose tools work in one box, through the Go client.
//
// The operator's options fix the policy. A model's arguments reach lockrun as operands, as input, or as the values of flags
// that cannot widen it. The one that could is a timeout, which [boxPolicy.timeoutFor] caps. Start reading at [Serve], and then at tools.go.
package mcpserver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"syscall"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	lockrun "github.com/lockrun/lockrun/clients/go"
)

// session is the state of the one client's tools.
type session struct {
	box *lockrun.Box
	why bool

	// writing keeps edits of one file, which a model often sends together, from undoing each other.
	writing sync.Mutex

	// snapshots guards lastTag, which is the snapshot that this client took or returned to last.
	snapshots sync.Mutex
	lastTag   string
}

// Serve answers a client on stdin and stdout, until the client goes or the context is cancelled.
func Serve(ctx context.Context, o Options, version string) (err error) {
	name, release, err := provideBox(ctx, o)
	if err != nil {
		return err
	}
	defer func() { err = cmp.Or(release(), err) }()

	client := newClient(io.Discard) // the messages of a tool's call are for the model
	defer client.Close()
	box, err := client.AttachBox(ctx, name)
	if err != nil {
		return err
	}

	s := &session{box: box, why: o.Why}
	policy, _, err := s.prepare(ctx)
	if err != nil {
		return err
	}
	if o.AllowApply && len(policy.Cow) == 0 {
		return fmt.Errorf("%s: --allow-apply needs a --cow directory to apply changes to", program)
	}
	server := mcp.NewServer(&mcp.Implementation{Name: "lockrun", Version: version}, &mcp.ServerOptions{
		Instructions: policy.instructions(o), Capabilities: &mcp.ServerCapabilities{Tools: &mcp.ToolCapabilities{}},
	})
	s.addTools(server, policy, o.AllowApply)

	transport := &mcp.StdioTransport{MaxLineLength: -1} // a longer line would end the connection, and so remove the box

	// Run would wait for the calls in progress. Their commands end with this process.
	ended := make(chan error, 1)
	go func() { ended <- server.Run(context.WithoutCancel(ctx), transport) }()
	select {
	case <-ctx.Done():
		return nil
	case err := <-ended:
		if err == nil || errors.Is(err, io.EOF) || errors.Is(err, syscall.EPIPE) {
			return nil
		}
		return fmt.Errorf("%s: %w", program, err)
	}
}

// prepare starts the box if it has stopped, as after its --idle-timeout. It returns the state that it found the box in,
// and the present policy, which the operator can update.
func (s *session) prepare(ctx context.Context) (policy *boxPolicy, state string, err error) {
	info, err := s.box.Inspect(ctx)
	if err != nil {
		return nil, "", err
	}
	if state = info.State; state == "stopped" {
		if err = s.box.Start(ctx); err == nil {
			info, err = s.box.Inspect(ctx)
		}
		if err != nil {
			return nil, "", err
		}
	}
	policy, err = readPolicy(info)
	return policy, state, err
}
