package authority

import (
	"crypto/x509"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/lockrun/lockrun/internal/fstree/hostpath"
	"github.com/lockrun/lockrun/internal/sys/textfile"
)

const maxBundleSize = 4 << 20

// CallersRoots returns the authorities by which the gate verifies hosts: the system's, and those in the caller's files
// and directories. It reads the caller's at once, since the command may be able to write there. All parsing waits
// for the first use.
func CallersRoots(paths []string) func() *x509.CertPool {
	var bundles [][]byte
	var later []string
	for _, path := range slices.Compact(slices.Sorted(slices.Values(paths))) {
		if path == "/etc/ssl/certs" || slices.Contains(SystemBundles, path) {
			later = append(later, path)
		} else {
			bundles = append(bundles, readBundles(path)...)
		}
	}
	return sync.OnceValue(func() *x509.CertPool {
		system := "/etc/ssl/certs"
		if i := slices.IndexFunc(SystemBundles, hostpath.IsRegularFile); i >= 0 {
			system = SystemBundles[i]
		}
		if !slices.Contains(later, system) {
			later = append(later, system)
		}
		for _, path := range later {
			bundles = append(bundles, readBundles(path)...)
		}
		pool := x509.NewCertPool()
		for _, bundle := range bundles {
			pool.AppendCertsFromPEM(bundle)
		}
		bundles = nil
		return pool
	})
}

// readBundles reads a file, or each file of a directory. What cannot be read adds no trust.
func readBundles(path string) (bundles [][]byte) {
	files := []string{path}
	if !hostpath.IsRegularFile(path) {
		entries, _ := os.ReadDir(path)
		for _, entry := range entries {
			files = append(files, filepath.Join(path, entry.Name()))
		}
	}
	for _, file := range files {
		if hostpath.IsRegularFile(file) {
			content, _ := textfile.Read(file, maxBundleSize)
			bundles = append(bundles, content)
		}
	}
	return bundles
}
