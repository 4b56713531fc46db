package gate

import (
	"bytes"
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"golang.org/x/net/dns/dnsmessage"
	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/network/rule"
)

func TestNamesKeepTheirAddressesUntilAllAreTaken(t *testing.T) {
	var n names
	first := n.addressOf("first", unix.AF_INET)
	for i := range maxNames - 1 {
		name := fmt.Sprint("name", i)
		if n.at(n.addressOf(name, unix.AF_INET)) != name || n.at(n.addressOf(name, unix.AF_INET6)) != name {
			t.Fatalf("%s is not at its addresses", name)
		}
	}
	if n.at(first) != "first" || n.addressOf("first", unix.AF_INET) != first {
		t.Error("the first name has lost its address early")
	}
	if n.addressOf("last", unix.AF_INET) != first || n.at(first) != "last" || len(n.byName) != maxNames {
		t.Error("the oldest address was not given anew")
	}
	for _, addr := range []netip.Addr{netip.MustParseAddr("10.19.240.2"), syntheticAddr(unix.AF_INET, clientIndex)} {
		if name := n.at(addr); name != "" {
			t.Errorf("%s is taken for %s", addr, name)
		}
	}
}

func TestWhichProxyServes(t *testing.T) {
	for _, c := range []struct{ environment, destination, want string }{
		{"", "a.org:443", ""},
		{"http_proxy=p https_proxy=p", "a.org:80", "http_proxy"},
		{"http_proxy=p HTTPS_PROXY=p", "a.org:22", "HTTPS_PROXY"},
		{"HTTP_PROXY=p", "192.0.2.1:443", "HTTP_PROXY"},
		{"ALL_PROXY=p", "a.org:443", "ALL_PROXY"},
		{"https_proxy=p", "127.0.0.1:443", ""},
		{"https_proxy=p NO_PROXY=*", "a.org:443", ""},
		{"https_proxy=p no_proxy=?,a.org", "b.a.org:443", ""},
		{"https_proxy=p no_proxy=.a.org", "a.org:443", ""},
		{"https_proxy=p no_proxy=a.org", "ba.org:443", "https_proxy"},
		{"https_proxy=p no_proxy=a.org:80", "a.org:443", "https_proxy"},
		{"https_proxy=p no_proxy=10.0.0.0/8", "10.1.1.1:443", ""},
	} {
		p := readProxies(func(name string) string {
			_, rest, _ := strings.Cut(" "+c.environment, " "+name+"=")
			value, _, _ := strings.Cut(rest, " ")
			return value
		})
		parsed, _ := rule.ParseRule(c.destination)
		got := ""
		if proxy := p.serving(rule.Destination{Name: parsed.Name, Addr: parsed.Range.Addr(), Port: parsed.Port}); proxy != nil {
			got = proxy.variable
		}
		if got != c.want {
			t.Errorf("%s with %q: got %q, want %q", c.destination, c.environment, got, c.want)
		}
	}
}

func TestAlternate(t *testing.T) {
	var addresses []resolved
	for text := range strings.FieldsSeq("::1 ::2 ::3 0.0.0.1 0.0.0.2") {
		addresses = append(addresses, resolved{addr: netip.MustParseAddr(text)})
	}
	var got []string
	for _, r := range alternate(addresses) {
		got = append(got, r.addr.String())
	}
	if want := "::1 0.0.0.1 ::2 0.0.0.2 ::3"; strings.Join(got, " ") != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func isPrintable(text string) bool {
	return !strings.ContainsFunc(text, func(r rune) bool { return r < ' ' || r > '~' })
}

func FuzzQuery(f *testing.F) {
	f.Add([]byte("\x00\x07\x01\x00\x00\x01\x00\x00\x00\x00\x00\x00\x02\x1bA\x03org\x00\x00\x01\x00\x01"))
	f.Fuzz(func(t *testing.T, packet []byte) {
		q, ok := parseQuery(packet)
		if !ok {
			return
		}
		var reply dnsmessage.Message
		packed := q.reply(dnsmessage.RCodeSuccess, netip.IPv6Loopback())
		if err := reply.Unpack(packed); err != nil || len(packed) > 512 || reply.ID != q.header.ID || len(reply.Answers) != 1 {
			t.Errorf("the reply is %q: %v", packed, err)
		}
		if line := unknownName(rule.Canonical(q.Name.String())).Message(); !isPrintable(line) {
			t.Errorf("the refusal is %q", line)
		}
	})
}

func FuzzListener(f *testing.F) {
	f.Add("0: 0100007F:1538 00000000:0000 0A")
	f.Fuzz(func(t *testing.T, line string) {
		if address, listens := parseListener(line); listens && !address.IsValid() {
			t.Errorf("got %v", address)
		}
	})
}

func FuzzSegment(f *testing.F) {
	f.Add(append([]byte{0x45, 16: 192, 0, 2, 1}, []byte{3: 80, tcpFlagsAt: flagSYN, 19: 0}...), []byte{35: 0}, false)
	f.Add([]byte{3: 80, tcpFlagsAt: flagSYN, 19: 0}, []byte{35: 0}, true)
	f.Fuzz(func(t *testing.T, packet, control []byte, six bool) {
		client := syntheticAddr(map[bool]int{false: unix.AF_INET, true: unix.AF_INET6}[six], clientIndex)
		if a, flags := parseSegment(client, packet, control); flags != 0 && (a.to.Addr().Is6() != six || a.to.Port() == 0 || len(a.reset()) != tcpHeaderSize) {
			t.Errorf("got %+v", a)
		}
	})
}

func FuzzProxyReply(f *testing.F) {
	f.Add([]byte("HTTP/1.1 200 OK\r\nA: b\r\n\r\nSSH-2.0"))
	f.Add([]byte("HTTP/1.0 403 \x1b[2J\n\n"))
	f.Fuzz(func(t *testing.T, reply []byte) {
		reader := bytes.NewReader(reply)
		err := readProxyReply(reader)
		header := reply[:len(reply)-reader.Len()]
		if len(header) > maxProxyReply || err != nil && !isPrintable(err.Error()) || err == nil && bytes.Contains(header[:len(header)-1], []byte("\r\n\r\n")) {
			t.Errorf("read %q: %v", header, err)
		}
	})
}
