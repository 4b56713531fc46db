package mcpserver

import (
	"context"
	"errors"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	lockrun "github.com/lockrun/lockrun/clients/go"
)

// addTools is the table of tools. Each one's arguments are the fields of its handler's last parameter.
func (s *session) addTools(server *mcp.Server, p *boxPolicy, allowApply bool) {
	var (
		reads   = &mcp.ToolAnnotations{ReadOnlyHint: true, OpenWorldHint: new(false)}
		changes = &mcp.ToolAnnotations{OpenWorldHint: new(false)}
		runs    = &mcp.ToolAnnotations{OpenWorldHint: new(p.allowsNetwork())}
	)
	addTool(s, server, s.runCommand, runs, "run_command",
		"Run a shell command in the sandbox, and return its stdout and stderr in order. Each call has a new shell (bash if there is one) and no input, "+
			"so cd and variables do not carry over. The middle of long output is left out. Use start_job for a server or an interactive program.")
	addTool(s, server, s.runCode, runs, "run_code",
		"Run Python in the sandbox, as a notebook cell: variables and imports carry over between calls. "+
			"Returns what it printed, the last expression's value, and matplotlib charts as images. A timeout interrupts the code and keeps the variables.")

	addTool(s, server, s.readFile, reads, "read_file",
		"Read a text file, or look at a PNG, JPEG, GIF or WebP image. A long file comes in parts.")
	addTool(s, server, s.writeFile, changes, "write_file", "Create or replace a text file, and make its parent directories.")
	addTool(s, server, s.editFile, changes, "edit_file",
		"Replace an exact piece of text in a file. It must occur once, unless replace_all is set.")
	addTool(s, server, s.listFiles, reads, "list_files", "List a directory, with each file's size in bytes.")

	addTool(s, server, s.startJob, runs, "start_job", "Start a shell command in the background, and return the job's id.")
	addTool(s, server, s.jobOutput, reads, "job_output", "Return a job's output, and whether it still runs. It can wait for the job to end first.")
	addTool(s, server, s.sendInput, runs, "send_input", "Write text to a job's input, exactly as given, so end a line with a newline.")
	addTool(s, server, s.killJob, changes, "kill_job", "End a job and all that it started, or send it a signal.")
	addTool(s, server, s.listJobs, reads, "list_jobs", "List the jobs, each with its state and its command.")

	addTool(s, server, s.diff, reads, "diff", "List the files that were added (A), modified (M) or deleted (D) since the sandbox was made, or show a patch.")
	addTool(s, server, s.snapshot, changes, "snapshot", "Save the sandbox's files, so that rollback can return to them. Processes go on, and are not saved.")
	addTool(s, server, s.rollback, changes, "rollback",
		"Return the sandbox's files to a snapshot. This ends every process and job, and Python's variables are lost.")
	if allowApply {
		addTool(s, server, s.apply, changes, "apply",
			"Write the changes in the copies of the host's directories to the host itself. It cannot be undone, and it ends every process and job. "+
				"Nothing is written if the host has changed one of the same files.")
	}
}

// addTool adds a tool whose handler fills in a reply. The handler's error is for the model to read, and is no error of the protocol.
func addTool[Args any](s *session, server *mcp.Server, handle func(context.Context, *reply, Args) error, hints *mcp.ToolAnnotations, name, description string) {
	tool := &mcp.Tool{Name: name, Description: description, Annotations: hints}
	mcp.AddTool(server, tool, func(ctx context.Context, _ *mcp.CallToolRequest, args Args) (*mcp.CallToolResult, any, error) {
		policy, state, err := s.prepare(ctx)
		if errors.Is(err, lockrun.ErrNoSuchBox) {
			err = errors.New("lockrun: the sandbox has expired or has been removed; ask the user to restart this server")
		} else if state == "paused" { // lockrun itself would still apply, or roll back
			err = errors.New("lockrun: the operator has paused the sandbox, and no tool works until it is resumed")
		}
		if err != nil {
			return nil, nil, err
		}
		r := &reply{policy: policy}
		if state == "stopped" {
			r.note("the sandbox had stopped and was started again, with its files but without its processes")
		}
		if err := handle(ctx, r, args); err != nil {
			r.failed = true
			r.note("%s", strings.TrimPrefix(err.Error(), "lockrun: "))
		}
		return r.result(), nil, nil
	})
}
