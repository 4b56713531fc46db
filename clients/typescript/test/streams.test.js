import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { createReadStream, createWriteStream, readFileSync, writeFileSync } from "node:fs";
import { PassThrough, Readable } from "node:stream";
import { buffer } from "node:stream/consumers";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { Box, NoSuchFileError, run } from "lockrun";
import { eventually, serversOf, sleepers } from "./support.js";

const LARGE = randomBytes(3 << 20);

test("input can be text, bytes, or any kind of stream", async () => {
  const box = await Box.create();
  writeFileSync("large", LARGE);
  async function* pieces() {
    yield* [LARGE.subarray(0, 5), "", LARGE.subarray(5)];
  }
  for (const input of [LARGE, new Uint8Array(LARGE), createReadStream("large"), new Blob([LARGE]).stream(), pieces()]) {
    assert.ok((await box.exec(["cat"], { input })).stdout.equals(LARGE));
  }
  assert.equal((await box.exec(["cat"], { input: Readable.from(["é", "✓"]) })).output, "é✓");
  assert.equal((await box.exec(["cat"], { input: "" })).output, "");
});

test("input and output flow while the command runs, and unfinished input does not hold the call", async () => {
  const input = new PassThrough();
  const seen = [];
  const onStdout = (piece) => seen.push(String(piece)) === 1 && input.write("second\n");
  input.write("first\n");
  const result = await run(["sh", "-c", "read a; echo $a; read b; echo $b; echo kept >&2"], { input, onStdout });
  assert.deepEqual([seen, String(result.stdout), String(result.stderr)], [["first\n", "second\n"], "", "kept\n"]);
  assert.ok(input.destroyed);
});

test("a write whose input fails keeps the old content", async () => {
  const box = await Box.create();
  await box.write("file", "old");
  async function* failing() {
    yield LARGE;
    throw new Error("source broke");
  }
  await assert.rejects(box.write("file", failing()), /source broke/);
  await assert.rejects(box.write("file", createReadStream("missing")), { code: "ENOENT" });
  for (const data of [undefined, null, 7, Readable.from([{}])]) {
    await assert.rejects(box.write("file", data), TypeError);
  }
  assert.equal(String(await box.read("file")), "old");
  await eventually(async () => (await box.files()).length === 1);
});

test("output goes to a writable, which stays open", async () => {
  const box = await Box.create();
  await box.write("large", LARGE);
  const file = createWriteStream("copy");
  assert.equal((await box.read("large", { onData: file })).length, 0);
  assert.ok(file.writable && readFileSync("copy").equals(LARGE));
  file.close();
  await assert.rejects(box.read("large", { onData: createWriteStream("no/such/dir") }), { code: "ENOENT" });
});

test("a sink that waits holds the command up, and can be aborted", async () => {
  const box = await Box.create();
  const controller = new AbortController();
  let pieces = 0;
  const onStdout = () => new Promise(() => pieces++);
  const call = box.exec(["sh", "-c", "head -c 20000000 /dev/zero; touch finished"], {
    onStdout,
    signal: controller.signal,
  });
  await eventually(() => pieces > 0);
  await sleep(200);
  assert.deepEqual([pieces, await box.files()], [1, []]);
  controller.abort();
  await assert.rejects(call, { name: "AbortError" });
});

test("a sink that throws kills the command", async () => {
  const { argv, count } = sleepers();
  const onStdout = async () => {
    await eventually(() => count() === 2);
    throw new Error("sink broke");
  };
  await assert.rejects(run(["sh", "-c", `echo started; ${argv[2]}`], { onStdout }), /sink broke/);
  await eventually(() => count() === 0);
});

test("readStream gives the file or its error, and can be left early", async () => {
  const box = await Box.create();
  await box.write("large", LARGE);
  assert.ok((await buffer(box.readStream("large"))).equals(LARGE));
  await assert.rejects(buffer(box.readStream("missing")), NoSuchFileError);
  const servers = serversOf(process.pid);
  for await (const piece of box.readStream("large")) {
    assert.ok(piece.length < LARGE.length);
    break;
  }
  await eventually(() => serversOf(process.pid).length < servers.length);
});
