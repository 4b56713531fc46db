package cli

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
		{"--cgroup-manager cgroupfs|systemd", "who makes cgroups (default cgroupfs); for systemd, cgroupsPath is slice:prefix:name"},
		{"--systemd-cgroup", "the same as --cgroup-manager systemd"},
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
