// Starts the server that .mcp.json names, as an agent would, and prints the outcome of some calls.
import { readFileSync } from "node:fs";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";

const { mcpServers } = JSON.parse(readFileSync(".mcp.json", "utf8"));
const client = new Client({ name: "recipes", version: "1.0.0" });
await client.connect(new StdioClientTransport(mcpServers.files));

for (const path of ["notes.txt", ".env"]) {
  const result = await client.callTool({ name: "read_text_file", arguments: { path } });
  console.log(`read ${path}: ${result.isError ? "failed" : result.content[0].text}`);
}
for (const path of ["new.txt", ".mcp.json"]) {
  const result = await client.callTool({ name: "write_file", arguments: { path, content: "written" } });
  console.log(`write ${path}: ${result.isError ? "failed" : "done"}`);
}
await client.close();
