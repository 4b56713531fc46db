package main

import (
	"errors"
	"fmt"
	"os"

	"github.com/lockrun/lockrun/internal/policy"
	"github.com/lockrun/lockrun/internal/sandbox"
)

const directHelp = `Run untrusted code in a sandbox: lockrun [OPTIONS] -- CMD [ARG...]
  lockrun -- python3 script.py
  lockrun -w . -m 512M --pids 64 -t 30 -- make test
  lockrun -w . --hide .env --net host -- npm install

By default CMD can read the system, your toolchains and the working directory,
and has a private HOME and /tmp, an almost empty environment and no network.

  -r, --read PATH[:DEST]   share read-only   -m, --memory SIZE    such as 512M
  -w, --write PATH[:DEST]  share read-write      --pids N         process cap
      --hide PATH          make unreadable       --cpus N         such as 0.5
      --rootfs DIR         use as /              --disk SIZE      private space
  -C, --workdir DIR        start there       -t, --timeout TIME   30, 5m, ...
  -u, --user USER[:GROUP]  run as that user      --cpu-time TIME  of all CPUs
  -e, --env NAME[=VALUE]   set, or pass on       --max-output SIZE  per stream
      --net none|host      network               --seccomp FILE   Docker format
      --policy FILE        options from TOML     --result FILE    write JSON
      --explain            print the policy      --strict         never degrade
      --isolation auto|namespaces|landlock   landlock needs no namespaces

Exit status: CMD's own; 128+N signal N; 124 time limit; 125 lockrun failed;
126 not executable; 127 not found.
What this host can enforce: lockrun check. As an OCI runtime: lockrun help
`

// directMain is `lockrun [OPTIONS] -- CMD`.
func directMain(args []string) int {
	if len(args) == 0 {
		fmt.Fprint(os.Stderr, directHelp)
		return sandbox.ExitSetup
	}
	p, command, err := policy.Parse(args)
	if errors.Is(err, policy.ErrHelp) {
		fmt.Print(directHelp)
		return 0
	}
	if err == nil && p.Explain {
		var text string
		if text, err = sandbox.Explain(p, command); err == nil {
			fmt.Print(text)
			return 0
		}
	}
	var resultFile *sandbox.ResultFile
	if p.Result != "" {
		var openErr error
		if resultFile, openErr = sandbox.OpenResultFile(p.Result); err == nil {
			err = openErr
		}
	}

	var result sandbox.Result
	if err != nil {
		say(err.Error())
		result = sandbox.Failure(err)
	} else {
		result = sandbox.Run(p, command, say)
	}
	if resultFile != nil {
		if err := resultFile.Write(result); err != nil {
			say(err.Error())
			return sandbox.ExitSetup
		}
	}
	result.PassOnInterrupt()
	return result.ExitCode
}
