// Package rule reads the values of the network's options, and decides which connections and requests they allow.
// It makes no system call.
package rule

import (
	"errors"
	"fmt"
	"net/netip"
	"strconv"
	"strings"
)

const (
	maxNameLength  = 253
	maxLabelLength = 63
)

// Rule is one value of --allow-host or --deny-host. It has a name or a range, or is a wildcard.
type Rule struct {
	// Any is set for "*". That allows every name and public address, or denies everything.
	Any  bool
	Deny bool
	// Name is in lower case, without a final dot. With Beneath it stands for the names under it.
	Name    string
	Beneath bool
	Range   netip.Prefix
	// Port is 0 for any.
	Port uint16
}

// ParseRule reads HOST[:PORT], where HOST is *, a name, *.suffix, an address or a CIDR range.
func ParseRule(text string) (rule Rule, err error) {
	if strings.Contains(text, "://") {
		return rule, fmt.Errorf("%q is a URL; give its HOST[:PORT]", text)
	}
	host, port, hasPort := cutPort(text)
	if hasPort {
		if rule.Port, err = ParsePort(port); err != nil {
			return rule, fmt.Errorf("%q: %w", text, err)
		}
	}
	if rule.Any = host == "*"; rule.Any {
		return rule, nil
	}
	if addresses, isRange := parseRange(host); isRange {
		if addresses.IsSingleIP() && ClassOf(addresses.Addr()) == Unusable {
			return rule, fmt.Errorf("%q is no host's address", text)
		}
		rule.Range = addresses
		return rule, nil
	}
	host, rule.Beneath = strings.CutPrefix(host, "*.")
	if rule.Name = Canonical(host); !IsName(rule.Name) {
		return rule, fmt.Errorf("%q is not a name (in ASCII), *.suffix, address or CIDR range, with an optional :PORT", text)
	}
	return rule, nil
}

// cutPort leaves alone the colons of an IPv6 address.
func cutPort(text string) (host, port string, found bool) {
	colon := strings.LastIndexByte(text, ':')
	if colon < 0 || strings.ContainsAny(text[colon:], "]/") {
		return text, "", false
	}
	if host = text[:colon]; strings.Contains(host, ":") && !strings.ContainsAny(host, "]/") {
		return text, "", false
	}
	return host, text[colon+1:], true
}

func unbracket(host string) string {
	if strings.HasPrefix(host, "[") && strings.HasSuffix(host, "]") {
		return host[1 : len(host)-1]
	}
	return host
}

func parseRange(host string) (netip.Prefix, bool) {
	host = unbracket(host)
	if addr, err := netip.ParseAddr(host); err == nil {
		return Only(addr.Unmap()), addr.Zone() == ""
	}
	prefix, err := netip.ParsePrefix(host)
	if prefix = prefix.Masked(); prefix.Addr().Is4In6() {
		prefix = netip.PrefixFrom(prefix.Addr().Unmap(), prefix.Bits()-96)
	}
	return prefix, err == nil
}

// Only returns the range that holds one address.
func Only(addr netip.Addr) netip.Prefix { return netip.PrefixFrom(addr, addr.BitLen()) }

// ParsePort reads a port other than 0.
func ParsePort(text string) (uint16, error) {
	port, err := strconv.ParseUint(text, 10, 16)
	if err != nil || port == 0 {
		return 0, errors.New("a port is a number from 1 to 65535")
	}
	return uint16(port), nil
}

// Canonical folds case as DNS does, in ASCII alone, and drops a final dot.
func Canonical(name string) string {
	folded := []byte(strings.TrimSuffix(name, "."))
	for i, c := range folded {
		if 'A' <= c && c <= 'Z' {
			folded[i] = c + 'a' - 'A'
		}
	}
	return string(folded)
}

// IsName reports whether canonical text is a host's name, and nothing that could be read as an address.
func IsName(name string) bool {
	last := ""
	for label := range strings.SplitSeq(name, ".") {
		if label == "" || len(label) > maxLabelLength || strings.Trim(label, "abcdefghijklmnopqrstuvwxyz0123456789-_") != "" {
			return false
		}
		last = label
	}
	_, notNumber := strconv.ParseUint(last, 0, 64)
	return len(name) <= maxNameLength && name[0] != '-' && notNumber != nil && strings.Trim(last, "0123456789") != ""
}

// String returns text that [ParseRule] reads as this rule.
func (r Rule) String() string {
	host := r.Name
	switch {
	case r.Any:
		host = "*"
	case r.Beneath:
		host = "*." + host
	case r.Range.IsSingleIP():
		host = r.Range.Addr().String()
	case r.Range.IsValid():
		host = r.Range.String()
	}
	return withPort(host, r.Port)
}

func withPort(host string, port uint16) string {
	if port == 0 {
		return host
	}
	if strings.Contains(host, ":") {
		host = "[" + host + "]"
	}
	return host + ":" + strconv.Itoa(int(port))
}
