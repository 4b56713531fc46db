package namespaces

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/lockrun/lockrun/internal/engine"
	"github.com/lockrun/lockrun/internal/fstree/hostpath"
	"github.com/lockrun/lockrun/internal/network/authority"
	"github.com/lockrun/lockrun/internal/rootfs"
	"github.com/lockrun/lockrun/internal/sandbox/isolation"
	"github.com/lockrun/lockrun/internal/sandbox/view"
)

const (
	bundlePath = view.SettingsDir + "/ca-bundle.pem"
	// extraPath has the bundle without the system's authorities, for clients that add a file to their own.
	extraPath       = view.SettingsDir + "/ca-extra.pem"
	debianJavaStore = "/etc/ssl/certs/java/cacerts"
	maxStoreSize    = 4 << 20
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
	systemPath := s.firstSystemFile(authority.SystemBundles)
	parts := []string{string(own)}
	for _, bundle := range s.View.CallersBundles() {
		parts = append(parts, bundle.Content(systemPath))
	}
	for _, name := range s.rootBundleVariables() {
		if path := engine.LookupEnv(s.Root.Config.Env, name); s.Root.Resolve(path) != systemPath {
			parts = append(parts, string(s.Root.ReadFile(path, maxStoreSize)))
		}
	}
	extra := strings.Join(append(parts, ""), "\n")
	bundle := rootfs.File{Path: bundlePath, Content: extra}
	switch {
	case s.Root == nil || systemPath != "" && !s.isRootsFile(systemPath):
		bundle.Insert = wholeFile(systemPath, len(extra))
	case systemPath != "":
		bundle.Content += string(s.Root.ReadFile(systemPath, maxStoreSize))
	default: // a root that has no authorities gets the host's
		if i := slices.IndexFunc(authority.SystemBundles, hostpath.IsRegularFile); i >= 0 {
			bundle.Insert = wholeFile(authority.SystemBundles[i], len(extra))
		}
	}
	// For clients that read no variable. A package manager must be able to replace the file, and cannot replace a mount.
	if systemPath == "" {
		bundle.Adds = s.vacantInRoot(authority.SystemBundles...)
	} else if !s.InstallsPackages() || !s.isRootsFile(systemPath) {
		bundle.Replaces = []string{systemPath}
	}
	files := []rootfs.File{bundle, {Path: extraPath, Content: extra}}
	// The cacerts file of a Debian host's JDK is a link to a store that the root may lack.
	var newJavaStores []string
	if s.Root != nil && slices.ContainsFunc(s.hostJavaHomes(), s.showsJavaHome) {
		newJavaStores = s.vacantInRoot(debianJavaStore)
	}
	for i, path := range append(s.javaStores(), newJavaStores...) {
		store, err := s.extendJavaStore(path, own)
		if err != nil {
			all := append([]byte(bundle.Content), hostpath.ReadRegularFile(bundle.Insert.Path, maxStoreSize)...)
			store = rootfs.File{Content: string(authority.NewJavaStore(all))}
		}
		if store.Path = view.SettingsDir + "/cacerts-" + strconv.Itoa(i); slices.Contains(newJavaStores, path) {
			store.Adds = []string{path}
		} else {
			store.Replaces = []string{path}
		}
		files = append(files, store)
	}
	return files
}

// wholeFile returns nothing if the host has no such file.
func wholeFile(path string, at int) rootfs.Excerpt {
	info, err := os.Stat(path)
	if err != nil {
		return rootfs.Excerpt{}
	}
	return rootfs.Excerpt{Path: path, Size: int(info.Size()), At: at}
}

func (s *sandbox) extendJavaStore(path string, own []byte) (rootfs.File, error) {
	if s.isRootsFile(path) {
		base := s.Root.ReadFile(path, maxStoreSize)
		store, err := authority.ExtendJavaStore(bytes.NewReader(base), len(base), own)
		return rootfs.File{Content: string(slices.Concat(store.Head, base[store.EntriesAt:][:store.EntriesSize], store.Tail))}, err
	}
	base, err := os.Open(path)
	if err != nil {
		return rootfs.File{}, err
	}
	defer base.Close()
	store, err := authority.ExtendJavaStore(base, wholeFile(path, 0).Size, own)
	return rootfs.File{
		Content: string(store.Head) + string(store.Tail),
		Insert:  rootfs.Excerpt{Path: path, Offset: store.EntriesAt, Size: store.EntriesSize, At: len(store.Head)},
	}, err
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
	shown := s.View.ResolveReadOnlyFiles(javaStoresOf(s.hostJavaHomes()))
	if s.Root == nil {
		return shown
	}
	for _, candidate := range javaStoresOf(s.rootJavaHomes()) {
		if path := s.resolveInRoot(candidate); path != "" && !slices.Contains(paths, path) {
			paths = append(paths, path)
		}
	}
	if s.InstallsPackages() && paths == nil && s.View.Covering(debianJavaStore) == nil { // the box may have installed Java
		paths = []string{debianJavaStore}
	}
	return append(paths, shown...)
}

func javaStoresOf(homes []string) []string {
	paths := []string{debianJavaStore, "/etc/pki/java/cacerts"}
	for _, home := range homes {
		paths = append(paths, home+"/lib/security/cacerts", home+"/jre/lib/security/cacerts")
	}
	return paths
}

// rootJavaHomes returns directories of the root filesystem that may be a JDK.
func (s *sandbox) rootJavaHomes() []string {
	env := slices.Concat([]string{"PATH=/usr/local/bin:/usr/bin"}, s.Root.Config.Env, isolation.ResolveVariables(s.Policy.Env, s.CallerEnv))
	homes := []string{engine.LookupEnv(env, "JAVA_HOME")}
	for _, dir := range filepath.SplitList(engine.LookupEnv(env, "PATH")) {
		if java := s.resolveInRoot(dir + "/java"); java != "" {
			return append(homes, filepath.Dir(filepath.Dir(java)))
		}
	}
	return homes
}

// hostJavaHomes returns directories of the host that may be a JDK.
func (s *sandbox) hostJavaHomes() []string {
	homes := []string{engine.LookupEnv(isolation.ResolveVariables(s.Policy.Env, s.CallerEnv), "JAVA_HOME")}
	for _, m := range s.View.Mounts {
		if (m.Kind == view.Toolchain || m.Kind == view.Read) && m.IsDir() {
			homes = append(homes, m.Dest, m.Dest+"/lib/jvm") // conda has its JDK in the second
		}
	}
	installed, _ := filepath.Glob("/usr/lib/jvm/*")
	homes = append(append(homes, installed...), s.CallerVariable("JAVA_HOME"))
	for _, dir := range filepath.SplitList(s.CallerVariable("PATH")) {
		if hostpath.IsRegularFile(dir + "/java") {
			java, _ := filepath.EvalSymlinks(dir + "/java")
			return append(homes, filepath.Dir(filepath.Dir(java)))
		}
	}
	return homes
}

func (s *sandbox) showsJavaHome(dir string) bool {
	return s.View.Shows(dir) && hostpath.IsRegularFile(dir+"/lib/security/cacerts")
}

// firstSystemFile returns the real path of the first that the sandbox has from its root, or read-only from the host.
func (s *sandbox) firstSystemFile(candidates []string) string {
	for _, path := range candidates {
		if s.Root != nil {
			if real := s.resolveInRoot(path); real != "" {
				return real
			}
		}
		if found := s.View.ResolveReadOnlyFiles([]string{path}); found != nil {
			return found[0]
		}
	}
	return ""
}

// isRootsFile reports whether a path without links belongs to an image or --rootfs, and not to a share.
func (s *sandbox) isRootsFile(path string) bool { return s.Root != nil && s.View.Covering(path) == nil }

// vacantInRoot returns the paths at which lockrun may add a store. A box has none, since its package manager could not then install its own.
func (s *sandbox) vacantInRoot(paths ...string) []string {
	return slices.DeleteFunc(slices.Clone(paths), func(path string) bool {
		return s.InstallsPackages() || !s.isRootsFile(path) || s.Root.Resolve(path) != "" || hostpath.WithinAny(path, s.View.Masked...)
	})
}

// resolveInRoot returns a path without links, or "" if the root lacks it or something else covers it.
func (s *sandbox) resolveInRoot(path string) string {
	if path = s.Root.Resolve(path); path == "" || s.View.Covering(path) != nil || hostpath.WithinAny(path, s.View.Masked...) {
		return ""
	}
	return path
}
