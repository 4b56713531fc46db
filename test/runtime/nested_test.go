package runtime_test

import (
	"testing"

	"github.com/lockrun/lockrun/test/testbed"
)

func TestDirectRunInsideAContainer(t *testing.T) {
	b := newBundle(t, `cat /private/secret; lockrun -- sh -c 'echo ran; cat /private/secret || echo refused'`)
	b.file("/private/secret", "outside\n")
	b.Process.Cwd = "/bin"
	b.bind(testbed.Binary(t), "/bin/lockrun", "ro")
	b.run().prints("outside ran refused")
}
