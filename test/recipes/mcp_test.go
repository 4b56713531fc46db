package recipes

import "github.com/lockrun/lockrun/test/testbed"

func confineMCPServer(u *user) {
	u.run("ln -s " + u.needPackages("mcp") + " ../node_modules").succeeds()
	u.write("../client.mjs", testbed.ReadFile(u.t, "testdata/mcp-client.mjs"))
	u.write("notes.txt", "a note")
	u.write(".env", "TOKEN=production")
	config := u.nextBlock()
	u.write(".mcp.json", config)

	u.run("node ../client.mjs").isQuiet().lacks("production").
		succeeds("read notes.txt: a note\n", "write new.txt: done\n", "read .env: failed\n", "write .mcp.json: failed\n")
	u.wantFile("new.txt", "written")
	u.wantFile(".mcp.json", config)

	u.write(".mcp.json", `{"mcpServers": {"files": {"command": "mcp-server-filesystem", "args": ["."]}}}`)
	u.run("node ../client.mjs").succeeds("read .env: TOKEN=production\n", "write .mcp.json: done\n")
}
