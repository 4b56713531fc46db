package main

import (
	"errors"
	"fmt"
	"os"

	"github.com/lockrun/lockrun/internal/event"
	"github.com/lockrun/lockrun/internal/policy"
	"github.com/lockrun/lockrun/internal/sandbox"
	"github.com/lockrun/lockrun/internal/sandbox/result"
)

const directHelp = `Run untrusted code in a sandbox: lockrun [OPTIONS] -- CMD [ARG...]
  lockrun -- python3 script.py
  lockrun -w . -m 512M --pids 64 -t 30 -- make test
  lockrun --image python:3.12-slim --cow . --allow-host example.org -- ./fix.sh

By default CMD can read the system, your toolchains and the working directory,
and has a private HOME and /tmp, an almost empty environment and no network.

  -r, --read PATH[:DEST]   share read-only   -m, --memory SIZE    such as 512M
  -w, --write PATH[:DEST]  share read-write      --pids N         process cap
      --cow DIR[:DEST]     copy-on-write         --cpus N         such as 0.5
      --apply never|success|always               --disk SIZE      private space
      --hide PATH          make unreadable   -t, --timeout TIME   30, 5m, ...
      --image REF, --rootfs DIR   use as /       --cpu-time TIME  of all CPUs
      --entrypoint PROG    replace the image's   --max-output SIZE  per stream
  -C, --workdir DIR        start there           --seccomp FILE   Docker format
  -u, --user USER[:GROUP]  run as that user      --policy FILE    TOML options
  -e, --env NAME[=VALUE]   set, or pass on       --result FILE    write JSON
      --allow-host HOST[:PORT]  may be reached   --explain        print policy
  -p, --publish [HOSTPORT:]PORT                  --strict         never degrade
      --net none|host      --isolation auto|namespaces|landlock

Status: CMD's; 128+signal; 124 time; 125 lockrun; 126 cannot run; 127 not found
More: lockrun box|image|changes|check --help. As an OCI runtime: lockrun help
`

// directMain is `lockrun [OPTIONS] -- CMD`.
func directMain(args []string) int {
	if len(args) == 0 {
		fmt.Fprint(os.Stderr, directHelp)
		return result.ExitSetup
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
	var resultFile *result.File
	if p.Result != "" {
		var openErr error
		if resultFile, openErr = result.OpenFile(p.Result); err == nil {
			err = openErr
		}
	}

	var outcome result.Result
	if err != nil {
		say.Emit(event.Failure{Err: err})
		outcome = result.Failure(err)
	} else {
		outcome = sandbox.Run(p, command, say)
	}
	if resultFile != nil {
		if err := resultFile.Write(outcome); err != nil {
			say.Emit(event.Failure{Err: err})
			return result.ExitSetup
		}
	}
	outcome.PassOnInterrupt()
	return outcome.ExitCode
}
