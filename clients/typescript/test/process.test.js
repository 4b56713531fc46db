// What becomes of the client's children.

import assert from "node:assert/strict";
import { once } from "node:events";
import { copyFileSync, cpSync, existsSync, mkdirSync, rmdirSync, symlinkSync, writeFileSync } from "node:fs";
import { join, resolve } from "node:path";
import { text } from "node:stream/consumers";
import { test } from "node:test";
import { Worker } from "node:worker_threads";
import { available, Box, run, SetupError, UnavailableError } from "lockrun";
import { CLIENT_URL, eventually, isRunning, newDirectory, PACKAGE, serversOf, sleepers, startNode } from "./support.js";

function startWorker(script) {
  const source = `import * as lockrun from ${JSON.stringify(CLIENT_URL)};
    import { parentPort } from "node:worker_threads";
    ${script}`;
  return new Worker(new URL(`data:text/javascript,${encodeURIComponent(source)}`));
}

function useProgram(script) {
  writeFileSync("program", `#!/bin/sh\n${script}\n`, { mode: 0o755 });
  process.env.LOCKRUN_BIN = resolve("program");
}

test("calls in turn share one server, and calls at once do not wait for each other", async () => {
  const box = await Box.create();
  const servers = serversOf(process.pid);
  await box.write("a", "1");
  await box.read("a");
  assert.deepEqual(serversOf(process.pid), servers);

  const meet = (i) =>
    box.exec(["sh", "-c", `touch ${i}.here; until [ $(ls *.here | wc -l) = 12 ]; do sleep 0.05; done; echo ${i}`]);
  const numbers = [...Array(12).keys()];
  const results = await Promise.all(numbers.map(meet));
  assert.deepEqual(
    results.map(({ stdout }) => Number(stdout)),
    numbers,
  );
  await eventually(() => serversOf(process.pid).length === 8);
});

test("each call has the present environment, directory and umask", async () => {
  await run(["true"]);
  process.chdir(newDirectory());
  process.env.LATE = "value";
  const umask = process.umask(0o027);
  const { stdout } = await run(["sh", "-c", "echo $LATE $PWD $(umask)"], { env: ["LATE"] }).finally(() =>
    process.umask(umask),
  );
  assert.equal(String(stdout), `value ${process.cwd()} 0027\n`);
});

test("a box works from a deleted directory", async () => {
  const box = await Box.create();
  const gone = newDirectory();
  process.chdir(gone);
  rmdirSync(gone);
  assert.equal((await box.exec(["pwd"])).output, "/workspace\n");
});

test("an idle server neither keeps Node alive nor outlives it", async () => {
  const node = startNode(`await lockrun.run(["true"]); console.log("idle"); process.stdin.resume();`);
  await once(node.stdout, "data");
  const [server] = serversOf(node.pid);
  assert.ok(server);
  node.stdin.end();
  assert.deepEqual(await once(node, "exit", { signal: AbortSignal.timeout(20_000) }), [0, null]);
  await eventually(() => !isRunning(server));
});

test("aborting kills the command and all that it started", async () => {
  const box = await Box.create();
  for (const start of [run, box.exec.bind(box)]) {
    const { argv, count } = sleepers();
    const controller = new AbortController();
    const call = start(argv, { signal: controller.signal });
    await eventually(() => count() === 2);
    controller.abort(new Error("enough"));
    await assert.rejects(call, /enough/);
    await eventually(() => count() === 0);
  }
  await assert.rejects(box.write("never", "", { signal: AbortSignal.abort() }), { name: "AbortError" });
  assert.deepEqual(await box.files(), []);
});

test("an aborted create leaves no box that nobody could name", async () => {
  for (const ms of [1, 5, 10, 20, 40]) {
    const box = await Box.create({ signal: AbortSignal.timeout(ms) }).catch((error) =>
      assert.equal(error.name, "TimeoutError"),
    );
    await box?.rm();
    assert.deepEqual(await Box.ls(), []);
  }
});

test("a killed client leaves no server and no command", async () => {
  const box = await Box.create();
  const { argv, count } = sleepers();
  const node = startNode(
    `const argv = ${JSON.stringify(argv)}; lockrun.run(argv); new lockrun.Box("${box.name}").exec(argv);`,
  );
  await eventually(() => count() === 4);
  const servers = serversOf(node.pid);
  assert.equal(servers.length, 2);
  node.kill("SIGKILL");
  await eventually(() => count() === 0 && !servers.some(isRunning));
});

test("a killed server fails its call, and an idle one fails none", async () => {
  const box = await Box.create();
  const { argv, count } = sleepers();
  const call = box.exec(argv);
  await eventually(() => count() === 2);
  const killServers = () => serversOf(process.pid).filter((pid) => process.kill(pid, "SIGKILL"));
  killServers();
  await assert.rejects(call, { name: "SetupError", message: /killed by SIGKILL/ });
  await eventually(() => count() === 0);

  await box.inspect();
  const killed = killServers();
  assert.equal(killed.length, 1);
  // This wait blocks the event loop, so the client has had no word of the death.
  while (killed.some(isRunning));
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 200);
  assert.equal((await box.exec(["echo", "again"])).output, "again\n");
});

test("calls run as the new user once the process has changed its own", { skip: process.getuid() !== 0 }, async () => {
  copyFileSync(process.env.LOCKRUN_BIN, "lockrun");
  process.env.LOCKRUN_BIN = resolve("lockrun");
  writeFileSync("policy.toml", "", { mode: 0o600 });
  const node =
    startNode(`const explain = () => lockrun.explain([], { policy: "policy.toml" }).then(() => "read", String);
    console.log(await explain());
    process.setuid(65534);
    console.log(await explain());`);
  const [output, ending] = await Promise.all([text(node.stdout), once(node, "exit")]);
  assert.match(output, /^read\n.*permission denied/);
  assert.deepEqual(ending, [0, null]);
});

test("a worker that ends reaps its servers", async () => {
  const before = serversOf(process.pid);
  const worker = startWorker(
    `parentPort.postMessage((await lockrun.run(["echo", "hi"])).output); parentPort.once("message", () => {});`,
  );
  assert.deepEqual(await once(worker, "message"), ["hi\n"]);
  const [server] = serversOf(process.pid).filter((pid) => !before.includes(pid));
  assert.ok(server);
  worker.postMessage("end");
  await once(worker, "exit");
  assert.ok(!existsSync(`/proc/${server}`));
});

test("a terminated worker's command dies", async () => {
  const before = serversOf(process.pid);
  const { argv, count } = sleepers();
  const worker = startWorker(`await lockrun.run(${JSON.stringify(argv)});`);
  await eventually(() => count() === 2);
  await worker.terminate();
  await eventually(() => count() === 0 && serversOf(process.pid).every((pid) => before.includes(pid)));
});

test("the program is LOCKRUN_BIN, then the package's own, then the one on PATH", async () => {
  const real = process.env.LOCKRUN_BIN;
  cpSync(join(PACKAGE, "dist"), "copy/dist", { recursive: true });
  cpSync(join(PACKAGE, "package.json"), "copy/package.json");
  const client = await import(resolve("copy/dist/index.js"));
  const place = (directory) => {
    mkdirSync(directory);
    writeFileSync(`${directory}/lockrun`, `#!/bin/sh\necho ${directory} >&2; exit 3\n`, { mode: 0o755 });
    return resolve(directory);
  };

  delete process.env.LOCKRUN_BIN;
  process.env.PATH = resolve("nowhere");
  await assert.rejects(client.Box.ls(), { name: "UnavailableError", message: /PATH.*LOCKRUN_BIN/ });
  process.env.PATH = place("on-path");
  await assert.rejects(client.Box.ls(), /status 3: on-path/);
  place("copy/bin");
  await assert.rejects(client.Box.ls(), /status 3: copy\/bin/);
  symlinkSync(real, "named");
  process.env.LOCKRUN_BIN = resolve("named");
  assert.deepEqual(await client.Box.ls(), []);
});

test("available tells whether the program is there", async () => {
  assert.equal(await available(), true);
  process.env.LOCKRUN_BIN = resolve("missing");
  assert.equal(await available(), false);
  await assert.rejects(run(["true"]), UnavailableError);
});

test("a server of another protocol is refused", async () => {
  useProgram(String.raw`printf 'h\0\0\0\016{"protocol":2}'; exec cat >/dev/null`);
  await assert.rejects(Box.ls(), (error) => error instanceof SetupError && /protocol 2/.test(error.message));
});

test("shell runs on the process's own terminal", async () => {
  const box = await Box.create();
  writeFileSync(
    "shell.mjs",
    `import { Box } from "${CLIENT_URL}"; console.log("status", (await new Box("${box.name}").shell()).exitCode);`,
  );
  const node = startNode(`import { spawnSync } from "node:child_process";
    spawnSync("script", ["-qec", process.execPath + " shell.mjs", "/dev/null"], { stdio: "inherit" });`);
  await once(node.stdout, "data");
  node.stdin.write("tty; exit 7\n");
  assert.match(await text(node.stdout), /\/dev\/pts\/\d+[^]*status.*7/);
  node.stdin.end();
});
