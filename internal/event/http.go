package event

import (
	"fmt"
	"strconv"
	"strings"
)

// maxQuoted is the most of a request's method, host or path that is repeated.
const maxQuoted = 1024

// Clip shortens a part of a request, which a sandbox can make as long as it likes.
func Clip(text string) string {
	if len(text) > maxQuoted {
		return text[:maxQuoted] + "..."
	}
	return text
}

// RefusedDenied is for a destination that --deny-host names.
func RefusedDenied(destination string) Refusal {
	return Refusal{Destination: destination, Reason: "--deny-host names it"}
}

// RefusedDeniedAddress is for a name that resolves to an address that --deny-host names.
func RefusedDeniedAddress(destination, address string) Refusal {
	return Refusal{Destination: destination, Reason: "it resolves to " + address + ", which --deny-host names"}
}

// RefusedRequest is for a request that no option would allow. Its path is percent-encoded.
func RefusedRequest(method, destination, path, reason string) Refusal {
	request := strconv.QuoteToASCII(Clip(method) + " " + destination + Clip(path))
	return Refusal{Destination: request[1 : len(request)-1], Reason: reason}
}

// RefusedByRules is for a request that no --allow-http allows.
func RefusedByRules(method, destination, path string, canBeAllowed bool) Refusal {
	refusal := RefusedRequest(method, destination, path, "no rule allows it")
	// A star would be read as a wildcard.
	if canBeAllowed && len(path) <= maxQuoted && len(method) <= maxQuoted && !strings.Contains(path, "*") {
		refusal.Option = "--allow-http '" + strings.ReplaceAll(refusal.Destination, "'", "%27") + "'"
	}
	return refusal
}

// RefusedOtherServerName is for a TLS client that connects to one host and asks for another.
func RefusedOtherServerName(destination, name string) Refusal {
	return Refusal{Destination: destination, Reason: fmt.Sprintf("the TLS client asked for another host, %+q", Clip(name))}
}

// RefusedNotHTTP is for another protocol at a destination that has a rule, or has been sent a secret.
func RefusedNotHTTP(destination string) Refusal {
	return Refusal{Destination: destination, Reason: "it takes nothing but HTTP, because of --allow-http or --secret"}
}

// RefusedGuardedAddress is for another way to a host that an option restricts.
func RefusedGuardedAddress(destination, host, option string) Refusal {
	return Refusal{Destination: destination, Reason: "it leads to " + host + ", and would avoid " + option}
}

// RefusedNeighbour is for TLS to a name that only a wildcard allows, at the address of a host with rules.
func RefusedNeighbour(destination, host string) Refusal {
	return Refusal{Destination: destination, Reason: "it has the address of " + host + ", and could avoid --allow-http", Option: allowHostOption(destination)}
}

// RequestFailed reports why the gate answered an allowed request with a 502.
type RequestFailed struct {
	Destination string
	Err         error
}

func (e RequestFailed) Message() string {
	return fmt.Sprintf("a request to %s failed: %v", e.Destination, e.Err)
}

// SecretNeedsTLS reports that a request in plain HTTP kept its placeholder.
type SecretNeedsTLS struct{ Name, Destination string }

func (e SecretNeedsTLS) Message() string {
	return fmt.Sprintf("sent %s the placeholder of %s, not its value: a secret needs https, except on the host's loopback", e.Destination, e.Name)
}

// SecretLeadsBack reports that a request to one of the sandbox's own published ports kept its placeholder.
type SecretLeadsBack struct{ Name, Destination string }

func (e SecretLeadsBack) Message() string {
	return fmt.Sprintf("sent %s the placeholder of %s, not its value: that port is published, and leads back into the sandbox", e.Destination, e.Name)
}

// SecretInVariable reports another variable that may hold a value which is too short to be replaced there.
type SecretInVariable struct{ Name, Variable string }

func (e SecretInVariable) Message() string {
	return fmt.Sprintf("the command gets the variable %s unchanged, although it contains the value of %s; a secret that short is not replaced there", e.Variable, e.Name)
}

// NetLogFailed reports that a line is missing from the file of --net-log.
type NetLogFailed struct{ Err error }

func (e NetLogFailed) Message() string { return fmt.Sprintf("--net-log is missing lines: %v", e.Err) }
