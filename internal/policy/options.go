package policy

import (
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/lockrun/lockrun/internal/sys/bytesize"
)

// option binds a flag of package cli's table, and the key of the same name in a policy file, to a field of [Policy].
type option struct {
	name string
	kind optionKind
	set  func(p *Policy, text string) error
	// get returns the field as the texts that set would accept, or nil if the field is unset.
	get func(p *Policy) []string
}

type optionKind int

const (
	textKind optionKind = iota
	numberKind
	switchKind
	listKind
)

func single[T comparable](name string, kind optionKind, field func(*Policy) *T,
	parse func(string) (T, error), format func(T) string,
) option {
	return option{name, kind,
		func(p *Policy, text string) (err error) {
			*field(p), err = parse(text)
			return err
		},
		func(p *Policy) []string {
			var unset T
			if *field(p) == unset {
				return nil
			}
			return []string{format(*field(p))}
		},
	}
}

func text(name string, field func(*Policy) *string, parse func(string) (string, error)) option {
	return single(name, textKind, field, parse, func(value string) string { return value })
}

func size(name string, field func(*Policy) *int64) option {
	return single(name, textKind, field, ParseSize, bytesize.Format)
}

func duration(name string, field func(*Policy) *time.Duration) option {
	return single(name, textKind, field, ParseDuration, time.Duration.String)
}

func toggle(name string, field func(*Policy) *bool) option {
	return single(name, switchKind, field, parseBool, strconv.FormatBool)
}

func list(name string, field func(*Policy) *[]string, parse func(string) (string, error)) option {
	return option{name, listKind,
		func(p *Policy, text string) error {
			value, err := parse(text)
			*field(p) = append(*field(p), value)
			return err
		},
		func(p *Policy) []string { return *field(p) },
	}
}

func parsedList[T fmt.Stringer](name string, field func(*Policy) *[]T, parse func(string) (T, error)) option {
	return option{name, listKind,
		func(p *Policy, text string) error {
			value, err := parse(text)
			*field(p) = append(*field(p), value)
			return err
		},
		func(p *Policy) (values []string) {
			for _, value := range *field(p) {
				values = append(values, value.String())
			}
			return values
		},
	}
}

func shares(name string, field func(*Policy) *[]Share) option {
	return parsedList(name, field, parseShare)
}

// options returns the bindings, in the order in which [Policy.TOML] writes them.
func options() []option {
	return []option{
		shares("read", func(p *Policy) *[]Share { return &p.Read }),
		shares("write", func(p *Policy) *[]Share { return &p.Write }),
		shares("read-try", func(p *Policy) *[]Share { return &p.ReadTry }),
		shares("write-try", func(p *Policy) *[]Share { return &p.WriteTry }),
		text("repo", func(p *Policy) *string { return &p.Repo }, parsePath),
		shares("cow", func(p *Policy) *[]Share { return &p.Cow }),
		text("apply", func(p *Policy) *string { return &p.Apply }, oneOf(ApplyNever, ApplySuccess, ApplyAlways, ApplyAsk, ApplyKeep)),
		text("image", func(p *Policy) *string { return &p.Image }, parseText),
		text("pull", func(p *Policy) *string { return &p.Pull }, oneOf(PullMissing, PullNever, PullAlways)),
		text("entrypoint", func(p *Policy) *string { return &p.Entrypoint }, parseText),
		list("hide", func(p *Policy) *[]string { return &p.Hide }, parseHidden),
		list("protect", func(p *Policy) *[]string { return &p.Protect }, parseRule),
		list("expose", func(p *Policy) *[]string { return &p.exposed }, parsePattern),
		parsedList("tmpfs", func(p *Policy) *[]Tmpfs { return &p.Tmpfs }, parseTmpfs),
		parsedList("device", func(p *Policy) *[]Device { return &p.Devices }, parseDevice),
		text("gpu", func(p *Policy) *string { return &p.GPU }, parseGPUs),
		text("home", func(p *Policy) *string { return &p.Home }, parseHome),
		text("rootfs", func(p *Policy) *string { return &p.Rootfs }, parsePath),
		text("workdir", func(p *Policy) *string { return &p.Workdir }, expandBase),
		text("user", func(p *Policy) *string { return &p.User }, parseText),
		list("env", func(p *Policy) *[]string { return &p.Env }, parseVariable),
		list("env-file", func(p *Policy) *[]string { return &p.EnvFiles }, parsePath),
		size("memory", func(p *Policy) *int64 { return &p.Memory }),
		single("pids", numberKind, func(p *Policy) *int64 { return &p.Pids }, parsePids,
			func(count int64) string { return strconv.FormatInt(count, 10) }),
		single("cpus", numberKind, func(p *Policy) *float64 { return &p.CPUs }, parseCPUs,
			func(cpus float64) string { return strconv.FormatFloat(cpus, 'f', -1, 64) }),
		size("disk", func(p *Policy) *int64 { return &p.Disk }),
		duration("timeout", func(p *Policy) *time.Duration { return &p.Timeout }),
		duration("cpu-time", func(p *Policy) *time.Duration { return &p.CPUTime }),
		size("max-output", func(p *Policy) *int64 { return &p.MaxOutput }),
		text("net", func(p *Policy) *string { return &p.Net }, oneOf(NetNone, NetHost)),
		list("allow-host", func(p *Policy) *[]string { return &p.AllowHosts }, parseHostRule),
		list("deny-host", func(p *Policy) *[]string { return &p.DenyHosts }, parseHostRule),
		list("allow-http", func(p *Policy) *[]string { return &p.AllowHTTP }, parseHTTPRule),
		list("secret", func(p *Policy) *[]string { return &p.Secrets }, parseSecret),
		text("net-log", func(p *Policy) *string { return &p.NetLog }, parsePath),
		list("publish", func(p *Policy) *[]string { return &p.Publish }, parsePublished),
		duration("idle-timeout", func(p *Policy) *time.Duration { return &p.IdleTimeout }),
		text("on-idle", func(p *Policy) *string { return &p.OnIdle }, oneOf(IdleStop, IdleRemove)),
		duration("ttl", func(p *Policy) *time.Duration { return &p.TTL }),
		{"label", listKind, (*Policy).setLabel, (*Policy).labelTexts},
		text("seccomp", func(p *Policy) *string { return &p.Seccomp }, parsePath),
		text("isolation", func(p *Policy) *string { return &p.Isolation }, oneOf(IsolationAuto, IsolationNamespaces, IsolationLandlock)),
		toggle("strict", func(p *Policy) *bool { return &p.Strict }),
		toggle("why", func(p *Policy) *bool { return &p.Why }),
		text("result", func(p *Policy) *string { return &p.Result }, parsePath),
		toggle("explain", func(p *Policy) *bool { return &p.Explain }),
	}
}

// Set gives the option with this long name a value, as its flag would.
func (p *Policy) Set(name, value string) error {
	return find(options(), name).set(p, value)
}

func find(known []option, name string) *option {
	if i := slices.IndexFunc(known, func(o option) bool { return o.name == name }); i >= 0 {
		return &known[i]
	}
	return nil
}
