package view

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/lockrun/lockrun/internal/policy"
)

var systemDirs = []string{"/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/nix/store", "/gnu/store"}

// etcEntries is the configuration that programs need and that holds no secrets, by its first
// component under /etc. An entry with parts shares only those. Each costs a mount on every start.
//
// /etc/profile is left out on purpose: Debian's resets PATH, and a login shell would lose the toolchains.
var etcEntries = map[string][]string{
	"alternatives": nil, "ld.so.cache": nil, "ld.so.conf": nil, "ld.so.conf.d": nil, "os-release": nil, "localtime": nil,
	"inputrc": nil, "services": nil, "protocols": nil, "mime.types": nil, "fonts": nil, "texmf": nil,
	"php": nil, "R": nil, "mono": nil, "dotnet": nil, "crypto-policies": nil, "gitattributes": nil,
	"manpath.config": nil, "man_db.conf": nil, "man.conf": nil, "chromium.d": nil, "matplotlibrc": nil, "groovy": nil,
	"ssl":             {"certs", "cert.pem", "openssl.cnf"},
	"pki":             {"ca-trust", "java", "tls/certs", "tls/cert.pem", "tls/openssl.cnf"},
	"ca-certificates": {"extracted"},
	"maven":           {"m2.conf", "logging"},
}

// etcPrefixes are entries whose names carry a version.
var etcPrefixes = []string{"python3.", "java", "ImageMagick", "ld-musl-"}

func (b *builder) addSystem() {
	for _, dir := range systemDirs {
		b.addIfPresent(dir)
	}
	wanted := func(name string, _ uint8) bool {
		_, listed := etcEntries[name]
		return listed || slices.ContainsFunc(etcPrefixes, func(prefix string) bool { return strings.HasPrefix(name, prefix) })
	}
	for _, name := range b.List("/etc", wanted) {
		parts := etcEntries[name]
		if parts == nil {
			b.addIfPresent("/etc/" + name)
		}
		for _, part := range parts {
			b.addIfPresent("/etc/" + name + "/" + part)
		}
	}
	b.addIfPresent("/sys/devices/system/cpu")
	if b.mayReadManual() {
		b.addIfPresent("/etc/groff")
		b.addIfPresent("/var/cache/man")
	}
}

// mayReadManual spares other runs the mounts that man can do without: its local macros, and the index of man -k.
func (b *builder) mayReadManual() bool {
	isShell := len(b.caller.Command) == 1 && strings.HasSuffix(b.program(), "sh")
	return b.caller.Box || isShell || slices.ContainsFunc(b.words(b.caller.Command...), func(word string) bool {
		return slices.Contains([]string{"man", "apropos", "whatis", "groff", "nroff", "help"}, filepath.Base(word))
	})
}

// addNetworkFiles protects the network's log, or shares the host's name resolution. Each file of that goes at its
// usual place: its link may lead anywhere, and a --rootfs has its own.
func (b *builder) addNetworkFiles() error {
	if err := b.addNetLog(); err != nil {
		return fmt.Errorf("--net-log %s: %w", b.policy.NetLog, err)
	}
	if b.policy.Net != policy.NetHost {
		return nil
	}
	for _, path := range []string{"/etc/resolv.conf", "/etc/hosts"} {
		_, _ = b.add(System, path, path) // a host may lack either
	}
	return nil
}

func (b *builder) addIfPresent(path string) { _, _ = b.add(System, path, "") }
