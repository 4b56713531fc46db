// The verbs and options that the shared cases leave out.

import assert from "node:assert/strict";
import { mkdirSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { resolve } from "node:path";
import { Readable } from "node:stream";
import { test } from "node:test";
import {
  Box,
  changes,
  check,
  CommandError,
  ConflictError,
  explain,
  homes,
  images,
  presets,
  run,
  TimeoutError,
} from "lockrun";
import { busyboxTar, eventually } from "./support.js";

const names = async () => (await Box.ls()).map(({ name }) => name);

test("options become flags, and a mistake is named", async () => {
  mkdirSync("out");
  const options = {
    write: { out: "/results" },
    env: { N: 1 },
    memory: 64 << 20,
    cpuTime: 2.5,
    strict: false,
    image: undefined,
  };
  await run(["sh", "-c", "echo $N > /results/n"], options);
  assert.equal(readFileSync("out/n", "utf8"), "1\n");
  assert.match(await explain([], options), /64M/);
  await assert.rejects(run(["true"], { gpu: [900, 901] }), /--gpu 900,901: /);
  for (const bad of [
    { json: true },
    { write: { out: "results" } },
    { env: { "A=B": "" } },
    { read: new Set(["a"]) },
    { env: { A: undefined } },
  ]) {
    await assert.rejects(run(["true"], bad), TypeError);
  }
  await assert.rejects(run("ls -l"), /argv is a list/);
  await assert.rejects(run(["echo", 1]), TypeError);
  await assert.rejects(run(["true"], { memroy: 1 }), { name: "SetupError", message: /memroy/ });
  await assert.rejects(run(["echo", "a\0b"]), { name: "SetupError" });
  await assert.rejects(run(["echo", "x".repeat(2 << 20)]), /too long/);
});

test("check turns a failure into an error whose text is safe for a terminal", async () => {
  const error = await run(["sh", "-c", String.raw`printf '\033[2Jbad\n' >&2; exit 3`], { check: true }).catch(
    (reason) => reason,
  );
  assert.ok(error instanceof CommandError);
  assert.match(error.message, /^the command ended with status 3 \(exit\)\n\\u\{1b\}\[2Jbad/);
  assert.equal(String(error.result.stderr), "\x1b[2Jbad\n");
});

test("disposing removes a box that was created or forked, but not one that was attached", async () => {
  const box = await Box.create({ name: "mine", label: { snake_case: "kept" } });
  assert.deepEqual((await box.inspect()).labels, { snake_case: "kept" });
  await assert.rejects(Box.create({ maxBoxes: 1 }), { name: "TooManyBoxesError" });
  await box.write("note", "then");
  await box.snapshot("then");
  await box.write("note", "now");
  const forks = await box.forks(2, { from: "then", ttl: "1h" });
  assert.deepEqual(await Promise.all(forks.map(async (fork) => String(await fork.read("note")))), ["then", "then"]);
  assert.deepEqual(await box.snapshots(), ["then"]);
  await box.snapshot("then", { delete: true });
  assert.deepEqual(await box.snapshots(), []);
  for (const disposable of [...forks, await Box.attach("mine")]) {
    await disposable[Symbol.asyncDispose]();
  }
  assert.deepEqual(await names(), ["mine"]);
  await box[Symbol.asyncDispose]();
  await assert.rejects(Box.attach("mine"), { name: "NoSuchBoxError" });
});

test("a box is paused, measured, and given ports and hosts", async () => {
  const box = await Box.create({ memory: "64m" });
  await box.pause();
  await assert.rejects(box.exec(["true"]), { name: "BoxStateError", code: "paused" });
  await box.resume();
  await box.update({ memory: "128m" });
  assert.equal((await box.stats()).memoryLimitBytes, 128 << 20);
  assert.deepEqual(
    (await Box.statsOf()).map(({ name }) => name),
    [box.name],
  );
  const { address } = await box.port(8000);
  await box.allow(["127.0.0.1:1"]);
  const { ports, allowHosts } = await box.inspect();
  assert.deepEqual([ports, allowHosts], [{ 8000: address }, ["127.0.0.1:1"]]);
  await box.closePort(8000);
  assert.deepEqual((await box.inspect()).ports, {});
  assert.deepEqual((await Box.gc()).expired, []);
});

test("a job is waited for, resized, followed and signalled", async () => {
  const box = await Box.create();
  const job = await box.spawn(["sh", "-c", "read line; stty size; exec sleep 60"], { tty: true });
  await assert.rejects(box.wait(job, { timeout: 0.01 }), TimeoutError);
  await box.resize(job, 100, 30);
  let followed = "";
  const following = box.logs(job, { follow: true, onStdout: (piece) => (followed += piece) });
  await box.send(job, "\n");
  await eventually(() => followed.includes("30 100"));
  await box.kill(job, "SIGTERM");
  await following;
  await assert.rejects(
    box.wait(job, { check: true }),
    ({ result }) => result.signal === 15 && result.stdout.length === 0,
  );
  assert.equal(String((await box.logs(job)).stdout), followed);
  assert.equal((await box.jobs())[0].result.exitCode, 143);
});

test("trees are copied and archived", async () => {
  const box = await Box.create();
  mkdirSync("a:b");
  writeFileSync("a:b/kept", "1");
  writeFileSync("a:b/left.log", "2");
  await box.copyTo("a:b", "tree");
  await box.importTar(await box.exportTar("tree", { exclude: "*.log" }), "copy");
  await box.copyFrom("copy", "-");
  assert.deepEqual(readdirSync("-"), ["kept"]);
  await assert.rejects(box.copyFrom("copy", ""), TypeError);
});

test("a box's changes are shown and applied in parts", async () => {
  const box = await Box.create({ cow: ".", workdir: "." });
  await box.sh("echo new > a; echo new > b");
  assert.match(String(await box.patch(process.cwd())), /\+\+\+ b\/a\n/);
  await assert.rejects(box.apply({ only: [] }), /only is empty/);
  assert.deepEqual(
    (await box.apply({ except: "b" })).map(({ path }) => path),
    ["a"],
  );
  assert.deepEqual(readdirSync("."), ["a"]);
});

test("kept changes are shown, applied and discarded", async () => {
  const { kept, changes: listed } = await run(["touch", "a", "b", ".envrc"], { cow: ".", apply: "keep" });
  assert.deepEqual(
    listed.filter(({ runsOnHost }) => runsOnHost).map(({ path }) => path),
    [".envrc"],
  );
  assert.match(String(await changes.patch(kept)), /b\/a\n/);
  writeFileSync("b", "host");
  assert.deepEqual((await changes.show(kept)).conflicts, [resolve("b")]);
  await assert.rejects(changes.apply(kept), ConflictError);
  await assert.rejects(changes.apply(undefined), TypeError);
  assert.deepEqual(
    (await changes.apply(kept, { only: "a" })).map(({ path }) => path),
    ["a"],
  );
  assert.deepEqual(
    (await changes.ls()).map(({ id, count }) => [id, count]),
    [[kept, 2]],
  );
  await changes.discard(kept);
  assert.deepEqual(await changes.ls(), []);
});

test("an image is imported, run, committed, exported and removed", async () => {
  const { id } = await images.importTar(Readable.from([busyboxTar()]), "base:1");
  assert.equal(String((await run(["cat", "/etc/motd"], { image: "base:1", pull: "never" })).stdout), "welcome\n");
  const box = await Box.create({ image: "base:1", pull: "never" });
  await box.write("/etc/motd", "changed");
  const committed = await box.commit("next:1");
  assert.notEqual(committed.id, id);
  await box.rm();
  await images.exportTar("next:1", { output: "next.tar" });
  assert.ok((await images.exportTar("next:1")).equals(readFileSync("next.tar")));
  assert.deepEqual((await images.rm("next:1")).images, [committed.id]);
  assert.equal((await images.importFile("next.tar", "again:1")).id, committed.id);
  assert.equal((await images.ls()).length, 2);
  assert.ok((await images.prune({ all: true })).freedBytes > 0);
  await assert.rejects(images.pull("Not A Name"), { name: "SetupError", message: /^pull Not A Name/ });
});

test("presets, homes and the host's check are reported", async () => {
  assert.ok((await presets.ls()).some(({ name }) => name === "project"));
  assert.match((await presets.show("project")).text, /home = "project"/);
  await run(["true"], { home: "project" });
  const [{ id, project }] = await homes.ls();
  assert.equal(project, process.cwd());
  assert.deepEqual([await homes.prune(), await homes.rm()], [[], [id]]);
  assert.ok((await check()).checks.some(({ name }) => name === "seccomp"));
});
