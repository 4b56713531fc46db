package namespaces

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/lockrun/lockrun/internal/engine"
	"github.com/lockrun/lockrun/internal/network/authority"
	"github.com/lockrun/lockrun/internal/rootfs"
	"github.com/lockrun/lockrun/internal/sandbox/view"
	"github.com/lockrun/lockrun/internal/sandbox/view/hostpath"
)

const (
	bundlePath = view.SettingsDir + "/ca-bundle.pem"
	// extraPath has the bundle without the system's authorities, for clients that add a file to their own.
	extraPath    = view.SettingsDir + "/ca-extra.pem"
	maxStoreSize = 4 << 20
)

// These variables lead clients to a bundle that replaces their own authorities, or adds to them.
var (
	bundleVariables = []string{
		"SSL_CERT_FILE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "REQUESTS_CA_BUNDLE", "HTTPLIB2_CA_CERTS", "AWS_CA_BUNDLE",
		"CARGO_HTTP_CAINFO", "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH", "NIX_SSL_CERT_FILE",
	}
	extraVariables = []string{"NODE_EXTRA_CA_CERTS", "DENO_CERT"}
)

// trust returns the files and variables by which clients trust the gate's authority, as well as all that they
// would trust without it.
func (s *sandbox) trust() (files []rootfs.File, variables []string) {
	if s.gate == nil {
		return nil, nil
	}
	if s.TrustFiles == nil {
		own, _ := s.gate.Authority() // if it fails, so does each handshake
		if own == nil {
			return nil, nil
		}
		s.TrustFiles = s.makeTrustFiles(own.PEM())
	}
	for _, name := range slices.Concat(bundleVariables, s.View.BundleVariables(), s.rootBundleVariables()) {
		variables = append(variables, name+"="+bundlePath)
	}
	for _, name := range extraVariables {
		variables = append(variables, name+"="+extraPath)
	}
	return s.TrustFiles, variables
}

func (s *sandbox) makeTrustFiles(own []byte) []rootfs.File {
	system, systemPath := s.systemBundle()
	extra := []string{string(own)}
	for _, bundle := range s.View.CallersBundles() {
		extra = append(extra, bundle.Content(systemPath))
	}
	for _, name := range s.rootBundleVariables() {
		if path := engine.LookupEnv(s.Root.Config.Env, name); s.Root.Resolve(path) != systemPath {
			extra = append(extra, string(s.Root.ReadFile(path, maxStoreSize)))
		}
	}
	bundle := rootfs.File{Path: bundlePath, Content: strings.Join(append(extra, string(system)), "\n")}
	// For clients that read no variable. A package manager must be able to replace the file, and cannot replace a mount.
	if systemPath != "" && !s.InstallsPackages() {
		bundle.Replaces = []string{systemPath}
	}
	files := []rootfs.File{bundle, {Path: extraPath, Content: strings.Join(extra, "\n")}}
	for i, path := range s.javaStores() {
		base, added := s.readSystemFile(path), own
		if !authority.IsJavaStore(base) {
			added = []byte(bundle.Content)
		}
		files = append(files, rootfs.File{
			Path: view.SettingsDir + "/cacerts-" + strconv.Itoa(i), Content: string(authority.JavaStore(base, added)), Replaces: []string{path},
		})
	}
	return files
}

// systemBundle returns the system's authorities, and their path inside. A root that has none gets the host's.
func (s *sandbox) systemBundle() (content []byte, path string) {
	for _, candidate := range authority.SystemBundles {
		if path = s.resolveSystemFile(candidate); path != "" {
			return s.readSystemFile(path), path
		}
	}
	if i := slices.IndexFunc(authority.SystemBundles, hostpath.IsRegularFile); i >= 0 && s.Root != nil {
		content = hostpath.ReadRegularFile(authority.SystemBundles[i], maxStoreSize)
	}
	return content, ""
}

// rootBundleVariables returns those with which an image names a bundle of its own.
func (s *sandbox) rootBundleVariables() (names []string) {
	if s.Root == nil {
		return nil
	}
	for _, variable := range s.Root.Config.Env {
		if name, path, _ := strings.Cut(variable, "="); view.IsCAVariable(name) && bytes.Contains(s.Root.ReadFile(path, maxStoreSize), []byte("-----BEGIN")) {
			names = append(names, name)
		}
	}
	return names
}

// javaStores returns the cacerts files of the system and of the JDKs that a command would find. They are replaced,
// because Java reads no variable for them except JAVA_TOOL_OPTIONS, which it announces on stderr.
func (s *sandbox) javaStores() (paths []string) {
	candidates := []string{"/etc/ssl/certs/java/cacerts", "/etc/pki/java/cacerts"}
	var homes []string
	if s.Root == nil {
		homes, _ = filepath.Glob("/usr/lib/jvm/*")
		for _, m := range s.View.Mounts {
			if m.Kind == view.Toolchain && m.IsDir() {
				homes = append(homes, m.Dest, m.Dest+"/lib/jvm") // conda has its JDK in the second
			}
		}
	}
	env := s.Environment(nil, nil)
	homes = append(homes, engine.LookupEnv(env, "JAVA_HOME"))
	for _, dir := range filepath.SplitList(engine.LookupEnv(env, "PATH")) {
		if java := s.resolveSystemFile(dir + "/java"); java != "" {
			homes = append(homes, filepath.Dir(filepath.Dir(java)))
			break
		}
	}
	for _, home := range homes {
		candidates = append(candidates, home+"/lib/security/cacerts", home+"/jre/lib/security/cacerts")
	}
	for _, candidate := range candidates {
		if path := s.resolveSystemFile(candidate); path != "" && !slices.Contains(paths, path) {
			paths = append(paths, path)
		}
	}
	return paths
}

// resolveSystemFile returns a file's path without links, or "" unless the sandbox has it from its root or read-only from the host.
func (s *sandbox) resolveSystemFile(path string) string {
	if s.Root != nil {
		if path = s.Root.Resolve(path); path == "" || s.View.Covering(path) != nil || hostpath.WithinAny(path, s.View.Masked...) {
			return ""
		}
		return path
	}
	return s.View.ResolveReadOnlyFile(path)
}

func (s *sandbox) readSystemFile(path string) []byte {
	if s.Root != nil {
		return s.Root.ReadFile(path, maxStoreSize)
	}
	if info, err := os.Stat(path); err != nil || info.Size() > maxStoreSize {
		return nil
	}
	content, _ := os.ReadFile(path) // what cannot be read adds no trust
	return content
}
