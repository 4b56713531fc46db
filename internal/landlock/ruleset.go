package landlock

import (
	"encoding/binary"
	"strconv"
	"unsafe"

	ll "github.com/landlock-lsm/go-landlock/landlock/syscall"
	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/nsexec"
)

// The network rights.
const (
	BindTCP    = ll.AccessNetBindTCP
	ConnectTCP = ll.AccessNetConnectTCP
)

// PlainDevices are the devices that every program expects. They give access to no data.
var PlainDevices = []string{"/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty"}

const ruleNetPort = 2

// Ruleset denies what it handles, except where a rule allows it. It is enforced whole or not at all,
// so it must handle only what the kernel's ABI has.
type Ruleset struct {
	HandledFS  Access     `json:"handledFS,omitempty"`
	HandledNet uint64     `json:"handledNet,omitempty"`
	Scopes     uint64     `json:"scopes,omitempty"`
	Paths      []PathRule `json:"paths,omitempty"`
	Ports      []PortRule `json:"ports,omitempty"`
	// Pin makes Enforce record which file each path leads to. When the ruleset is enforced for a later process,
	// a rule applies only to that same file, because the first process may have put a link in its place.
	Pin bool `json:"pin,omitempty"`
}

// PathRule allows access beneath a path, as the confined process sees it.
type PathRule struct {
	Path   string `json:"path"`
	Access Access `json:"access"`
	// Optional lets the path be missing.
	Optional bool `json:"optional,omitempty"`
	// NoLinks refuses a symbolic link in the path. It is for a path that had none when it was chosen.
	NoLinks bool `json:"-"`
	// File is the file that [Ruleset.Pin] found at Path. It is all zeros if the path was missing.
	File *FileID `json:"file,omitempty"`
}

// FileID is a file's inode and device numbers.
type FileID [4]int32

// PortRule allows access to a TCP port.
type PortRule struct {
	Port   uint16 `json:"port"`
	Access uint64 `json:"access"`
}

// Enforce adds the steps that restrict the executor. The executor must have no_new_privs or CAP_SYS_ADMIN,
// and its final stdio. Paths are resolved inside root.
func (r *Ruleset) Enforce(p *nsexec.Plan, root nsexec.Slot) {
	p.Doing("create the Landlock ruleset")
	attr := ll.RulesetAttr{HandledAccessFS: uint64(r.HandledFS), HandledAccessNet: r.HandledNet, Scoped: r.Scopes}
	ruleset := p.Call(unix.SYS_LANDLOCK_CREATE_RULESET, nsexec.Value(p, attr), unsafe.Sizeof(attr), 0).Result()

	for i := range r.Paths {
		r.addPathRule(p, ruleset, root, &r.Paths[i])
	}
	r.allowReopeningStdio(p, ruleset)
	for _, rule := range r.Ports {
		p.Doing("add the Landlock rule for port", strconv.Itoa(int(rule.Port)))
		attr := ll.NetPortAttr{AllowedAccess: rule.Access, Port: uint64(rule.Port)}
		p.Call(unix.SYS_LANDLOCK_ADD_RULE, ruleset, ruleNetPort, nsexec.Value(p, attr), 0)
	}
	p.Doing("enforce the Landlock ruleset")
	p.Call(unix.SYS_LANDLOCK_RESTRICT_SELF, ruleset, 0)
	p.Close(ruleset)
}

func (r *Ruleset) addPathRule(p *nsexec.Plan, ruleset, root nsexec.Slot, rule *PathRule) {
	p.Doing("add the Landlock rule for", rule.Path)
	var missing []unix.Errno
	if rule.Optional || rule.File != nil {
		missing = []unix.Errno{unix.ENOENT, unix.ENOTDIR, unix.ELOOP, unix.EACCES}
	}
	var found FileID
	identity := nsexec.Value(p, found)
	var open nsexec.Step
	if rule.NoLinks {
		open = p.OpenWithoutLinks(rule.Path)
	} else {
		open = p.OpenIn(root, rule.Path, nsexec.CreateNothing, 0)
	}
	open.Branch(func() {
		fd := open.Result()
		stat := p.Stat(fd)
		add := func() {
			p.If(stat.Mode, unix.S_IFMT, unix.S_IFDIR,
				func() { r.allow(p, ruleset, fd, rule.Access) },
				func() { r.allow(p, ruleset, fd, rule.Access&fileAccess) })
		}
		for i, slot := range stat.Identity {
			if then := add; rule.File != nil {
				add = func() { p.If(slot, -1, int(rule.File[i]), then, nil) }
			} else if r.Pin {
				p.Copy(slot, identity.At(uintptr(4*i)))
			}
		}
		add()
		p.Close(fd)
	}, nil, missing...)
	if r.Pin && rule.File == nil {
		p.Fetch(identity, int(unsafe.Sizeof(found)), func(data []byte) {
			_, _ = binary.Decode(data, binary.NativeEndian, &found) // the size is the one asked for
			rule.File = &found
		})
	}
}

// allowReopeningStdio lets the process open /dev/stdin, /dev/stdout and /dev/stderr, each with the access that it already has.
func (r *Ruleset) allowReopeningStdio(p *nsexec.Plan, ruleset nsexec.Slot) {
	p.Doing("add the Landlock rules for stdio")
	for fd := range 3 {
		mode := p.Call(unix.SYS_FCNTL, fd, unix.F_GETFL).Result()
		allow := func(access Access) func() {
			return func() { r.allow(p, ruleset, fd, access, unix.EBADFD, unix.EBADF) } // pipes and sockets need no rule
		}
		p.If(p.Stat(fd).Mode, unix.S_IFMT, unix.S_IFDIR, nil, func() {
			p.If(mode, unix.O_ACCMODE, unix.O_RDONLY, nil, allow(WriteExisting))
			p.If(mode, unix.O_ACCMODE, unix.O_WRONLY, nil, allow(ll.AccessFSReadFile))
		})
	}
}

func (r *Ruleset) allow(p *nsexec.Plan, ruleset nsexec.Slot, fd any, access Access, tolerated ...unix.Errno) {
	if access &= r.HandledFS; access == 0 {
		return
	}
	attr := unix.LandlockPathBeneathAttr{Allowed_access: uint64(access)}
	address := nsexec.Value(p, attr)
	p.Copy(fd, address.At(unsafe.Offsetof(attr.Parent_fd)))
	p.Call(unix.SYS_LANDLOCK_ADD_RULE, ruleset, unix.LANDLOCK_RULE_PATH_BENEATH, address, 0).Tolerate(tolerated...)
}
