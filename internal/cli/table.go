package cli

// Run is the single run: one command in a fresh sandbox.
var Run = Command{
	Operands: "-- CMD [ARG...]", Summary: "run one command in a fresh sandbox",
	Shared: sandboxOptions, optionsEnd: atDashes, likeDocker: true,
	Options: []Option{
		{"--apply never|success|always|ask|keep", "when to write the --cow changes to the host; keep stores them for lockrun changes"},
		{"--entrypoint PROG", "for --image; it replaces the image's entrypoint"},
		// These are parsed only so that the error can say that they are for boxes.
		{"--idle-timeout TIME", ""}, {"--on-idle ACTION", ""}, {"--ttl TIME", ""},
	},
	intro: `Run untrusted code in a sandbox: lockrun [OPTIONS] -- CMD [ARG...]
  lockrun -- python3 script.py
  lockrun --preset project -m 2G -t 10m -- npm test
By default CMD can read the system, your toolchains and the working directory,
and has a private HOME and /tmp, an almost empty environment and no network.`,
	notes: `Status: CMD's; 128+signal; 124 time; 125 lockrun; 126 cannot run; 127 not found
More: lockrun options|box|image|changes|preset|home|check. OCI: lockrun help`,
}

// sandboxOptions are those of both a single run and a box. Package policy binds them to its fields.
var sandboxOptions = []Option{
	{"--preset NAME", "such as project; a named policy file, which lockrun preset ls lists"},
	{"-r, --read PATH[:DEST]", "share read-only; inside a --write path, it protects that part"},
	{"-w, --write PATH[:DEST]", "share read-write"},
	{"--cow DIR[:DEST]", "copy-on-write; the command's changes do not reach the host unless they are applied"},
	{"--hide PATTERN", "make unreadable; a path in a share, or a glob such as '**/.env'"},
	{"--image REF", "OCI image as /"},
	{"-e, --env NAME[=VALUE]", "set a variable; without a value, pass the caller's on"},
	{"--allow-host HOST[:PORT]", "allow TCP; the command can connect to that destination, and '*' is every public host"},
	{"-p, --publish [HOSTPORT:]PORT", "make a port reachable from the host's loopback"},
	{"-m, --memory SIZE", "such as 512M; limits all processes together"},
	{"--pids N", "process limit; threads count too"},
	{"-t, --timeout TIME", "wall time; the run ends with status 124 after that long"},
	{"-C, --workdir DIR", "start there"},
	{"--policy FILE", "TOML options; flags override the files, and a later file an earlier one"},
	{"--why", "name refusals; each access that the sandbox refused, with the option that would allow it"},
	{"--explain", "print policy; nothing is run"},

	// The one-screen help only names those from here on.
	{"--read-try PATH[:DEST]", "share read-only, if it exists"},
	{"--write-try PATH[:DEST]", "share read-write, if it exists"},
	{"--repo DIR", "share the git repository around DIR read-write, except for what the host's git would run"},
	{"--protect PATTERN", "keep what matches read-only, and report any new match"},
	{"--expose PATTERN", "make an exception to --hide and --protect"},
	{"--tmpfs DIR", "put an empty private directory there"},
	{"--home project|DIR", "keep HOME between runs, one for each project or in DIR"},
	{"--rootfs DIR", "use a directory as /"},
	{"-u, --user USER[:GROUP]", "run as that user"},
	{"--env-file FILE", "set the variables in a file of NAME=VALUE lines"},
	{"--net none|host", "the network; none has a private loopback"},
	{"--deny-host HOST[:PORT]", "refuse that destination, whatever else allows it"},
	{"--allow-http RULE", "allow only such requests to a host; RULE is 'METHOD[,METHOD] HOST[:PORT]/PATH'"},
	{"--secret NAME@HOST[:PORT]", "give the command a placeholder for $NAME, and put the value in its requests to HOST"},
	{"--net-log FILE", "write a line of JSON there for each connection and request"},
	{"--cpus N", "limit the share of processor time, such as to 0.5"},
	{"--disk SIZE", "limit the private space, which is what is written outside the shared paths"},
	{"--cpu-time TIME", "limit the time on all processors together"},
	{"--max-output SIZE", "keep only the head and the tail of each stream"},
	{"--isolation auto|namespaces|landlock", "how to confine the command; landlock needs no namespaces"},
	{"--seccomp FILE", "use this seccomp profile, in Docker's format"},
	{"--result FILE", "write the result there as JSON when the command ends"},
	{"--strict", "refuse to run rather than enforce a protection by a weaker method"},
}

// commonOptions is how many of sandboxOptions the one-screen help describes.
const commonOptions = 16

// Options that several commands have.
var (
	asJSON    = Option{"--json", "print JSON"}
	boxJSON   = Option{"--json", "print the report, or the failure, as JSON"}
	user      = Option{"-u, --user USER[:GROUP]", "act as that user"}
	timeout   = Option{"-t, --timeout TIME", "give up after that long, with status 124"}
	cpuTime   = Option{"--cpu-time TIME", "kill it after that much time on all processors together"}
	maxOutput = Option{"--max-output SIZE", "keep that much of each stream, or of a job's log"}
	result    = Option{"--result FILE", "write the result there as JSON"}
	why       = Option{"--why", "name each access that the sandbox refuses it, with the option that would allow it"}
	patch     = Option{"--patch", "print a unified diff"}
	overwrite = Option{"-f, --force", "overwrite what has changed on the host"}
	only      = Option{"--only PATH", "write only the changes at or beneath PATH, and keep the rest"}
	except    = Option{"--except PATH", "keep the changes at or beneath PATH, and write the rest"}
	unfolded  = Option{"-a, --all", "list every path, and fold no directory such as node_modules into one line"}
	platform  = Option{"--platform linux/ARCH", "take the image for that platform, not for this host's"}
	onlyIDs   = Option{"-q, --quiet", "print only IDs"}
)

// Check is `lockrun check`.
var Check = Command{
	Name: "check", Summary: "try each protection, and print what this host can enforce and how to fix the rest",
	Options: []Option{asJSON},
}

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
				{"--idle-timeout TIME", "stop the box once nothing has used it for that long"},
				{"--on-idle stop|remove", "what --idle-timeout does; remove also deletes the files"},
				{"--ttl TIME", "remove the box that long after it was made"},
				boxJSON,
				// These are parsed only so that the error can say that they are for a single run.
				{"--apply WHEN", ""}, {"--entrypoint PROG", ""},
			},
			notes: `--timeout, --cpu-time and --max-output apply to each command in the box.
A box starts in a private /workspace, and sees only the paths that you share.`},
		{Name: "box start", Operands: "NAME", Summary: "start a stopped box", Options: []Option{boxJSON}},
		{Name: "box stop", Operands: "NAME", Summary: "end a box's processes, and keep its files", Options: []Option{boxJSON}},
		{Name: "box pause", Operands: "NAME", Summary: "freeze a box's processes and deadlines", Options: []Option{boxJSON}},
		{Name: "box resume", Operands: "NAME", Summary: "continue a paused box", Options: []Option{boxJSON}},
		{Name: "box rm", Operands: "NAME...", Summary: "remove boxes and their files",
			Options: []Option{{"-f, --force", "end running commands, and ignore a missing box"}, boxJSON}},
		{Name: "box ls", Summary: "list the boxes", Options: []Option{{"-q, --quiet", "print only names"}, boxJSON}},
		{Name: "box inspect", Operands: "NAME", Summary: "describe a box, as JSON", Options: []Option{boxJSON}},
		{Name: "box gc", Summary: "remove expired boxes, and what crashes left behind", Options: []Option{boxJSON}},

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
			{"--raw", "print the exact bytes as they come, even with --json"},
			boxJSON,
		}},
		{Name: "box send", Operands: "NAME JOB [TEXT]", Summary: "write a line, or else stdin, to a job's input",
			Options: []Option{{"--eof", "then end the input"}, boxJSON}},
		{Name: "box wait", Operands: "NAME JOB", Summary: "wait for a job, and exit with its status", Options: []Option{timeout, result, boxJSON}},
		{Name: "box kill", Operands: "NAME JOB [SIGNAL]", Summary: "end a job and all that it started, or send it a signal",
			Options: []Option{{"-s, --signal SIGNAL", "send that to its process group (default KILL)"}, boxJSON}},

		{topic: "Files", Name: "box read", Operands: "NAME PATH", Summary: "copy a file to stdout", Options: []Option{user, boxJSON}},
		{Name: "box write", Operands: "NAME PATH", Summary: "replace a file with stdin, and make its parent directories", Options: []Option{user, boxJSON}},
		{Name: "box cp", Operands: "SRC DST", Summary: "copy a file or tree, as docker cp does; one side is NAME:PATH", Options: []Option{user, boxJSON}},
		{Name: "box export", Operands: "NAME [PATH]", Summary: "write the working directory, or PATH, to stdout as a tar", Options: []Option{user, boxJSON}},
		{Name: "box import", Operands: "NAME [PATH]", Summary: "unpack a tar from stdin in the working directory, or PATH", Options: []Option{user, boxJSON}},

		{topic: "Network", Name: "box port", Operands: "NAME [[ADDRESS:]HOSTPORT:]PORT", Summary: "print a host address that reaches a port", Options: []Option{boxJSON}},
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

// Image is `lockrun image`.
var Image = Command{
	Name: "image", Operands: "VERB", Summary: "manage the store of OCI images",
	intro: "Manage the images for --image: lockrun image VERB [OPTIONS]",
	notes: "A verb's options: lockrun image VERB --help. LOCKRUN_HOME moves the store.",
	Verbs: []Command{
		{Name: "image pull", Operands: "REF", Summary: "fetch an image from its registry, or update it", Options: []Option{platform, onlyIDs, asJSON}},
		{Name: "image import", Operands: "FILE REF", Summary: "store an OCI layout, a docker save archive or a rootfs tar; - is stdin",
			Options: []Option{{"--ref TAG", "if FILE has several images, take the one with this name or tag"}, platform, onlyIDs, asJSON}},
		{Name: "image export", Operands: "REF [FILE]", Summary: "write a tar for docker load, skopeo or umoci, by default to stdout",
			Options: []Option{{"-o, --output FILE", "write it there"}}},
		{Name: "image ls", Alias: "list", Summary: "list the stored images", Options: []Option{onlyIDs, asJSON}},
		{Name: "image rm", Alias: "remove", Operands: "REF...", Summary: "remove names, and each image that loses its last one",
			Options: []Option{{"-f, --force", "ignore a missing image"}, asJSON}},
		{Name: "image prune", Summary: "remove the images without a name, and what no image needs", Options: []Option{
			{"-a, --all", "also remove named images that nothing uses"},
			{"-f, --force", "has no effect; accepted because docker image prune has it"},
			asJSON,
		}},
	},
}

// Changes is `lockrun changes`.
var Changes = Command{
	Name: "changes", Operands: "VERB", Summary: "manage the --cow changes that were kept",
	intro: `Changes to a --cow directory are kept by --apply keep or ask, or if a conflict,
an error or a kill stops an apply. Manage them: lockrun changes VERB [OPTIONS]`,
	notes: `SET is an id from ls, and can be left out when there is only one.
A verb's options: lockrun changes VERB --help.`,
	Verbs: []Command{
		{Name: "changes ls", Summary: "list the sets of changes", Options: []Option{asJSON}},
		{Name: "changes show", Operands: "[SET]", Summary: "list a set's changes and conflicts",
			Options: []Option{{"--patch", "print a unified diff from the host's files as they are now"}, unfolded, asJSON}},
		{Name: "changes apply", Operands: "[SET]", Summary: "write what is left of a set to the host", Options: []Option{only, except, overwrite, unfolded, asJSON}},
		{Name: "changes discard", Operands: "[SET]", Summary: "forget a set", Options: []Option{asJSON}},
	},
}

// Preset is `lockrun preset`.
var Preset = Command{
	Name: "preset", Operands: "VERB", Summary: "print the policy files that --preset can name",
	intro: "Print the policy files that --preset can name: lockrun preset VERB [OPTIONS]",
	notes: "Your own go in ~/.config/lockrun/presets/NAME.toml, or under XDG_CONFIG_HOME.",
	Verbs: []Command{
		{Name: "preset ls", Alias: "list", Summary: "list your presets and the built-in ones", Options: []Option{asJSON}},
		{Name: "preset show", Operands: "PRESET", Summary: "print a preset's file", Options: []Option{asJSON}},
	},
}

// Home is `lockrun home`.
var Home = Command{
	Name: "home", Operands: "VERB", Summary: "manage the homes that --home project keeps",
	intro: "Manage the homes that --home project keeps: lockrun home VERB [OPTIONS]",
	notes: "PROJECT is a project's directory, or an id from ls.",
	Verbs: []Command{
		{Name: "home ls", Alias: "list", Summary: "list the homes and their sizes", Options: []Option{asJSON}},
		{Name: "home rm", Alias: "remove", Operands: "[PROJECT...]", Summary: "remove homes, by default this project's", Options: []Option{asJSON}},
		{Name: "home prune", Summary: "remove the homes of projects that are gone",
			Options: []Option{{"-a, --all", "remove every home that is not in use"}, asJSON}},
	},
}

// Serve is `lockrun serve`.
var Serve = Command{Name: "serve", Summary: "answer a client library's calls on stdin and stdout, until stdin ends"}

// Options is `lockrun options`.
var Options = Command{Name: "options", Summary: "describe every option of a sandbox"}

// Options that several of the OCI runtime's commands have.
var (
	consoleSocket = Option{"--console-socket PATH", "send the pty's master to this Unix socket"}
	pidfdSocket   = Option{"--pidfd-socket PATH", "send the process's pidfd to this Unix socket"}
	pidFile       = Option{"--pid-file FILE", "write the process's id there"}
	preserveFDs   = Option{"--preserve-fds N", "pass that many more descriptors, after stdio and $LISTEN_FDS"}
	format        = Option{"-f, --format table|json", "the output's format (default table)"}

	createOptions = []Option{
		{"-b, --bundle DIR", "the directory with config.json (default .)"},
		{"--no-pivot", "do without pivot_root, which fails on an initramfs"},
		{"--no-new-keyring", "keep the caller's session keyring"},
		consoleSocket, pidfdSocket, pidFile, preserveFDs,
	}
)

// Runtime is the OCI runtime, with runc's commands and options. Its own options come before the verb.
var Runtime = Command{
	Operands: "COMMAND...", Summary: "act as an OCI runtime", optionsEnd: atFirstOperand,
	intro: `lockrun as an OCI runtime: lockrun [GLOBAL OPTIONS] COMMAND [OPTIONS] ...
To run one command in a sandbox, see lockrun --help.`,
	Options: []Option{
		{"--root DIR", "keep containers' state there (default /run/lockrun, or $XDG_RUNTIME_DIR/lockrun)"},
		{"--log FILE", "write errors and warnings there"},
		{"--log-format text|json", "the log's format (default text)"},
		{"--debug", "log more"},
		{"--systemd-cgroup", "make cgroups through systemd; cgroupsPath is then slice:prefix:name"},
		{"--rootless true|false|auto", "run without a cgroup if none can be made (default auto)"},
		{"--profile PROFILE", "restrict every container by that Landlock profile"},
		{"-v, --version", "print the version"},
		{"--criu PATH", ""}, // Engines may pass it with any verb.
	},
	Verbs: []Command{
		{Name: "create", Operands: "NEW-ID", Summary: "create a container, ready to start", Shared: createOptions, likeDocker: true},
		{Name: "start", Operands: "ID", Summary: "run the program of a created container"},
		{Name: "run", Operands: "NEW-ID", Summary: "create and start a container", Shared: createOptions, likeDocker: true,
			hint:  "lockrun run starts an OCI bundle; lockrun -- CMD runs a command, and lockrun --image IMAGE -- CMD runs an image",
			notes: "This starts an OCI bundle. To run a command in a sandbox, use lockrun -- CMD (see lockrun --help).",
			Options: []Option{
				{"-d, --detach", "return once the container has started"},
				{"--keep", "do not delete the container when it ends"},
				{"--no-subreaper", "do not adopt orphaned processes"},
			}},
		{Name: "exec", Operands: "ID [CMD] [ARG...]", Summary: "run another process in a container", optionsEnd: atFirstOperand, likeDocker: true,
			Options: []Option{
				{"-p, --process FILE", "read the whole process from a JSON file, instead of CMD and its options"},
				{"--cwd DIR", "the working directory"},
				{"-u, --user UID[:GID]", "run as that user"},
				{"-g, --additional-gids GID", "add a supplementary group"},
				{"-e, --env NAME=VALUE", "set a variable"},
				{"-c, --cap CAPABILITY", "add a capability"},
				{"--apparmor PROFILE", "the AppArmor profile"},
				{"--process-label LABEL", "the SELinux label"},
				{"-t, --tty", "give it a terminal"},
				{"--no-new-privs", "set no_new_privs"},
				{"-d, --detach", "return once the process has started"},
				{"--ignore-paused", "wait for a paused container instead of failing"},
				{"--cgroup [CONTROLLER:]CGROUP", "run in an existing child cgroup"},
				consoleSocket, pidfdSocket, pidFile, preserveFDs,
			}},
		{Name: "state", Operands: "ID", Summary: "print a container's state"},
		{Name: "kill", Operands: "ID [SIGNAL]", Summary: "send a container a signal, by default SIGTERM",
			Options: []Option{{"-a, --all", "signal every process of the container"}}},
		{Name: "delete", Operands: "ID", Summary: "remove a container",
			Options: []Option{{"-f, --force", "kill it first if it is running; succeed if it does not exist"}}},
		{Name: "list", Summary: "list the containers", Options: []Option{format, onlyIDs}},
		{Name: "ps", Operands: "ID [PS-OPTION...]", Summary: "list a container's processes", optionsEnd: atFirstOperand, Options: []Option{format}},
		{Name: "pause", Operands: "ID", Summary: "freeze a container's processes"},
		{Name: "resume", Operands: "ID", Summary: "continue a paused container"},
		{Name: "update", Operands: "ID", Summary: "change a container's limits", Options: []Option{
			{"-r, --resources FILE", "read the limits from a JSON file, or with - from stdin"},
			{"--memory SIZE", "the memory limit, such as 512M; -1 for none"},
			{"--memory-swap SIZE", "the limit on memory and swap together; -1 for none"},
			{"--memory-reservation SIZE", "the soft memory limit"},
			{"--cpu-quota N", "microseconds of processor time in each period"},
			{"--cpu-period N", "the period, in microseconds"},
			{"--cpu-burst N", "microseconds of unused quota to carry over"},
			{"--cpu-share N", "the weight against other containers"},
			{"--cpu-idle 0|1", "with 1, run only when nothing else does"},
			{"--cpu-rt-runtime N", "microseconds of real-time scheduling in each period"},
			{"--cpu-rt-period N", "the real-time period, in microseconds"},
			{"--cpuset-cpus LIST", "the processors to use"},
			{"--cpuset-mems LIST", "the memory nodes to use"},
			{"--pids-limit N", "the most processes; -1 for no limit"},
			{"--blkio-weight N", "the I/O weight, from 10 to 1000"},
			{"--kernel-memory SIZE", "ignored, with a warning"},
			{"--kernel-memory-tcp SIZE", "ignored, with a warning"},
			{"--l3-cache-schema SCHEMA", "not supported"},
			{"--mem-bw-schema SCHEMA", "not supported"},
		}},
		{Name: "events", Operands: "ID", Summary: "print a container's statistics and out-of-memory events", Options: []Option{
			{"--interval DURATION", "the time between statistics (default 5s)"},
			{"--stats", "print the statistics once"},
		}},
		{Name: "spec", Summary: "write a config.json to start from", Options: []Option{
			{"-b, --bundle DIR", "the directory to write it in (default .)"},
			{"--rootless", "for a container that an ordinary user runs"},
		}},
		{Name: "features", Summary: "print what the OCI runtime supports"},
		{Name: "help", Operands: "[COMMAND]", Summary: "describe the OCI runtime, or one of its commands"},
		{Name: "checkpoint", Summary: "not supported", Unsupported: true},
		{Name: "restore", Summary: "not supported", Unsupported: true},
	},
}
