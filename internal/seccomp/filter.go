// Package seccomp turns an OCI seccomp profile into a BPF program, caches it, and plans its loading.
package seccomp

import (
	"errors"
	"fmt"
	"slices"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/nsexec"
)

var flagBits = map[specs.LinuxSeccompFlag]int{
	"SECCOMP_FILTER_FLAG_TSYNC":            0, // the process has one thread when the filter is loaded
	specs.LinuxSeccompFlagLog:              unix.SECCOMP_FILTER_FLAG_LOG,
	specs.LinuxSeccompFlagSpecAllow:        unix.SECCOMP_FILTER_FLAG_SPEC_ALLOW,
	specs.LinuxSeccompFlagWaitKillableRecv: unix.SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV,
}

// Filter is a compiled profile.
type Filter struct {
	program []byte
	flags   int
	// optional skips the filter if it cannot get a listener.
	optional bool
	// next is loaded after this one.
	next *Filter
}

// Options are the inputs, besides the profile, that shape a filter.
type Options struct {
	// Guard puts the sandbox's own rules, which no profile can override, in front of the profile's.
	Guard bool
	// AllowSetID makes the guard allow setuid files, for a sandbox that cannot write to the host's files.
	AllowSetID bool
	// CacheDir keeps compiled programs. With "", or a directory that cannot be written, each call compiles.
	CacheDir string
}

// Load returns the filter for a profile, from the cache if it is there.
func Load(profile *specs.LinuxSeccomp, options Options) (*Filter, error) {
	flags, err := loadFlags(profile)
	if err != nil {
		return nil, fmt.Errorf("seccomp: %w", err)
	}
	entry := newCacheEntry(profile, options)
	program := entry.read()
	if program == nil {
		if program, err = compile(profile, options); err != nil {
			return nil, fmt.Errorf("seccomp: %w", err)
		}
		entry.write(program)
		trimHeap()
	}
	return &Filter{program: program, flags: flags}, nil
}

func loadFlags(profile *specs.LinuxSeccomp) (int, error) {
	flags := 0
	if profile.Flags == nil {
		flags = unix.SECCOMP_FILTER_FLAG_SPEC_ALLOW // as runc and crun do
	}
	for _, name := range profile.Flags {
		bit, known := flagBits[name]
		if !known {
			return 0, fmt.Errorf("unknown flag %q", name)
		}
		flags |= bit
	}
	if profile.DefaultAction == specs.ActNotify {
		return 0, errors.New("SCMP_ACT_NOTIFY cannot be used as default action")
	}
	for _, rule := range profile.Syscalls {
		if rule.Action != specs.ActNotify {
			continue
		}
		// The listener leaves the process through these, before anyone can answer a notification.
		for _, name := range []string{"write", "sendmsg"} {
			if slices.Contains(rule.Names, name) {
				return 0, fmt.Errorf("SCMP_ACT_NOTIFY cannot be used for the %s syscall", name)
			}
		}
		if profile.ListenerPath == "" {
			return 0, errors.New("SCMP_ACT_NOTIFY needs a listenerPath")
		}
		flags |= unix.SECCOMP_FILTER_FLAG_NEW_LISTENER
	}
	if flags&unix.SECCOMP_FILTER_FLAG_NEW_LISTENER == 0 {
		flags &^= unix.SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV // the kernel takes it only with a listener
	}
	if flags&unix.SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV != 0 && !kernelSupports(unix.SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV) {
		return 0, fmt.Errorf("the flag %s needs Linux 5.19", specs.LinuxSeccompFlagWaitKillableRecv)
	}
	return flags, nil
}

// Program returns the instructions of the filter that is loaded first, as the kernel takes them.
func (f *Filter) Program() []byte { return f.program }

// Install adds the step that loads the filter. If the profile notifies, listen gets the listener.
func (f *Filter) Install(p *nsexec.Plan, listen func(fd int) error) {
	type sockFprog struct{ length, program uint64 }
	p.Doing("load the seccomp filter")
	header := nsexec.Value(p, sockFprog{uint64(len(f.program) / unix.SizeofSockFilter), p.Pointer(p.Bytes(f.program))})
	step := p.Call(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, f.flags, header)
	listener := step.Result()
	if f.optional {
		step.Tolerate(unix.EBUSY, unix.EINVAL)
		p.FetchFileIfAny(listener, listen)
	} else if f.flags&unix.SECCOMP_FILTER_FLAG_NEW_LISTENER != 0 {
		p.Doing("hand over the seccomp listener")
		p.FetchFile(listener, listen)
	}
	if f.next != nil {
		f.next.Install(p, listen)
	}
}
