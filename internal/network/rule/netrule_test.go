package rule

import (
	"net/netip"
	"strings"
	"testing"
)

func TestParseRule(t *testing.T) {
	for text, want := range map[string]string{
		"Example.ORG.": "example.org", "example.org:443": "example.org:443", "*.example.org:80": "*.example.org:80", "db": "db",
		"_a.x-1.org": "_a.x-1.org", "1.2.3.example": "1.2.3.example", "10.1.2.3:5432": "10.1.2.3:5432", "10.1.2.3/8:80": "10.0.0.0/8:80",
		"::1": "::1", "[::1]": "::1", "[::1]:80": "[::1]:80", "2001:db8::1:80": "2001:db8::1:80", "fd00::/8": "fd00::/8",
		"fd00::/8:80": "[fd00::/8]:80", "[fd00::/8]:80": "[fd00::/8]:80", "::ffff:10.0.0.1": "10.0.0.1", "::ffff:10.0.0.0/104": "10.0.0.0/8",
		"0.0.0.0/0": "0.0.0.0/0", "*": "*", "*:80": "*:80",
	} {
		if rule, err := ParseRule(text); err != nil || rule.String() != want {
			t.Errorf("%q: got %q, %v; want %q", text, rule, err, want)
		}
	}
	for _, text := range []string{
		"", ".", "**", "*.", "*:0", ":80", "a:", "a:0", "a:65536", "a:+1", "a:http", "a..b", ".a", "a.*.b", "*a.b", "a b", "a,b", "-a", "a/b", "u@a",
		"http://a", "bücher.example", "\u212a.example", "1.2.3", "1.2.3.256", "010.0.0.1", "2130706433", "0x7f000001", "*.1", "10.0.0.0/33",
		"[a]", "[::1", "fe80::1%eth0", "0.0.0.0", "::", "224.0.0.1", strings.Repeat("a", 64), strings.Repeat("a.", 127) + "a",
	} {
		if rule, err := ParseRule(text); err == nil {
			t.Errorf("%q was read as %q", text, rule)
		}
	}
}

func TestAllows(t *testing.T) {
	for _, c := range []struct{ list, allowed, refused string }{
		{"a.org:443", "a.org:443", "a.org:80 b.a.org:443 ba.org:443 a.org.b:443"},
		{"*.a.org", "b.a.org:1 c.b.a.org:2", "a.org:1 ba.org:1"},
		{"10.0.0.0/8:80 [fd00::1]", "10.255.0.1:80 [fd00::1]:1", "10.0.0.1:81 11.0.0.1:80 [fd00::2]:1 a.org:80"},
		{"localhost:80", "127.0.0.1:80 [::1]:80", "127.0.0.2:80 127.0.0.1:81"},
		{"127.0.0.0/8", "127.1.2.3:1", "[::1]:1"},
		{"0.0.0.0/0 ::/0 127.0.0.0/7 ::/127", "192.0.2.1:1 10.0.0.1:1 [2001:db8::1]:1", "127.0.0.1:1 [::1]:1 a.org:1"},
		{"", "", "a.org:1 192.0.2.1:1"},
		{"*", "a.org:1 192.0.2.1:1 [2001:db8::1]:1", "127.0.0.1:1 [::1]:1 10.0.0.1:1 169.254.0.1:1 240.0.0.1:1 [fd00::1]:1 [64:ff9b::10.0.0.1]:1"},
		{"*:443 except *.a.org 192.0.2.0/24", "a.org:443 198.51.100.1:443", "a.org:80 b.a.org:443 192.0.2.1:443 [64:ff9b::192.0.2.1]:443"},
		{"a.org localhost except *:25 0.0.0.0/0:22", "a.org:22 127.0.0.1:80", "a.org:25 [::1]:25 127.0.0.1:22"},
	} {
		allow, deny, _ := strings.Cut(c.list, "except")
		list, err := ParseList(strings.Fields(allow))
		denied, deniedErr := ParseDenied(strings.Fields(deny))
		if list = append(list, denied...); err != nil || deniedErr != nil {
			t.Fatal(err, deniedErr)
		}
		for want, destinations := range map[bool]string{true: c.allowed, false: c.refused} {
			for text := range strings.FieldsSeq(destinations) {
				rule, err := ParseRule(text)
				if got := list.Allows(Destination{rule.Name, rule.Range.Addr(), rule.Port}); err != nil || got != want {
					t.Errorf("%q allows %s: got %v, %v", c.list, text, got, err)
				}
			}
		}
	}
}

func TestNoListAllowsWhatIsNoHost(t *testing.T) {
	list, _ := ParseList([]string{"0.0.0.0/0", "::/0", "*.a.org"})
	for _, text := range []string{"0.0.0.0", "0.1.2.3", "::", "::ffff:0.0.0.0", "::ffff:127.0.0.1", "255.255.255.255", "ff02::1"} {
		if addr := netip.MustParseAddr(text); list.AllowsResolved(addr, ClassOf(addr), 80) {
			t.Errorf("%s is allowed", text)
		}
	}
	for _, name := range []string{".a.org", "b.org:1 HTTP/1.1\r\n.a.org", "b\x00.a.org", "b@c.a.org"} {
		if list.Knows(name) || list.Allows(Destination{Name: name, Port: 80}) {
			t.Errorf("%q is allowed", name)
		}
	}
}

func TestClassOf(t *testing.T) {
	own := []netip.Addr{netip.MustParseAddr("192.0.2.7"), netip.MustParseAddr("2001:db8::7")}
	for want, addresses := range map[Class]string{
		Public: "192.0.2.1 9.255.255.255 11.0.0.0 172.15.255.255 172.32.0.0 100.63.255.255 100.128.0.0 198.18.0.1 2001:db8::1 " +
			"::ffff:192.0.2.1 64:ff9b::192.0.2.1 2002:c000:201::1",
		Loopback:  "127.0.0.1 127.255.255.255 ::1 ::ffff:127.0.0.1 64:ff9b::127.0.0.1 2002:7f00:1::",
		Private:   "10.0.0.1 172.16.0.0 172.31.255.255 192.168.1.1 100.64.0.0 100.127.255.255 fc00::1 fd00:ec2::254 fec0::1 ::ffff:10.0.0.1 64:ff9b::10.0.0.1 64:ff9b:1::1 2002:a00:1::1",
		LinkLocal: "169.254.169.254 168.63.129.16 fe80::1 fe80::1%eth0 ::ffff:169.254.169.254 64:ff9b::169.254.169.254",
		Reserved:  "192.0.0.192 240.0.0.1 ::10.0.0.1 ::ffff:0:10.0.0.1 100::1 2001::1",
		Own:       "192.0.2.7 ::ffff:192.0.2.7 64:ff9b::192.0.2.7 2001:db8::7",
		Unusable:  "0.0.0.0 0.0.0.1 :: ::ffff:0.0.0.0 224.0.0.1 255.255.255.255 ff02::1",
	} {
		for text := range strings.FieldsSeq(addresses) {
			if got := ClassOf(netip.MustParseAddr(text), own...); got != want {
				t.Errorf("%s is %s, want %s", text, got, want)
			}
		}
	}
}

func TestParsePublication(t *testing.T) {
	for text, host := range map[string]string{
		"80": "127.0.0.1:80", "80/tcp": "127.0.0.1:80", "8080:80": "127.0.0.1:8080", "0:80": "127.0.0.1:0", ":80": "127.0.0.1:0",
		"0.0.0.0:80": "0.0.0.0:80", "0.0.0.0:8080:80": "0.0.0.0:8080", "127.0.0.2::80": "127.0.0.2:0", "localhost:1:80": "127.0.0.1:1",
		"[::1]:80": "[::1]:80", "[::]:8080:80": "[::]:8080",
	} {
		if p, err := ParsePublication(text); err != nil || p.Host.String() != host || p.Port != 80 {
			t.Errorf("%q: got %+v, %v; want %s", text, p, err, host)
		}
	}
	for _, text := range []string{"", "0", "80:", "80:0", "65536:80", "-1:80", "80-90", "80/udp", "a.org:1:80", "1:2:80", "::1:1:80", "[fe80::1%a]:80"} {
		if p, err := ParsePublication(text); err == nil {
			t.Errorf("%q was read as %+v", text, p)
		}
	}
}

func FuzzParseRule(f *testing.F) {
	for _, seed := range []string{"*.a.org:80", "[fd00::/8]:1", "::ffff:1.2.3.4/120", "10.0.0.1"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if rule, err := ParseRule(text); err == nil {
			if again, err := ParseRule(rule.String()); err != nil || again != rule {
				t.Errorf("%q is %+v, and printed and read again %+v, %v", text, rule, again, err)
			}
		}
	})
}

func FuzzParsePublication(f *testing.F) {
	for _, seed := range []string{"80", "[::1]:1:2", "0.0.0.0::80/tcp"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		p, err := ParsePublication(text)
		if named := strings.ContainsAny(text, ".["); err == nil && (p.Port == 0 || !p.Host.IsValid() || !named && !p.Host.Addr().IsLoopback()) {
			t.Errorf("%q is %+v", text, p)
		}
	})
}
