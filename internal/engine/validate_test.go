package engine

import (
	"testing"

	"github.com/opencontainers/runtime-spec/specs-go"
)

func TestSysctlNames(t *testing.T) {
	for _, c := range []struct {
		name, path string
		holder     specs.LinuxNamespaceType
	}{
		{"net.ipv4.ip_forward", "net/ipv4/ip_forward", specs.NetworkNamespace},
		{"net.ipv4.conf.eth0/10.rp_filter", "net/ipv4/conf/eth0.10/rp_filter", specs.NetworkNamespace},
		{"net/ipv4/conf/eth0.10/rp_filter", "net/ipv4/conf/eth0.10/rp_filter", specs.NetworkNamespace},
		{"kernel.shmmax", "kernel/shmmax", specs.IPCNamespace},
		{"fs.mqueue.msg_max", "fs/mqueue/msg_max", specs.IPCNamespace},
		{"kernel.domainname", "kernel/domainname", specs.UTSNamespace},
		{"user.max_user_namespaces", "user/max_user_namespaces", specs.UserNamespace},
		{"kernel.core_pattern", "kernel/core_pattern", ""},
		{"net/../kernel/core_pattern", "net/../kernel/core_pattern", ""},
		{"net.//.kernel.core_pattern", "net/../kernel/core_pattern", ""},
		{"network", "network", ""},
	} {
		if path, holder := sysctlPath(c.name), sysctlNamespace(c.name); path != c.path || holder != c.holder {
			t.Errorf("%+v: got %q in the namespace %q", c, path, holder)
		}
	}
}

func TestParseSet(t *testing.T) {
	for text, want := range map[string]bitSet{"": {}, "0-2, 7": {0x87}, "64": {0, 1}} {
		if got, _, err := parseSet(text); err != nil || got != want {
			t.Errorf("%q: got %x, %v", text, got[:2], err)
		}
	}
	for _, text := range []string{"a", "-1", "3-1", "1-", "8192"} {
		if _, _, err := parseSet(text); err == nil {
			t.Errorf("%q was accepted", text)
		}
	}
}
