package event

import (
	"fmt"
	"strings"
)

// Refusal reports a destination that the sandbox may not reach. It is also an entry of the result's "refused",
// so its fields are text, all printable ASCII. The Refused functions below word them.
type Refusal struct {
	Destination string `json:"destination"`
	// Option would allow the destination. It is empty if no option would.
	Option string `json:"option"`
	// Reason is empty if the destination is simply not on the list.
	Reason string `json:"reason,omitempty"`
}

func (e Refusal) Message() string {
	line := "refused " + e.Destination
	if e.Reason != "" {
		line += ": " + e.Reason
	}
	if e.Option != "" {
		line += "; allow it with " + e.Option
	}
	return line
}

// RefusedUnlisted is for a destination that no --allow-host names.
func RefusedUnlisted(destination string) Refusal {
	return Refusal{Destination: destination, Option: allowHostOption(destination)}
}

// RefusedUnusable is for an address that names no single host, such as a multicast one.
func RefusedUnusable(destination string) Refusal {
	return Refusal{Destination: destination, Reason: "it is no host's address"}
}

// RefusedInvalidName is for a DNS query whose name no host could have.
func RefusedInvalidName(name string) Refusal {
	return Refusal{Destination: fmt.Sprintf("%+q", name), Reason: "it is not a host's name"}
}

// RefusedResolved is for an allowed name that resolves to an address of a class that is not public.
// allowHost is the value of --allow-host that would allow the address, or "".
func RefusedResolved(destination, address, class, allowHost string) Refusal {
	refusal := Refusal{Destination: destination, Reason: "it resolves to " + address + ", " + class}
	if allowHost != "" {
		refusal.Option = allowHostOption(allowHost)
	}
	return refusal
}

// RefusedTooMany stands for every refusal after the limit.
func RefusedTooMany(limit int) Refusal {
	return Refusal{Destination: "further destinations", Reason: fmt.Sprintf("only the first %d are named", limit)}
}

// allowHostOption quotes an IPv6 address, so that the option can be pasted into a shell.
func allowHostOption(value string) string {
	if strings.HasPrefix(value, "[") {
		value = "'" + value + "'"
	}
	return "--allow-host " + value
}

// ConnectFailed reports why the gate could not connect to an allowed destination.
type ConnectFailed struct {
	Destination string
	Err         error
}

func (e ConnectFailed) Message() string {
	return fmt.Sprintf("cannot reach %s: %v", e.Destination, e.Err)
}

// ResolveFailed reports why the host could not look up an allowed name.
type ResolveFailed struct {
	Name string
	Err  error
}

func (e ResolveFailed) Message() string { return fmt.Sprintf("cannot resolve %s: %v", e.Name, e.Err) }

// AcceptFailed reports why the gate could not accept a connection to a published port.
type AcceptFailed struct {
	Port uint16
	Err  error
}

func (e AcceptFailed) Message() string { return fmt.Sprintf("published port %d: %v", e.Port, e.Err) }

// ConnectionLimitReached reports that new connections must wait for others to close.
type ConnectionLimitReached struct{ Limit int }

func (e ConnectionLimitReached) Message() string {
	return fmt.Sprintf("the sandbox has %d connections open; further ones wait", e.Limit)
}

// AllowHostByPortOnly is the weakness of --allow-host in a sandbox without namespaces.
type AllowHostByPortOnly struct{ Values []string }

func (e AllowHostByPortOnly) Message() string {
	return "without namespaces Landlock holds only the ports of --allow-host " + strings.Join(e.Values, ", ") +
		": a hostile command can reach those ports at any address, and listen on a port that the kernel picks"
}

// PublishByPortOnly is the weakness of --publish in a sandbox without namespaces.
type PublishByPortOnly struct{ Values []string }

func (e PublishByPortOnly) Message() string {
	return "without namespaces the command itself listens for --publish " + strings.Join(e.Values, ", ") +
		": it can do so on any of the host's addresses, and also on a port that the kernel picks"
}
