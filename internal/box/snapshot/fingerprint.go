package snapshot

import (
	"bytes"
	"crypto/sha256"
	"os"
	"slices"

	"github.com/lockrun/lockrun/internal/fstree"
)

// sourcesName is the file in which a shared layer lists the fingerprints of the files that were copied into it.
const sourcesName = "sources"

const fingerprintSize = 16

// fingerprint stands for a path, or for a file at a path as it was at one time. A later snapshot of the same
// box need not read a file whose fingerprint is in the layer that has its path. ctime.go says why that is sound.
type fingerprint [fingerprintSize]byte

// beneath returns the fingerprint of a name in the directory.
func (f fingerprint) beneath(name string) fingerprint { return hashOf(append(f[:], name...)) }

func (f fingerprint) ofFile(r *record) fingerprint {
	return hashOf(appendNumbers(appendStrings(f[:], r.name), int64(r.Inode), r.Size, r.Mtime.Sec, r.Mtime.Nsec, r.Ctime.Sec, r.Ctime.Nsec))
}

func hashOf(data []byte) fingerprint {
	sum := sha256.Sum256(data)
	return fingerprint(sum[:fingerprintSize])
}

func compareFingerprints(a, b fingerprint) int { return bytes.Compare(a[:], b[:]) }

// fingerprints are sorted once they are stored.
type fingerprints []fingerprint

func (list fingerprints) has(f fingerprint) bool {
	_, found := slices.BinarySearchFunc(list, f, compareFingerprints)
	return found
}

// readSources returns nothing for a layer whose list is lost, which only makes the next snapshot slower.
func readSources(layerDir string) (list fingerprints) {
	content, _ := os.ReadFile(layerDir + "/" + sourcesName)
	for ; len(content) >= fingerprintSize; content = content[fingerprintSize:] {
		list = append(list, fingerprint(content))
	}
	return list
}

func writeSources(layerDir string, list fingerprints) error {
	slices.SortFunc(list, compareFingerprints)
	content := make([]byte, 0, len(list)*fingerprintSize)
	for _, f := range list {
		content = append(content, f[:]...)
	}
	return fstree.WriteFile(layerDir+"/"+sourcesName, content, fstree.WriteOptions{Mode: 0o400})
}
