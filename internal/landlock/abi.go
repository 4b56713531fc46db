// Package landlock describes Landlock rulesets and plans their enforcement.
package landlock

import (
	"sync"

	ll "github.com/landlock-lsm/go-landlock/landlock/syscall"
)

// Access is a set of filesystem rights.
type Access uint64

// The sets of rights that policies are made of.
const (
	Read Access = ll.AccessFSExecute | ll.AccessFSReadFile | ll.AccessFSReadDir
	// WriteExisting changes the content of files, but does not create or remove any.
	WriteExisting Access = ll.AccessFSWriteFile | ll.AccessFSTruncate | ll.AccessFSIoctlDev
	// Connect connects to Unix sockets that were created outside the Landlock domain.
	Connect Access = ll.AccessFSResolveUnix
	// Refer moves and links files between directories.
	Refer Access = ll.AccessFSRefer
	// Write is everything except creating device nodes.
	Write Access = Read | WriteExisting | Connect | ll.AccessFSRemoveDir | ll.AccessFSRemoveFile | ll.AccessFSMakeDir |
		ll.AccessFSMakeReg | ll.AccessFSMakeSock | ll.AccessFSMakeFifo | ll.AccessFSMakeSym | ll.AccessFSRefer

	// fileAccess is the rights that a rule on something other than a directory may carry.
	fileAccess Access = ll.AccessFSExecute | ll.AccessFSReadFile | WriteExisting | Connect
)

// The first ABI with each feature.
const (
	ABIRefer      = 2
	ABITruncate   = 3
	ABITCP        = 4
	ABIIoctl      = 5
	ABIScopes     = 6
	ABIUnixSocket = 9
)

// KernelABI returns the running kernel's Landlock ABI, or 0 if it has no Landlock.
var KernelABI = sync.OnceValue(func() int {
	abi, err := ll.LandlockGetABIVersion()
	if err != nil {
		return 0
	}
	return abi
})

// AllAccess returns every filesystem right that an ABI can restrict.
func AllAccess(abi int) Access {
	var all Access
	for _, added := range []struct {
		abi    int
		access Access
	}{
		{1, ll.AccessFSRefer - 1},
		{ABIRefer, ll.AccessFSRefer},
		{ABITruncate, ll.AccessFSTruncate},
		{ABIIoctl, ll.AccessFSIoctlDev},
		{ABIUnixSocket, ll.AccessFSResolveUnix},
	} {
		if abi >= added.abi {
			all |= added.access
		}
	}
	return all
}

// AllScopes returns every scope that an ABI has. Scopes keep signals and abstract Unix sockets inside the Landlock domain.
func AllScopes(abi int) uint64 {
	if abi < ABIScopes {
		return 0
	}
	return ll.ScopeAbstractUnixSocket | ll.ScopeSignal
}
