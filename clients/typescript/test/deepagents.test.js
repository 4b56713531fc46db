import assert from "node:assert/strict";
import { readFileSync, writeFileSync } from "node:fs";
import { test } from "node:test";
import { BaseChatModel } from "@langchain/core/language_models/chat_models";
import { AIMessage } from "@langchain/core/messages";
import { BaseSandbox, createDeepAgent } from "deepagents";
import { Box, NoSuchBoxError } from "lockrun";
import { LockrunSandbox } from "lockrun/deepagents";
import "./support.js";

for (const name of ["LANGSMITH_TRACING", "LANGSMITH_TRACING_V2", "LANGCHAIN_TRACING", "LANGCHAIN_TRACING_V2"]) {
  process.env[name] = "false";
}

/** Calls one tool in each turn. A step can be a function of the last answer. */
class ScriptedModel extends BaseChatModel {
  #steps;

  constructor(steps) {
    super({});
    this.#steps = [...steps];
  }

  _llmType() {
    return "scripted";
  }

  bindTools() {
    return this;
  }

  async _generate(messages) {
    const step = this.#steps.shift();
    const [name, args] = (typeof step === "function" ? step(messages.at(-1).text) : step) ?? [];
    const message = new AIMessage({
      content: "done",
      tool_calls: name ? [{ id: `call-${messages.length}`, name, args }] : [],
    });
    return { generations: [{ text: "done", message }] };
  }
}

async function outputsOf(backend, steps) {
  const agent = createDeepAgent({ model: new ScriptedModel(steps), backend });
  const { messages } = await agent.invoke({ messages: [{ role: "user", content: "go" }] }, { recursionLimit: 200 });
  return messages.filter(({ type }) => type === "tool").map(({ text }) => text);
}

test("a deep agent's tools all work in the box", async () => {
  const backend = await LockrunSandbox.create();
  assert.ok(backend instanceof BaseSandbox);
  const path = "/workspace/app/main.sh";
  const [, , ran, read, listed, globbed, found, refused, spilled, recalled] = await outputsOf(backend, [
    ["write_file", { file_path: path, content: "echo old\n" }],
    ["edit_file", { file_path: path, old_string: "old", new_string: "new" }],
    ["execute", { command: "sh app/main.sh; [[ 1 ]] && echo bad >&2; exit 3" }],
    ["read_file", { file_path: path }],
    ["ls", { path: "/workspace" }],
    ["glob", { pattern: "**/*.sh" }],
    ["grep", { pattern: "new" }],
    ["write_file", { file_path: "/usr/planted", content: "x" }],
    ["execute", { command: "seq 50000" }],
    (answer) => [
      "read_file",
      { file_path: /\/large_tool_results\/[\w.-]*\w/.exec(answer)[0], offset: 24_999, limit: 1 },
    ],
  ]);
  assert.match(ran, /^new\nbad\n[^]*exit code 3/);
  assert.match(read, /echo new/);
  assert.match(listed, /\/workspace\/app\//);
  assert.equal(globbed, path);
  assert.match(found, /^\s*\/workspace\/app\/main.sh[^/]*echo new$/);
  assert.match(refused, /permission_denied/);
  assert.ok(spilled.length < 10_000);
  assert.match(recalled, /25000/);
  await backend.close();
  assert.deepEqual(await Box.ls(), []);
});

test("the box's policy holds, and the model is told of a limit", async () => {
  writeFileSync("shared", "host");
  const backend = await LockrunSandbox.create({ cow: ".", workdir: process.cwd(), timeout: 0.5, maxOutput: "1k" });
  const [edited, slow] = await outputsOf(backend, [
    ["execute", { command: "cat shared; echo box > shared" }],
    ["execute", { command: "sleep 60" }],
  ]);
  assert.match(edited, /^host/);
  assert.equal(readFileSync("shared", "utf8"), "host");
  assert.match(slow, /lockrun: [^]*exit code 124/);
  assert.equal((await backend.execute("seq 5000")).truncated, true);
});

test("each file of a transfer has its own outcome, and an attached box is left alone", async () => {
  const { name } = await Box.create();
  const backend = new LockrunSandbox(await Box.attach(name));
  const bytes = new Uint8Array([0, 255]);
  const uploads = await backend.uploadFiles(["/usr/x", "/tmp", "good", "good/x"].map((path) => [path, bytes]));
  assert.deepEqual(
    uploads.map(({ error }) => error),
    ["permission_denied", "is_directory", null, "invalid_path"],
  );
  assert.deepEqual(await backend.downloadFiles(["missing", "good"]), [
    { path: "missing", content: null, error: "file_not_found" },
    { path: "good", content: Buffer.from(bytes), error: null },
  ]);
  await backend.close();
  await new Box(name).rm();
  await assert.rejects(backend.downloadFiles(["good"]), NoSuchBoxError);
});
