package engine

import (
	"fmt"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/nsexec"
)

var rlimitResources = map[string]int{
	"RLIMIT_AS": unix.RLIMIT_AS, "RLIMIT_CORE": unix.RLIMIT_CORE, "RLIMIT_CPU": unix.RLIMIT_CPU,
	"RLIMIT_DATA": unix.RLIMIT_DATA, "RLIMIT_FSIZE": unix.RLIMIT_FSIZE, "RLIMIT_LOCKS": unix.RLIMIT_LOCKS,
	"RLIMIT_MEMLOCK": unix.RLIMIT_MEMLOCK, "RLIMIT_MSGQUEUE": unix.RLIMIT_MSGQUEUE, "RLIMIT_NICE": unix.RLIMIT_NICE,
	"RLIMIT_NOFILE": unix.RLIMIT_NOFILE, "RLIMIT_NPROC": unix.RLIMIT_NPROC, "RLIMIT_RSS": unix.RLIMIT_RSS,
	"RLIMIT_RTPRIO": unix.RLIMIT_RTPRIO, "RLIMIT_RTTIME": unix.RLIMIT_RTTIME,
	"RLIMIT_SIGPENDING": unix.RLIMIT_SIGPENDING, "RLIMIT_STACK": unix.RLIMIT_STACK,
}

type rlimit struct {
	name     string
	resource int
	unix.Rlimit
}

func parseRlimits(limits []specs.POSIXRlimit) ([]rlimit, error) {
	var parsed []rlimit
	for _, limit := range limits {
		resource, known := rlimitResources[limit.Type]
		if !known {
			return nil, fmt.Errorf("wrong rlimit value: %s", limit.Type)
		}
		if limit.Soft > limit.Hard {
			return nil, fmt.Errorf("%s: the soft limit is above the hard limit", limit.Type)
		}
		parsed = append(parsed, rlimit{limit.Type, resource, unix.Rlimit{Cur: limit.Soft, Max: limit.Hard}})
	}
	return parsed, nil
}

func (r rlimit) set(p *nsexec.Plan) {
	p.Doing("set", r.name)
	p.Call(unix.SYS_PRLIMIT64, 0, r.resource, nsexec.Value(p, r.Rlimit), 0)
}

// raiseHardLimits does the part of setting limits that needs the host's privileges. The limits
// themselves are set just before execve, so that a low one cannot break the set-up.
func raiseHardLimits(p *nsexec.Plan, limits []specs.POSIXRlimit) error {
	parsed, err := parseRlimits(limits)
	for _, limit := range parsed {
		var current unix.Rlimit
		if unix.Getrlimit(limit.resource, &current) == nil && limit.Max > current.Max {
			limit.Cur = current.Cur
			limit.set(p)
		}
	}
	return err
}
