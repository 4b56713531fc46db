package engines_test

import (
	"testing"

	"github.com/lockrun/lockrun/test/testbed"
)

// testCommittedBox has Docker load and run what `lockrun box commit` made of a box.
func testCommittedBox(t *testing.T, docker client) {
	const committed = "localhost/committed:test"
	dir := testbed.TempDir(t)
	lockrun := client{"env", "LOCKRUN_HOME=" + dir + "/store", testbed.Binary(t)}
	lockrun.ok(t, "image", "import", imageArchive(t), "base")
	lockrun.ok(t, "box", "create", "builder", "--image", "base")
	t.Cleanup(func() { lockrun.ok(t, "box", "rm", "--force", "builder") })
	lockrun.ok(t, "box", "exec", "builder", "--", "sh", "-ec",
		"rm -r /bin/vi /home; mkdir /home; echo built > /home/file; chown 1234:50 /home/file; chmod 4750 /home/file; ln /home/file /workspace/hard")
	lockrun.ok(t, "box", "commit", "builder", committed)
	lockrun.ok(t, "image", "export", committed, dir+"/image.tar")

	contains(t, docker.ok(t, "load", "--input", dir+"/image.tar"), committed)
	quickRun(docker).prints(t, "file built 4750 1234:50 2", committed, "sh", "-c",
		"test ! -e /bin/vi && ls /home && cat /workspace/hard && stat -c '%a %u:%g %h' /home/file")
	docker.prints(t, "[/pause] [PATH=/bin]", "inspect", "--format", "{{.Config.Cmd}} {{.Config.Env}}", committed)
}
