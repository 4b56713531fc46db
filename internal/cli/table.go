package cli

// Run is the single run: one command in a fresh sandbox.
var Run = Command{
	Operands: "-- CMD [ARG...]", Summary: "run one command in a fresh sandbox",
	Shared: sandboxOptions, optionsEnd: atDashes, likeDocker: true,
	Options: []Option{
		{"--apply never|success|always|ask|keep", "when to write the --cow changes to the host; keep stores them for lockrun changes"},
		{"--entrypoint PROG", "for --image; it replaces the image's entrypoint"},
		// These are parsed only so that the error can say that they are for boxes.
		{"--idle-timeout TIME", ""}, {"--on-idle ACTION", ""}, {"--ttl TIME", ""}, {"--label KEY[=VALUE]", ""},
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
	{"--device PATH[:DEST]", "give the command a device, those in a directory, or one that a CDI spec names"},
	{"--gpu all|N[,N]", "give the command those GPUs and their driver"},
	{"--home project|DIR", "keep HOME between runs, one for each project or in DIR"},
	{"--pull missing|never|always", "when to fetch --image from its registry (default missing)"},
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
	{"--strict", "refuse to run rather than enforce a protection by a weaker method"},
	{"--result FILE", "write the result there as JSON when the command ends"},
}

// commonOptions is how many of sandboxOptions the one-screen help describes.
const commonOptions = 16

// Options that several commands have.
var (
	asJSON    = Option{"--json", "print JSON"}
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
var Serve = Command{
	Name: "serve", Summary: "answer a client library's calls on stdin and stdout, until stdin ends",
	Options: []Option{{"--commands", "print every command and its options as JSON instead"}},
}

// Options is `lockrun options`.
var Options = Command{Name: "options", Summary: "describe every option of a sandbox"}
