import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { mkdirSync, readdirSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { resolve } from "node:path";
import { test } from "node:test";
import { gzipSync } from "node:zlib";
import { Runner, RunState, setTracingDisabled, tool } from "@openai/agents";
import {
  filesystem,
  InMemoryRemoteSnapshotStore,
  Manifest,
  SandboxAgent,
  shell,
  urlForExposedPort,
} from "@openai/agents/sandbox";
import { assistantMessage, functionCall, modelResponder, ScriptedModel } from "@openai/agents/testing";
import { Box } from "lockrun";
import { LockrunSandboxClient } from "lockrun/openai-agents";
import { eventually, hasUsers, newDirectory } from "./support.js";

setTracingDisabled(true);

const PNG = Buffer.from("89504e470d0a1a0a", "hex");
const file = (content, more) => ({ type: "file", content, ...more });

let calls = 0;
const use = (name, args) => [functionCall(name, args, { callId: `call-${++calls}` })];
const exec = (cmd, more) => use("exec_command", { cmd, ...more });
const patch = (operation) => [{ type: "apply_patch_call", callId: `call-${++calls}`, status: "completed", operation }];

/** A step that types into the last session that the model was told of. */
const type = (chars, more) =>
  modelResponder(({ request }) => {
    const id = [...JSON.stringify(request.input).matchAll(/session ID (\d+)/g)].at(-1)[1];
    return use("write_stdin", { session_id: Number(id), chars, ...more });
  });

function agentWith(steps, options) {
  const model = new ScriptedModel([...steps, [assistantMessage("done")]]);
  return new SandboxAgent({ name: "coder", model, capabilities: [shell(), filesystem()], ...options });
}

const runAgent = (agent, sandbox, input = "go") =>
  new Runner({ tracingDisabled: true }).run(agent, input, { sandbox, maxTurns: 30 });

/** Runs an agent to its end, and returns what its tools told the model. */
async function outputsOf(agent, sandbox, input) {
  assert.equal((await runAgent(agent, sandbox, input)).finalOutput, "done");
  const answers = agent.model.lastCall.request.input.filter((item) => /_(result|output)$/.test(item.type));
  return answers.map(({ output, status }) => output?.text ?? output ?? status);
}

test("an agent runs commands and edits files in a box that goes with the run", async () => {
  writeFileSync("host-only", "secret");
  const defaultManifest = new Manifest({
    entries: { "src/main.sh": file("echo old\n"), "dot.png": file(PNG) },
    environment: { GREETING: "hello" },
  });
  const steps = [
    exec("echo $GREETING; sleep 0.02; [[ -x main.sh ]] && pwd >&2; exit 3", { workdir: "src" }),
    patch({ type: "update_file", path: "src/main.sh", diff: "@@\n-echo old\n+echo new\n", moveTo: "bin/main.sh" }),
    patch({ type: "create_file", path: "notes/a.txt", diff: "+note\n" }),
    patch({ type: "create_file", path: "notes/a.txt", diff: "+again\n" }),
    patch({ type: "create_file", path: "/tmp/outside", diff: "+x\n" }),
    use("view_image", { path: "dot.png" }),
    patch({ type: "delete_file", path: "dot.png" }),
    exec("bin/main.sh; find . -type f | sort; cat notes/a.txt"),
    exec(`cat ${resolve("host-only")}`),
    exec("seq 5000", { max_output_tokens: 50 }),
  ];
  const client = new LockrunSandboxClient();
  const [first, updated, , twice, outside, image, , listing, hidden, long] = await outputsOf(
    agentWith(steps, { defaultManifest }),
    { client },
  );
  assert.match(first, /exited with code 3\nOutput:\nhello\n\/workspace\/src\n/);
  assert.equal(updated, "completed");
  assert.match(twice, /already exists/);
  assert.match(outside, /escapes the workspace/);
  assert.match(JSON.stringify(image), new RegExp(`image/png;base64,${PNG.toString("base64")}`));
  assert.match(listing, /Output:\nnew\n.\/bin\/main.sh\n.\/notes\/a.txt\nnote$/);
  assert.match(hidden, /No such file/);
  assert.match(long, /Original token count: \d+[^]*tokens truncated[^]*5000\n$/);
  assert.deepEqual(await Box.ls(), []);
});

test("the run's options limit the box, and the model is told why a command ended", async () => {
  const [slow, lost] = await outputsOf(agentWith([exec("sleep 60"), exec("true", { workdir: "absent" })]), {
    client: new LockrunSandboxClient(),
    options: { timeout: 0.1 },
  });
  assert.match(slow, /code 124[^]*lockrun: /);
  assert.match(lost, /code 125[^]*absent/);
});

test("an agent types into a terminal, and interrupts a command that has none", async () => {
  const steps = [
    exec("tty; read name; echo hello $name", { tty: true, yield_time_ms: 0 }),
    type("world\n", { yield_time_ms: 20_000 }),
    type(""),
    exec("echo once; exec sleep 60", { yield_time_ms: 200 }),
    type("\u0003", { yield_time_ms: 20_000 }),
  ];
  const [opened, answered, gone, waiting, interrupted] = await outputsOf(agentWith(steps), {
    client: new LockrunSandboxClient(),
  });
  assert.match(opened, /running with session ID/);
  assert.match(opened + answered, /\/dev\/pts\/\d/);
  assert.match(answered, /exited with code 0[^]*hello world/);
  assert.match(gone, /no session/);
  assert.match(interrupted, /exited with code 130/);
  assert.equal((waiting + interrupted).match(/once/g).length, 1);
});

test("runAs applies to commands and to files, and owners survive a snapshot", async (t) => {
  const client = new LockrunSandboxClient({ snapshot: { type: "local", baseDir: newDirectory() } });
  const manifest = new Manifest({ users: ["alice"], entries: { "private.png": file(PNG, { permissions: 0o600 }) } });
  const session = await client.create(manifest);
  if (!(await hasUsers(session.box))) {
    return t.skip("this user has no subordinate ids");
  }
  const steps = [
    patch({ type: "create_file", path: "mine", diff: "+x\n" }),
    exec("id -u; stat -c %u mine"),
    use("view_image", { path: "private.png" }),
  ];
  const [, ids, image] = await outputsOf(agentWith(steps, { runAs: "alice", defaultManifest: manifest }), { session });
  assert.match(ids, /Output:\n20000\n20000\n/);
  assert.match(image, /PermissionDenied/);
  assert.deepEqual(await session.readFile({ path: "private.png" }), PNG);
  assert.match((await session.exec({ cmd: "id -un", runAs: "nobody" })).output, /^nobody/);

  const saved = await client.serializeSessionState(session.state);
  await session.close();
  const resumed = await client.resume(await client.deserializeSessionState(saved));
  assert.equal((await resumed.box.stat("mine")).uid, 20000);
});

test("a server that the agent starts is reached through its port", async () => {
  const session = await new LockrunSandboxClient().create(new Manifest({ entries: { "index.html": file("served") } }));
  await outputsOf(agentWith([exec("busybox httpd -f -p 8000", { yield_time_ms: 0 })]), { session });
  const url = urlForExposedPort(await session.resolveExposedPort(8000), "http");
  await eventually(async () => (await fetch(url).then((response) => response.text(), String)) === "served");
});

const parameters = { type: "object", properties: {}, required: [], additionalProperties: false };
const tools = [tool({ name: "deploy", description: "", parameters, needsApproval: true, execute: () => "deployed" })];

test("a run that waits for approval resumes from its saved state, in the same box", async () => {
  const agent = agentWith([exec("echo kept > /tmp/note"), use("deploy", {}), exec("cat /tmp/note")], { tools });
  const saved = (await runAgent(agent, { client: new LockrunSandboxClient() })).state.toString();
  const [{ name }] = await Box.ls();
  await new Box(name).stop();

  const state = await RunState.fromString(agent, saved);
  state.approve(state.getInterruptions()[0]);
  assert.match((await outputsOf(agent, { client: new LockrunSandboxClient() }, state)).at(-1), /Output:\nkept\n/);
  assert.deepEqual(await Box.ls(), []);
});

test("a run whose box expires while it waits goes on from its snapshot", async () => {
  const client = new LockrunSandboxClient({ snapshot: { type: "local", baseDir: newDirectory() } });
  const agent = agentWith([exec("echo kept > note"), use("deploy", {}), exec("cat note")], { tools });
  const { state } = await runAgent(agent, { client });
  const [{ name }] = await Box.ls();
  await new Box(name).rm();
  state.approve(state.getInterruptions()[0]);
  assert.match((await outputsOf(agent, { client }, state)).at(-1), /Output:\nkept\n/);
});

for (const kind of ["local", "remote"]) {
  test(`a ${kind} snapshot restores the workspace in a new box, without what is ephemeral`, async () => {
    const snapshot = { type: kind, baseDir: newDirectory(), store: new InMemoryRemoteSnapshotStore() };
    const client = new LockrunSandboxClient({ snapshot });
    const defaultManifest = new Manifest({
      entries: { "key[1]": file("secret", { ephemeral: true }), "docs/key[1]": file("public") },
      environment: { MODE: "test", TOKEN: { value: "hunter2", ephemeral: true } },
    });
    const session = await client.create(defaultManifest);
    await outputsOf(agentWith([exec("echo $TOKEN | wc -c > work")]), { session });
    await client.serializeSessionState(session.state);
    const saved = JSON.stringify(await client.serializeSessionState(session.state));
    await session.close();
    assert.doesNotMatch(saved, /hunter2|secret/);
    assert.equal(readdirSync(snapshot.baseDir).length, kind === "local" ? 1 : 0);

    const sessionState = await client.deserializeSessionState(JSON.parse(saved));
    await assert.rejects(new LockrunSandboxClient().resume(sessionState), { code: "snapshot_not_restorable" });
    const [listing] = await outputsOf(agentWith([exec("echo $MODE; cat work; find . -type f | sort")]), {
      client,
      sessionState,
    });
    assert.match(listing, /Output:\ntest\n8\n.\/docs\/key\[1\]\n.\/work\n$/);
    assert.deepEqual(await Box.ls(), []);
  });
}

test("saved state cannot name a box that was made for something else", async () => {
  const client = new LockrunSandboxClient();
  const state = { boxName: (await Box.create()).name, manifest: new Manifest() };
  await assert.rejects(client.resume(state), /was not made by/);
  await assert.rejects(client.delete(state), /was not made by/);
  assert.equal((await Box.ls()).length, 1);
});

test("a manifest's local files, repositories, mounts and grants reach the box", async () => {
  const [repository, mounted] = [newDirectory(), newDirectory()];
  mkdirSync("data/inner", { recursive: true });
  writeFileSync("data/inner/a", "a");
  mkdirSync(`${repository}/docs`);
  writeFileSync(`${repository}/docs/b`, "b");
  execFileSync("sh", ["-c", "git init -q && git add . && git -c user.name=t -c user.email=t@test commit -qm b"], {
    cwd: repository,
  });
  const session = await new LockrunSandboxClient({ label: { team: "x" } }).create(
    new Manifest({
      root: "/project",
      entries: {
        tree: { type: "local_dir", src: "data" },
        "deep/one": { type: "local_file", src: "data/inner/a" },
        manual: { type: "git_repo", repo: "file:///origin", subpath: "docs" },
        out: { type: "mount", source: mounted, readOnly: false },
        locked: { type: "dir", permissions: 0o500, children: { c: file("c") } },
      },
      extraPathGrants: [{ path: "/origin", hostPath: repository, readOnly: true }],
    }),
  );
  await session.materializeEntry({ path: "/project/late", entry: file("d") });
  const { output } = await session.exec({
    cmd: "cat tree/inner/a deep/one manual/b locked/c late > out/all; stat -c %a locked; touch /origin/x",
  });
  assert.match(output, /500\n/);
  assert.match(output, /Read-only/);
  assert.equal(readFileSync(`${mounted}/all`, "utf8"), "aabcd");
  assert.ok(!Buffer.from(await session.persistWorkspace()).includes("aabcd"));
  assert.deepEqual(await session.listDir({ path: "tree" }), [{ name: "inner", path: "tree/inner", type: "dir" }]);
  assert.deepEqual(
    [await session.directoryExists("tree"), await session.directoryExists("late"), await session.pathExists("late/x")],
    [true, false, false],
  );
  await assert.rejects(session.readFile({ path: "missing" }), { code: "workspace_read_not_found" });
  await assert.rejects(
    session.materializeEntry({ path: "more", entry: { type: "mount", source: mounted } }),
    /cannot add a mount/,
  );
  assert.equal((await session.box.inspect()).labels.team, "x");
});

test("a manifest that cannot be met is refused, and leaves no box", async () => {
  const outside = newDirectory();
  symlinkSync(outside, "link");
  const refusals = [
    [{ entries: { a: { type: "local_dir", src: outside } } }, /neither in the working directory/],
    [{ entries: { a: { type: "local_dir", src: "link" } } }, /neither in the working directory/],
    [{ entries: { a: { type: "s3_mount", bucket: "b" } } }, /can mount only/],
    [{ entries: { a: { type: "git_repo", repo: "file:///missing" } } }, /status 128/],
    [{ groups: [{ name: "staff" }] }, /groups/],
  ];
  for (const [manifest, message] of refusals) {
    await assert.rejects(new LockrunSandboxClient().create({ manifest }), message);
  }
  await assert.rejects(new LockrunSandboxClient().create({ snapshot: { type: "tape" } }), /type tape/);
  assert.deepEqual(await Box.ls(), []);
});

test("an archive is unpacked only within the limits", async () => {
  const session = await new LockrunSandboxClient().create(
    new Manifest({ entries: { a: file("x".repeat(600)), ["b".repeat(200)]: file("y") } }),
  );
  const tar = await session.persistWorkspace();
  await session.box.remove("a");
  for (const archiveLimits of [{ maxInputBytes: 512 }, { maxMembers: 1 }, { maxExtractedBytes: 600 }]) {
    await assert.rejects(session.hydrateWorkspace(tar, { archiveLimits }), new RegExp(Object.keys(archiveLimits)[0]));
  }
  await assert.rejects(session.hydrateWorkspace(gzipSync(tar), { archiveLimits: {} }), /plain tar/);
  assert.equal(await session.pathExists("a"), false);
  await session.hydrateWorkspace(tar, { archiveLimits: { maxMembers: 2, maxExtractedBytes: 601 } });
  assert.equal(await session.pathExists("a"), true);
});
