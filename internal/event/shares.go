package event

import "fmt"

// ShareReplaced is a shared path that the host replaced or removed, while the sandbox keeps the old inode.
type ShareReplaced struct {
	Path  string
	InBox bool
}

func (e ShareReplaced) Message() string {
	if e.InBox {
		return e.Path + " was replaced or removed on the host, and the box still has the old one; box stop and box start share it afresh"
	}
	return e.Path + " was replaced or removed on the host during the run, and the command still had the old one"
}

// OverlaysNotRefreshed is a box whose overlays could not drop their cached names.
type OverlaysNotRefreshed struct{ Err error }

func (e OverlaysNotRefreshed) Message() string {
	return "the box may show files that the host has since replaced: refresh its overlays: " + e.Err.Error()
}

// BoxCopiesCow is a box with namespaces whose directory cannot hold an overlay's upper layer.
type BoxCopiesCow struct{ Dir string }

func (e BoxCopiesCow) Message() string {
	return "the filesystem of " + e.Dir + " cannot hold an overlay's files, so --cow works on a copy, which the host's later edits do not reach"
}

// ShareLinkReplaced is a command under --isolation landlock that changed the link to a share, and not the share.
type ShareLinkReplaced struct{ Share string }

func (e ShareLinkReplaced) Message() string {
	return e.Share + " is unchanged, because the command removed or replaced only a link to it: " + withoutNamespaces +
		"shares are linked into the private HOME and TMPDIR; share the directory that holds it"
}

// MovedAside is a file of a box that stood where the link to a share belongs.
type MovedAside struct{ NewPath string }

func (e MovedAside) Message() string {
	return "what the box had in a shared path's place is now " + e.NewPath
}

// ResolverFileShadowed is a share that hides a file through which the gate resolves names.
type ResolverFileShadowed struct{ Share, File string }

func (e ResolverFileShadowed) Message() string {
	return "allowed names may not resolve: " + e.Share + " covers the " + e.File + " that --allow-host needs"
}

// PortPublished names the host's port that the kernel picked for --publish.
type PortPublished struct {
	Port    int
	Address string
}

func (e PortPublished) Message() string {
	return fmt.Sprintf("port %d is published at %s", e.Port, e.Address)
}
