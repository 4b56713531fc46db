package policy

import (
	"slices"
	"strconv"
	"time"

	"github.com/lockrun/lockrun/internal/sys/bytesize"
)

// option is one flag, and the key of the same name in a policy file.
type option struct {
	name, short string
	kind        optionKind
	set         func(p *Policy, text string) error
	// get returns the values that set would take to give the policy's, none if it is unset.
	get func(p *Policy) []string
}

type optionKind int

const (
	textKind optionKind = iota
	numberKind
	switchKind
	listKind
)

func single[T comparable](name, short string, kind optionKind, field func(*Policy) *T,
	parse func(string) (T, error), format func(T) string,
) option {
	return option{name, short, kind,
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

func text(name, short string, field func(*Policy) *string, parse func(string) (string, error)) option {
	return single(name, short, textKind, field, parse, func(value string) string { return value })
}

func size(name, short string, field func(*Policy) *int64) option {
	return single(name, short, textKind, field, ParseSize, bytesize.Format)
}

func duration(name, short string, field func(*Policy) *time.Duration) option {
	return single(name, short, textKind, field, ParseDuration, time.Duration.String)
}

func toggle(name string, field func(*Policy) *bool) option {
	return single(name, "", switchKind, field, parseBool, strconv.FormatBool)
}

func list(name, short string, field func(*Policy) *[]string, parse func(string) (string, error)) option {
	return option{name, short, listKind,
		func(p *Policy, text string) error {
			value, err := parse(text)
			*field(p) = append(*field(p), value)
			return err
		},
		func(p *Policy) []string { return *field(p) },
	}
}

func shares(name, short string, field func(*Policy) *[]Share) option {
	return option{name, short, listKind,
		func(p *Policy, text string) error {
			share, err := parseShare(text)
			*field(p) = append(*field(p), share)
			return err
		},
		func(p *Policy) (values []string) {
			for _, share := range *field(p) {
				values = append(values, share.String())
			}
			return values
		},
	}
}

func options() []option {
	return []option{
		shares("read", "r", func(p *Policy) *[]Share { return &p.Read }),
		shares("write", "w", func(p *Policy) *[]Share { return &p.Write }),
		shares("cow", "", func(p *Policy) *[]Share { return &p.Cow }),
		text("apply", "", func(p *Policy) *string { return &p.Apply }, oneOf(ApplyNever, ApplySuccess, ApplyAlways)),
		text("image", "", func(p *Policy) *string { return &p.Image }, parseText),
		text("entrypoint", "", func(p *Policy) *string { return &p.Entrypoint }, parseText),
		list("hide", "", func(p *Policy) *[]string { return &p.Hide }, parsePath),
		text("rootfs", "", func(p *Policy) *string { return &p.Rootfs }, parsePath),
		text("workdir", "C", func(p *Policy) *string { return &p.Workdir }, expandHome),
		text("user", "u", func(p *Policy) *string { return &p.User }, parseText),
		list("env", "e", func(p *Policy) *[]string { return &p.Env }, parseVariable),
		size("memory", "m", func(p *Policy) *int64 { return &p.Memory }),
		single("pids", "", numberKind, func(p *Policy) *int64 { return &p.Pids }, parsePids,
			func(count int64) string { return strconv.FormatInt(count, 10) }),
		single("cpus", "", numberKind, func(p *Policy) *float64 { return &p.CPUs }, parseCPUs,
			func(cpus float64) string { return strconv.FormatFloat(cpus, 'f', -1, 64) }),
		size("disk", "", func(p *Policy) *int64 { return &p.Disk }),
		duration("timeout", "t", func(p *Policy) *time.Duration { return &p.Timeout }),
		duration("cpu-time", "", func(p *Policy) *time.Duration { return &p.CPUTime }),
		size("max-output", "", func(p *Policy) *int64 { return &p.MaxOutput }),
		text("net", "", func(p *Policy) *string { return &p.Net }, oneOf(NetNone, NetHost)),
		list("allow-host", "", func(p *Policy) *[]string { return &p.AllowHosts }, parseAllowedHost),
		list("publish", "p", func(p *Policy) *[]string { return &p.Publish }, parsePublished),
		duration("idle-timeout", "", func(p *Policy) *time.Duration { return &p.IdleTimeout }),
		text("on-idle", "", func(p *Policy) *string { return &p.OnIdle }, oneOf(IdleStop, IdleRemove)),
		duration("ttl", "", func(p *Policy) *time.Duration { return &p.TTL }),
		text("seccomp", "", func(p *Policy) *string { return &p.Seccomp }, parsePath),
		text("isolation", "", func(p *Policy) *string { return &p.Isolation }, oneOf(IsolationAuto, IsolationNamespaces, IsolationLandlock)),
		toggle("strict", func(p *Policy) *bool { return &p.Strict }),
		text("result", "", func(p *Policy) *string { return &p.Result }, parsePath),
		toggle("explain", func(p *Policy) *bool { return &p.Explain }),
	}
}

// overrideShares puts the flags' shares after the file's, less those of the file at the same places.
func (p *Policy) overrideShares(file Policy) {
	flagged := slices.Concat(p.Read, p.Write, p.Cow)
	kept := func(shares []Share) []Share {
		return slices.DeleteFunc(shares, func(share Share) bool {
			return slices.ContainsFunc(flagged, func(other Share) bool { return other.place() == share.place() })
		})
	}
	p.Read, p.Write = append(kept(file.Read), p.Read...), append(kept(file.Write), p.Write...)
	p.Cow = append(kept(file.Cow), p.Cow...)
}

// Set gives the option with this long name a value, as its flag would.
func (p *Policy) Set(name, value string) error {
	known := options()
	return known[slices.IndexFunc(known, func(o option) bool { return o.name == name })].set(p, value)
}
