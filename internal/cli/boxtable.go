package cli

// Options that several of a box's verbs have.
var (
	boxJSON     = Option{"--json", "print the report, or the failure, as JSON"}
	user        = Option{"-u, --user USER[:GROUP]", "act as that user"}
	timeout     = Option{"-t, --timeout TIME", "give up after that long, with status 124; 0 is no limit, whatever the box's own"}
	cpuTime     = Option{"--cpu-time TIME", "kill it after that much time on all processors together"}
	maxOutput   = Option{"--max-output SIZE", "keep that much of each stream, or of a job's log"}
	result      = Option{"--result FILE", "write the result there as JSON"}
	why         = Option{"--why", "name each access that the sandbox refuses it, with the option that would allow it"}
	idleTimeout = Option{"--idle-timeout TIME", "stop the box once nothing has used it for that long"}
	onIdle      = Option{"--on-idle stop|remove", "what --idle-timeout does; remove also deletes the files"}
)

// Box is `lockrun box`.
var Box = Command{
	Name: "box", Operands: "VERB", Summary: "manage sandboxes that persist between commands",
	intro: `Sandboxes that persist between commands: lockrun box VERB NAME ...
  lockrun box create dev --image python:3.12-slim -m 512M --idle-timeout 1h
  lockrun box write dev main.py < main.py
  lockrun box exec dev -t 300 -- python main.py
  lockrun box diff dev; lockrun box rollback dev`,
	notes: `Start a job with exec --detach.
A verb's options: lockrun box VERB --help. Each takes --json.
LOCKRUN_HOME moves the boxes, and LOCKRUN_MAX_BOXES limits their number.`,
	Verbs: []Command{
		{topic: "Life", Name: "box create", Operands: "NEW-NAME", Summary: "make a box and start it",
			Shared: sandboxOptions, likeDocker: true, hint: "lockrun box exec runs commands in a box",
			Options: []Option{
				idleTimeout, onIdle,
				{"--ttl TIME", "remove the box that long after it was made"},
				{"--label KEY[=VALUE]", "label the box, for lockrun box ls --label"},
				boxJSON,
				// These are parsed only so that the error can say that they are for a single run.
				{"--apply WHEN", ""}, {"--entrypoint PROG", ""},
			},
			notes: `--timeout, --cpu-time and --max-output apply to each command in the box.
A box starts in a private /workspace, and sees only the paths that you share.`},
		{Name: "box update", Operands: "NAME", Summary: "change limits, lifetimes and labels at once, and shares from the next start",
			hint: "a box's other options are fixed when it is made, and lockrun box allow changes its hosts",
			Options: []Option{
				{"-m, --memory SIZE", "limit the memory of all processes together"},
				{"--pids N", "limit the processes and threads"},
				{"--cpus N", "limit the share of processor time"},
				{"--disk SIZE", "limit the private space"},
				{"-t, --timeout TIME", "limit the wall time of each later command"},
				{"--cpu-time TIME", "limit the processor time of each later command"},
				{"--max-output SIZE", "limit what is kept of each later command's output"},
				idleTimeout, onIdle,
				{"--ttl TIME", "remove the box that long from now"},
				{"--label KEY[=VALUE]", "add or replace a label"},
				{"--unlabel KEY", "remove a label"},
				{"-r, --read PATH[:DEST]", "share read-only"},
				{"-w, --write PATH[:DEST]", "share read-write"},
				{"--cow DIR[:DEST]", "share copy-on-write"},
				{"--read-try PATH[:DEST]", "share read-only, if it exists"},
				{"--write-try PATH[:DEST]", "share read-write, if it exists"},
				{"--hide PATTERN", "make unreadable"},
				{"--protect PATTERN", "keep what matches read-only"},
				{"--expose PATTERN", "make an exception to --hide and --protect"},
				{"--tmpfs DIR", "put an empty private directory there"},
				{"--unshare PATH", "remove the share, --hide, --protect, --expose or --tmpfs that has this path or pattern"},
				boxJSON,
			},
			notes: "A value of 0 lifts a limit or a lifetime. For --pids and --disk it restores the default."},
		{Name: "box start", Operands: "NAME", Summary: "start a stopped box", Options: []Option{boxJSON}},
		{Name: "box stop", Operands: "NAME", Summary: "end a box's processes, and keep its files", Options: []Option{boxJSON}},
		{Name: "box pause", Operands: "NAME", Summary: "freeze a box's processes and deadlines", Options: []Option{boxJSON}},
		{Name: "box resume", Operands: "NAME", Summary: "continue a paused box", Options: []Option{boxJSON}},
		{Name: "box rm", Operands: "NAME...", Summary: "remove boxes and their files",
			Options: []Option{{"-f, --force", "end running commands, and ignore a missing box"}, boxJSON}},
		{Name: "box gc", Summary: "remove expired boxes, and what crashes left behind", Options: []Option{boxJSON}},

		{topic: "State", Name: "box ls", Summary: "list the boxes", Options: []Option{
			{"--label KEY[=VALUE]", "list only the boxes that have this label"},
			{"-q, --quiet", "print only names"},
			boxJSON,
		}},
		{Name: "box inspect", Operands: "NAME", Summary: "describe a box, as JSON", Options: []Option{boxJSON}},
		{Name: "box stats", Operands: "[NAME...]", Summary: "print the memory, CPU, processes and disk that boxes use", Options: []Option{boxJSON}},

		{topic: "Commands", Name: "box exec", Operands: "NAME -- CMD [ARG...]", Summary: "run a command in a box",
			optionsEnd: atSecondOperand, likeDocker: true,
			Options: []Option{
				{"-e, --env NAME[=VALUE]", "set a variable; without a value, pass the caller's on"},
				{"-C, --workdir DIR", "start there"},
				{"-i, --interactive", "pass stdin on"},
				{"--tty", "give it a terminal"},
				{"-d, --detach", "run it as a job, and print the job's id"},
				user, timeout, cpuTime, maxOutput, why, result, boxJSON,
			}},
		{Name: "box sh", Operands: "NAME [SCRIPT]", Summary: "run a script, by default stdin, in the box's persistent shell",
			likeDocker: true, Options: []Option{timeout, cpuTime, maxOutput, why, result, boxJSON}},
		{Name: "box code", Operands: "NAME [SOURCE]", Summary: "run Python, by default from stdin, in the box's lasting interpreter",
			Options: []Option{
				{"--restart", "start a new interpreter first, without the old one's variables"},
				{"-t, --timeout TIME", "interrupt the code after that long, with status 124, and keep the variables"},
				maxOutput, result, boxJSON,
			}},
		{Name: "box shell", Operands: "NAME", Summary: "start an interactive shell on a terminal: bash if the box has it, or else sh",
			likeDocker: true, Options: []Option{
				{"-e, --env NAME[=VALUE]", "set a variable; without a value, pass the caller's on"},
				{"-C, --workdir DIR", "start there"},
				user, timeout, why, result, boxJSON,
			}},

		{topic: "Jobs", Name: "box jobs", Operands: "NAME", Summary: "list the background commands", Options: []Option{boxJSON}},
		{Name: "box logs", Operands: "NAME JOB", Summary: "print a job's output", Options: []Option{
			{"-f, --follow", "go on until the job ends"},
			{"--since OFFSET", "leave out that many bytes; --json gives the next_offset to go on from"},
			{"--raw", "print the exact bytes as they come, even with --json"},
			boxJSON,
		}},
		{Name: "box send", Operands: "NAME JOB [TEXT]", Summary: "write a line, or else stdin, to a job's input",
			Options: []Option{{"--eof", "then end the input"}, boxJSON}},
		{Name: "box resize", Operands: "NAME JOB COLSxROWS", Summary: "set the size of a job's terminal", Options: []Option{boxJSON}},
		{Name: "box wait", Operands: "NAME JOB", Summary: "wait for a job, and exit with its status", Options: []Option{timeout, result, boxJSON}},
		{Name: "box kill", Operands: "NAME JOB [SIGNAL]", Summary: "end a job and all that it started, or send it a signal",
			Options: []Option{{"-s, --signal SIGNAL", "send that to its process group (default KILL)"}, boxJSON}},

		{topic: "Files", Name: "box read", Operands: "NAME PATH", Summary: "copy a file to stdout", Options: []Option{user, boxJSON}},
		{Name: "box write", Operands: "NAME PATH", Summary: "replace a file with stdin, and make its parent directories", Options: []Option{user, boxJSON}},
		{Name: "box files", Operands: "NAME [PATH]", Summary: "list the working directory, or PATH", Options: []Option{user, boxJSON}},
		{Name: "box stat", Operands: "NAME PATH", Summary: "describe a file",
			Options: []Option{{"-L, --dereference", "describe what a symbolic link leads to"}, user, boxJSON}},
		{Name: "box mkdir", Operands: "NAME PATH", Summary: "make a directory and its parents, unless they exist",
			Options: []Option{{"-p, --parents", "has no effect; accepted because mkdir has it"}, user, boxJSON}},
		{Name: "box remove", Operands: "NAME PATH", Summary: "remove a file or an empty directory", Options: []Option{
			{"-r, --recursive", "remove a directory with all that is in it"},
			{"-f, --force", "ignore a missing path"},
			user, boxJSON,
		}},
		{Name: "box move", Operands: "NAME SRC DST", Summary: "rename a file or tree, or move it into a directory, as mv does", Options: []Option{user, boxJSON}},
		{Name: "box cp", Operands: "SRC DST", Summary: "copy a file or tree, as docker cp does; one side is NAME:PATH", Options: []Option{user, boxJSON}},
		{Name: "box export", Operands: "NAME [PATH]", Summary: "write the working directory, or PATH, to stdout as a tar", Options: []Option{
			{"--exclude PATTERN", "leave out what matches; a pattern without a slash matches a name at any depth"},
			{"--keep-owners", "read the files of all the box's users, for import --keep-owners"},
			user, boxJSON,
		}},
		{Name: "box import", Operands: "NAME [PATH]", Summary: "unpack a tar from stdin in the working directory, or PATH",
			Options: []Option{{"--keep-owners", "give each file the user and group ids that the tar records"}, user, boxJSON}},

		{topic: "Network", Name: "box port", Operands: "NAME [[ADDRESS:]HOSTPORT:]PORT", Summary: "print a host address that reaches a port",
			Options: []Option{{"--close", "stop publishing the port instead, and end its connections"}, boxJSON}},
		{Name: "box allow", Operands: "NAME [HOST...]", Summary: "replace the --allow-host list; with no host, cut off the network", Options: []Option{boxJSON}},

		{topic: "Changes", Name: "box diff", Operands: "NAME [DIR]", Summary: "list the files that changed", Options: []Option{patch, unfolded, boxJSON}},
		{Name: "box snapshot", Operands: "NAME [TAG]", Summary: "save the files, or with no tag list the snapshots",
			Options: []Option{{"--delete", "remove the snapshot instead"}, boxJSON}},
		{Name: "box rollback", Operands: "NAME [TAG]", Summary: "return the files to a snapshot, or to how they began", Options: []Option{boxJSON}},
		{Name: "box fork", Operands: "NAME NEW-NAME...", Summary: "make boxes with the same policy and the same files", Options: []Option{
			{"--from TAG", "start from that snapshot, not from the files as they are"},
			{"--ttl TIME", "remove the forks that long after they were made"},
			boxJSON,
		}},
		{Name: "box apply", Operands: "NAME", Summary: "write the --cow changes to the host", Options: []Option{only, except, overwrite, unfolded, boxJSON}},
		{Name: "box commit", Operands: "NAME REF", Summary: "store the root filesystem as an image", Options: []Option{boxJSON}},
	},
}
