// Package acl handles POSIX access control lists, as the kernel keeps them in extended attributes.
//
// The group bits of a file with an ACL are its mask, not its group's rights, and an entry can deny
// a user what others have. So a copy with the same mode and no ACL can be open to more users than the original.
package acl

import (
	"cmp"
	"encoding/binary"
	"math"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// The attributes of a file's own ACL, and of the one that a directory gives to its new entries.
const (
	Access  = "system.posix_acl_access"
	Default = "system.posix_acl_default"
)

// The tags of entries, in the order in which the kernel wants them.
const (
	owner uint16 = 1 << iota
	namedUser
	group
	namedGroup
	mask
	other
)

const (
	version = 2
	// noID is in the entries that name nobody, and in those whose id the reader's user namespace lacks.
	noID = math.MaxUint32
)

// List is the value of an ACL's attribute. A nil one is no ACL.
type List []byte

type entry struct {
	Tag, Rights uint16
	ID          uint32
}

func (e entry) isNamed() bool { return e.Tag == namedUser || e.Tag == namedGroup }

func (l List) entries() []entry {
	entries := make([]entry, max(len(l)-4, 0)/8)
	_, _ = binary.Decode(l[min(len(l), 4):], binary.LittleEndian, entries) // they were sized to fit
	return entries
}

func encode(entries []entry) List {
	list, _ := binary.Append(binary.LittleEndian.AppendUint32(nil, version), binary.LittleEndian, entries) // their size is fixed
	return list
}

// Narrow returns the mode for a file that cannot have this access ACL. It gives nobody more than the ACL did.
func (l List) Narrow(mode uint32) uint32 {
	if l == nil {
		return mode
	}
	plain := l.Plain().entries()
	return mode & (^uint32(0o77) | uint32(plain[1].Rights<<3|plain[2].Rights))
}

// Plain returns an ACL that names nobody, and gives nobody more than this one.
func (l List) Plain() List {
	rights := map[uint16]uint16{namedUser: 7, namedGroup: 7, mask: 7}
	entries := l.entries()
	for _, e := range entries {
		if !e.isNamed() {
			rights[e.Tag] = e.Rights & 7
		}
	}
	for _, e := range entries {
		if e.isNamed() {
			rights[e.Tag] &= e.Rights & rights[mask]
		}
	}
	// A named user now counts as one of the group or as an other, and a named group's member as an other.
	return encode([]entry{
		{owner, rights[owner], noID},
		{group, rights[group] & rights[mask] & rights[namedUser], noID},
		{other, rights[other] & rights[namedUser] & rights[namedGroup], noID},
	})
}

// HasAllIDs reports whether each user and group in the ACL is known. The kernel sets no other.
func (l List) HasAllIDs() bool {
	return !slices.ContainsFunc(l.entries(), func(e entry) bool { return e.isNamed() && e.ID == noID })
}

// WithoutIDs returns the ACL as a user namespace would show it that has none of its ids.
func (l List) WithoutIDs() List {
	if l == nil {
		return nil
	}
	entries := l.entries()
	for i := range entries {
		entries[i].ID = noID
	}
	return encode(entries)
}

// Shape returns what stays the same in an ACL through a chmod, and in any user namespace.
func (l List) Shape() string {
	return string(encode(slices.DeleteFunc(l.WithoutIDs().entries(), func(e entry) bool { return e.Tag != group && !e.isNamed() })))
}

// WithIDsOf returns the ACL with the users and groups of another, if that has its shape.
func (l List) WithIDsOf(source List) List {
	entries, from := l.entries(), source.entries()
	if l == nil || len(entries) != len(from) || l.Shape() != source.Shape() {
		return l
	}
	for i := range entries {
		entries[i].ID = from[i].ID
	}
	return encode(entries)
}

// HasSameIDs reports whether two ACLs of one shape have the same users and groups.
func (l List) HasSameIDs(as List) bool { return slices.Equal(l, l.WithIDsOf(as)) }

// InTar returns the ACL that a tar entry's PAX records have for an attribute: as that attribute, or as
// the text that tar --acls writes. A user or group that the text gives by name alone gets no id.
func InTar(records map[string]string, attribute string) List {
	if value := records["SCHILY.xattr."+attribute]; value != "" {
		return List(value)
	}
	var entries []entry
	text := records["SCHILY.acl."+strings.TrimPrefix(attribute, "system.posix_acl_")]
	for line := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == ',' || r == '\n' }) {
		// The fields are the tag, the name, the rights and, from bsdtar, the id.
		fields := append(strings.Split(line, ":"), "", "", "")
		e := entry{Tag: map[string]uint16{"user": owner, "group": group, "mask": mask, "other": other}[fields[0]], ID: noID}
		for bit, letter := range "xwr" {
			if strings.ContainsRune(fields[2], letter) {
				e.Rights |= 1 << bit
			}
		}
		if fields[1] != "" {
			e.Tag <<= 1
			if id, err := strconv.ParseUint(cmp.Or(fields[3], fields[1]), 10, 32); err == nil {
				e.ID = uint32(id)
			}
		}
		entries = append(entries, e)
	}
	if len(entries) == 0 {
		return nil
	}
	slices.SortStableFunc(entries, func(a, b entry) int { return cmp.Or(cmp.Compare(a.Tag, b.Tag), cmp.Compare(a.ID, b.ID)) })
	return encode(entries)
}

// Give sets a path's mode and ACLs, or as much of them as widens nobody's access. It follows links.
// whole is false if the filesystem lacks ACLs, or the caller lacks an id in one.
func Give(path string, mode uint32, access, defaults List) (whole bool, err error) {
	if err := unix.Chmod(path, access.Narrow(mode)); err != nil {
		return false, err
	}
	whole = access == nil || unix.Setxattr(path, Access, access, 0) == nil
	if defaults != nil && unix.Setxattr(path, Default, defaults, 0) != nil {
		_ = unix.Setxattr(path, Default, defaults.Plain(), 0) // the filesystem may have no ACLs
		whole = false
	}
	return whole, nil
}
