package engines_test

import (
	"crypto/sha256"
	"fmt"
	"os"
	"runtime"
	"testing"

	"github.com/lockrun/lockrun/test/testbed"
)

const image = "localhost/busybox:test"

// imageArchive returns a busybox image as `docker save` would write it. Its default command, /pause,
// idles, so it serves as a pod's pause image too.
func imageArchive(t *testing.T) string {
	archive := testbed.SharedDir(t) + "/image.tar"
	if _, err := os.Stat(archive); err == nil {
		return archive
	}
	root, parts, tar := testbed.Busybox(t), testbed.TempDir(t), client{"tar"}
	testbed.WriteFile(t, root+"/pause", "#!/bin/sh\ntrap 'exit 7' TERM\nsleep 10000 &\nwait\n", 0o755)
	testbed.WriteFile(t, root+"/no-interpreter", "#!/missing\n", 0o755)
	testbed.Must(t, os.Chmod(root+"/tmp", 0o777))
	tar.ok(t, "-C", root, "-cf", parts+"/layer.tar", ".")
	testbed.WriteFile(t, parts+"/config.json", fmt.Sprintf(`{"architecture": %q, "os": "linux",
		"config": {"Env": ["PATH=/bin"], "Cmd": ["/pause"]}, "rootfs": {"type": "layers", "diff_ids": ["sha256:%x"]}}`,
		runtime.GOARCH, sha256.Sum256([]byte(testbed.ReadFile(t, parts+"/layer.tar")))), 0o644)
	testbed.WriteFile(t, parts+"/manifest.json", `[{"Config": "config.json", "RepoTags": ["`+image+`"], "Layers": ["layer.tar"]}]`, 0o644)
	tar.ok(t, "-C", parts, "-cf", archive, "manifest.json", "config.json", "layer.tar")
	return archive
}
