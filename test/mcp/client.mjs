// Drives lockrun-mcp with the official TypeScript SDK. The Python tests go into each tool's details.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { dirname, join } from "node:path";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";

const { LOCKRUN_MCP: command, LOCKRUN_HOME } = process.env;
const boxes = () => JSON.parse(execFileSync(join(dirname(command), "lockrun"), ["box", "ls", "--json"]));
const client = new Client({ name: "test", version: "1.0.0" });
client.onerror = (error) => assert.match(error.message, /unknown message ID/); // the answer to a cancelled call

async function call(name, args = {}, options = {}) {
  const { content, isError = false } = await client.callTool({ name, arguments: args }, undefined, options);
  return { content, isError, text: content.map((block) => block.text ?? "").join("") };
}

await client.connect(new StdioClientTransport({ command, args: ["-m", "512M"], env: { LOCKRUN_HOME } }));
try {
  assert.match(client.getInstructions(), /512M of memory/);
  const names = (await client.listTools()).tools.map((tool) => tool.name);
  for (const name of ["run_command", "run_code", "read_file", "write_file", "diff", "snapshot", "rollback"]) {
    assert.ok(names.includes(name), name);
  }
  assert.equal(boxes().length, 1);

  await call("write_file", { path: "note.txt", content: "first €\n" });
  await call("snapshot");
  const ran = await call("run_command", { command: "cat note.txt; echo second >note.txt; echo oops >&2; exit 3" });
  assert.deepEqual([ran.text, ran.isError], ["first €\noops\nlockrun: exit status 3", true]);
  assert.match((await call("diff", { patch: true })).text, /^\+second$/m);
  await call("rollback");
  assert.equal((await call("read_file", { path: "note.txt" })).text, "first €\n");

  const gif = "R0lGODlhAQABAAAAACH5BAEKAAEALAAAAAABAAEAAAICTAEAOw==";
  await call("run_code", { code: `import base64; data = base64.b64decode("${gif}")` });
  assert.equal((await call("run_code", { code: "import pathlib; pathlib.Path('dot.gif').write_bytes(data)" })).text, "37");
  assert.deepEqual((await call("read_file", { path: "dot.gif" })).content, [{ type: "image", mimeType: "image/gif", data: gif }]);

  const abort = new AbortController();
  const held = call("run_command", { command: "exec 9>lock; flock 9; touch held; sleep 600" }, { signal: abort.signal });
  await call("run_command", { command: "until [ -e held ]; do sleep 0.01; done" });
  abort.abort();
  await assert.rejects(held);
  assert.equal((await call("run_command", { command: "flock -w 30 lock echo free" })).text, "free\n");
} finally {
  await client.close();
}
while (boxes().length > 0); // the client gives a server only two seconds to exit
