package view

import (
	"encoding/pem"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/fstree/hostpath"
	"github.com/lockrun/lockrun/internal/policy"
)

// caVariableWords appear in the names of the variables that tell a TLS client whom to trust.
var caVariableWords = []string{
	"SSL_CERT_FILE", "SSL_CERT_DIR", "CA_BUNDLE", "CA_CERT", "CACERT", "CAINFO", "CAFILE", "CA_FILE", "CAPATH", "CA_PATH",
	"SSL_ROOTS", "PIP_CERT", "DENO_CERT", "CONDA_SSL_VERIFY",
}

// publicBlocks are the kinds of PEM block that are copied into the sandbox. A private key is often kept in the same file.
var publicBlocks = []string{"CERTIFICATE", "TRUSTED CERTIFICATE", "X509 CERTIFICATE", "X509 CRL"}

const (
	maxBundleSize       = 4 << 20
	maxCertificateFiles = 1024
)

// IsCAVariable reports whether a variable, by its name, gives the paths of certificate authorities.
func IsCAVariable(name string) bool {
	name = strings.ToUpper(name)
	return slices.ContainsFunc(caVariableWords, func(sign string) bool { return strings.Contains(name, sign) })
}

// mayHaveNetwork is true for any box, which can be allowed hosts later.
func (b *builder) mayHaveNetwork() bool {
	return b.policy.Net == policy.NetHost || b.policy.AllowsHosts() || b.caller.Box
}

// addCACertificates makes TLS clients trust what they trust outside.
func (b *builder) addCACertificates() {
	if !b.mayHaveNetwork() {
		return
	}
	placed := map[string]string{}
	for _, variable := range b.caller.Environ {
		name, _, _ := strings.Cut(variable, "=")
		if !IsCAVariable(name) {
			continue
		}
		var paths []string
		for _, path := range filepath.SplitList(b.caller.Getenv(name)) {
			if path == "" {
				continue
			}
			if !filepath.IsAbs(path) {
				path = b.caller.Cwd + "/" + path
			}
			real, _, err := b.Resolve(path)
			if _, known := placed[real]; err == nil && !known {
				placed[real] = b.placeCertificates(real, "authorities-"+strconv.Itoa(len(placed)))
			}
			if placed[real] != "" {
				paths = append(paths, placed[real])
			}
		}
		if len(paths) > 0 {
			b.addSettingsVariable(name, paths...)
		}
	}
}

// placeCertificates returns where the sandbox has the certificates of a file or directory, or "" if there are none.
func (b *builder) placeCertificates(real, name string) string {
	source := Mount{Source: real}
	if source.stat() != nil || b.isHidden(real) {
		return ""
	}
	if cover := b.Covering(real); cover != nil && cover.Kind == System && source.Mode&unix.S_IROTH != 0 {
		if !source.IsDir() {
			b.settings.bundles = append(b.settings.bundles, Bundle{path: real, systemFile: real})
		}
		return real
	}
	before := len(b.settings.files)
	if source.IsDir() {
		b.copyCertificateDir(real, name)
	} else if content := b.certificatesIn(real); content != "" {
		b.addSettingsFile(name+".pem", content)
		b.settings.bundles = append(b.settings.bundles, Bundle{path: name + ".pem", copied: content})
		return name + ".pem"
	}
	if len(b.settings.files) == before {
		return ""
	}
	return name
}

// copyCertificateDir copies each certificate once. OpenSSL finds it only by its hash, as in 5ed36f99.0,
// and other libraries read every file.
func (b *builder) copyCertificateDir(dir, name string) {
	var hashed, others []string
	for _, file := range b.List(dir, func(_ string, kind uint8) bool { return kind != unix.DT_DIR }) {
		hash, _, _ := strings.Cut(file, ".")
		if _, err := strconv.ParseUint(hash, 16, 32); err == nil && len(hash) == 8 {
			hashed = append(hashed, file)
		} else {
			others = append(others, file)
		}
	}
	files, copied, size := append(hashed, others...), map[string]bool{}, 0
	for i, file := range files[:min(len(files), maxCertificateFiles)] {
		content := b.certificatesIn(dir + "/" + file)
		if content == "" || i >= len(hashed) && copied[content] || size+len(content) > maxBundleSize {
			continue
		}
		copied[content], size = true, size+len(content)
		b.addSettingsFile(name+"/"+file, content)
		b.settings.bundles = append(b.settings.bundles, Bundle{path: name + "/" + file, copied: content})
	}
}

func (b *builder) certificatesIn(path string) string {
	if b.isHidden(b.ResolveMissing(path)) {
		return ""
	}
	var certificates strings.Builder
	for block, rest := pem.Decode(hostpath.ReadRegularFile(path, maxBundleSize)); block != nil; block, rest = pem.Decode(rest) {
		if slices.Contains(publicBlocks, block.Type) {
			certificates.Write(pem.EncodeToMemory(&pem.Block{Type: block.Type, Bytes: block.Bytes}))
		}
	}
	return certificates.String()
}

// Bundle is a file of certificates that the caller's variables or git config lead to.
type Bundle struct {
	// path is as a settings variable has it.
	path string
	// Either the sandbox sees the file itself, or it has a copy.
	systemFile, copied string
}

// CallersBundles returns each of them.
func (v *View) CallersBundles() []Bundle { return v.settings.bundles }

// Content returns the bundle's certificates, or "" if it is the file except.
func (b Bundle) Content(except string) string {
	if b.systemFile == "" || b.systemFile == except {
		return b.copied
	}
	return string(hostpath.ReadRegularFile(b.systemFile, maxBundleSize))
}

// BundleVariables returns the caller's variables that name a single bundle.
func (v *View) BundleVariables() (names []string) {
	for _, variable := range v.settings.variables {
		if len(variable.paths) == 1 && slices.ContainsFunc(v.settings.bundles, func(b Bundle) bool { return b.path == variable.paths[0] }) {
			names = append(names, variable.name)
		}
	}
	return names
}

// ResolveReadOnlyFiles returns the real paths of those that are regular files of the host's, which the sandbox
// sees at the same place and cannot write to. It returns each file once.
func (v *View) ResolveReadOnlyFiles(paths []string) (found []string) {
	var resolver hostpath.Resolver
	for _, path := range paths {
		if !filepath.IsAbs(path) || !hostpath.IsRegularFile(path) || unix.Access(path, unix.R_OK) != nil {
			continue
		}
		if real, _, err := resolver.Resolve(path); err == nil && v.Shows(real) && !v.Covering(real).isWritable() && !slices.Contains(found, real) {
			found = append(found, real)
		}
	}
	return found
}
