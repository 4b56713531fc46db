package policy

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/lockrun/lockrun/internal/cli"
)

// Updated returns a box's policy with the flags of `lockrun box update` applied: first those that remove something, and then the rest.
func (p Policy) Updated(flags []cli.Flag) (Policy, error) {
	for _, list := range p.shareLists() {
		*list = slices.Clone(*list)
	}
	p.Hide, p.Protect, p.Tmpfs, p.Labels = slices.Clone(p.Hide), slices.Clone(p.Protect), slices.Clone(p.Tmpfs), maps.Clone(p.Labels)
	var failure error
	apply := func(change func(cli.Flag) error) {
		for _, flag := range flags {
			if err := change(flag); err != nil && failure == nil {
				failure = fmt.Errorf("--%s %q: %w", flag.Name, flag.Value, err)
			}
		}
	}
	apply(p.remove)
	earlierCow := slices.Clone(p.Cow)
	p.addLayer(func() { apply(p.change) })
	// A --cow share is stored by its index, so one that is given again keeps its place.
	slices.SortStableFunc(p.Cow, func(a, b Share) int {
		return cmp.Compare(uint(slices.Index(earlierCow, a)), uint(slices.Index(earlierCow, b)))
	})
	return p, cmp.Or(failure, p.check())
}

func (p *Policy) shareLists() []*[]Share {
	return []*[]Share{&p.Read, &p.Write, &p.ReadTry, &p.WriteTry, &p.Cow}
}

func (p *Policy) remove(flag cli.Flag) error {
	switch flag.Name {
	case "unlabel":
		if _, found := p.Labels[flag.Value]; !found {
			return errors.New("the box has no label with this key")
		}
		delete(p.Labels, flag.Value)
	case "unshare":
		return p.unshare(flag.Value)
	}
	return nil
}

// unshare removes whatever has a path, on the host or inside, or a pattern.
func (p *Policy) unshare(text string) error {
	named, err := parseShare(text)
	if err != nil {
		return err
	}
	path, before := named.String(), len(p.HostPaths())+len(p.Tmpfs)
	pattern, _ := parsePattern(text)
	for _, list := range p.shareLists() {
		*list = slices.DeleteFunc(*list, func(share Share) bool { return share == named || share.Source == path || share.Dest == path })
	}
	for _, list := range []*[]string{&p.Hide, &p.Protect} {
		*list = slices.DeleteFunc(*list, func(rule string) bool {
			rule = strings.TrimPrefix(rule, ExceptionMark)
			return rule == pattern || filepath.Clean(rule) == path
		})
	}
	p.Tmpfs = slices.DeleteFunc(p.Tmpfs, func(tmpfs Tmpfs) bool { return tmpfs.Dir == path })
	if len(p.HostPaths())+len(p.Tmpfs) == before {
		return fmt.Errorf("nothing shares, hides or protects %s; lockrun box inspect shows the policy", path)
	}
	return nil
}

// change is the flag's usual effect, except that 0 lifts a limit or a lifetime.
func (p *Policy) change(flag cli.Flag) error {
	lift := map[string]func(){
		"memory": func() { p.Memory = 0 }, "cpus": func() { p.CPUs = 0 },
		"pids": func() { p.Pids = DefaultPids() }, "disk": func() { p.Disk = DefaultBoxDisk },
		"timeout": func() { p.Timeout = 0 }, "cpu-time": func() { p.CPUTime = 0 }, "max-output": func() { p.MaxOutput = 0 },
		"ttl": func() { p.TTL = 0 }, "idle-timeout": func() { p.IdleTimeout, p.OnIdle = 0, "" },
	}[flag.Name]
	if lift != nil && isZero(flag.Value) {
		lift()
	} else if option := find(options(), flag.Name); option != nil {
		return option.set(p, flag.Value)
	}
	return nil
}

// HostPaths lists the host's paths and the patterns that are shared, hidden or protected.
func (p Policy) HostPaths() []string {
	paths := slices.Concat(p.Hide, p.Protect)
	for _, list := range p.shareLists() {
		for _, share := range *list {
			paths = append(paths, share.Source)
		}
	}
	return paths
}

// HasSharesOf reports whether two policies share, hide and protect the same.
func (p Policy) HasSharesOf(other Policy) bool {
	sameList := func(a, b *[]Share) bool { return slices.Equal(*a, *b) }
	return slices.EqualFunc(p.shareLists(), other.shareLists(), sameList) &&
		slices.Equal(p.Hide, other.Hide) && slices.Equal(p.Protect, other.Protect) && slices.Equal(p.Tmpfs, other.Tmpfs)
}

// HasLimitsOf reports whether two policies have the same limits on memory, processes, CPU and disk.
func (p Policy) HasLimitsOf(other Policy) bool {
	return p.Memory == other.Memory && p.Pids == other.Pids && p.CPUs == other.CPUs && p.Disk == other.Disk && p.CPUTime == other.CPUTime
}
