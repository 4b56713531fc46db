package integration

import (
	"testing"

	"github.com/lockrun/lockrun/test/testbed"
)

// This box is written out from docs/formats.md, and needs no root. test/formats has boxes that releases wrote.
func TestBoxOfFormat1Opens(t *testing.T) {
	skipIfShort(t)
	c := newCaller(t)
	boxes := c.ownBoxes()
	b := c.nameBox()
	for name, content := range map[string]string{
		"box.json": `{"version": 1, "created": "2026-01-02T03:04:05Z", "environment": ["PATH=/usr/bin:/bin", "HOME=/home/sandbox"],
			"paths": {}, "isolation": "namespaces", "layers": [{"inside": "/workspace", "path": "files/workspace"}]}`,
		"policy.toml":          "version = 1\nworkdir = \"/workspace\"\nenv = [\"SET=yes\"]\ndisk = \"16G\"\n",
		"files/since":          "2026-01-02T03:04:05Z",
		"files/workspace/file": "work\n",
		"files/home/file":      "home\n",
		"jobs/7/job.json":      `{"id": "7", "command": ["true"], "tty": false, "state": "exited", "result": {"version": 1, "reason": "exit", "exit_code": 3}}`,
		"jobs/7/log.1":         "\x01\x04\x00\x00\x00out\n\x02\x04\x00\x00\x00err\n",
	} {
		testbed.WriteFile(t, boxes+"/"+b.name+"/"+name, content, 0o600)
	}
	b.do("diff").prints("A /workspace/file\n")
	b.do("logs", "7").prints("out\n").hasInStderr("err\n")
	b.do("wait", "7").exits(3)
	b.do("start").exits(0)
	b.exec("cat file ~/file; echo $SET", "--detach").prints("8\n")
	b.do("logs", "8", "-f").prints("work\nhome\nyes\n")
}
