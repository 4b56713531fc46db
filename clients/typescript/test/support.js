// Every test drives the real lockrun, which LOCKRUN_BIN names, with a LOCKRUN_HOME of its file's own.

import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { randomInt } from "node:crypto";
import {
  chmodSync,
  copyFileSync,
  mkdirSync,
  mkdtempSync,
  readdirSync,
  readFileSync,
  rmSync,
  symlinkSync,
  writeFileSync,
} from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { after, afterEach, beforeEach } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { Box, images } from "lockrun";

export const PACKAGE = fileURLToPath(new URL("..", import.meta.url));
export const CLIENT_URL = import.meta.resolve("lockrun");

const scratch = mkdtempSync(join(tmpdir(), "lockrun-ts-"));
chmodSync(scratch, 0o755);
const environment = {
  LOCKRUN_BIN: resolve(process.env.LOCKRUN_BIN ?? join(PACKAGE, "../../bin/lockrun")),
  LOCKRUN_HOME: join(scratch, "home"),
  PATH: "/usr/sbin:/usr/bin:/sbin:/bin",
};
Object.assign(process.env, environment);

export const camelCase = (name) => name.replace(/[-_](.)/g, (_, letter) => letter.toUpperCase());

export function newDirectory() {
  const path = mkdtempSync(join(scratch, "dir-"));
  chmodSync(path, 0o755);
  return path;
}

beforeEach(() => process.chdir(newDirectory()));

afterEach(async () => {
  Object.assign(process.env, environment);
  await Promise.all((await Box.ls()).map(({ name }) => new Box(name).rm({ force: true })));
});

after(async () => {
  await images.prune({ all: true });
  rmSync(scratch, { recursive: true });
});

/** Only root, or a user with subordinate ids, has a box with several users. */
export async function hasUsers(box) {
  return box.exec(["true"], { user: 20_000 }).then(
    () => true,
    () => false,
  );
}

/** Returns the tar of a root filesystem that holds busybox. */
export function busyboxTar() {
  const root = newDirectory();
  mkdirSync(join(root, "bin"));
  mkdirSync(join(root, "etc"));
  copyFileSync("/bin/busybox", join(root, "bin/busybox"));
  ["sh", "cat", "id"].forEach((applet) => symlinkSync("busybox", join(root, "bin", applet)));
  writeFileSync(join(root, "etc/motd"), "welcome\n");
  return execFileSync("tar", ["-c", "--owner=0", "--group=0", "-C", root, "."], { maxBuffer: Infinity });
}

export async function eventually(condition) {
  const deadline = Date.now() + 30_000;
  while (!(await condition())) {
    assert.ok(Date.now() < deadline, `this never came true: ${condition}`);
    await sleep(10);
  }
}

function processes() {
  return readdirSync("/proc")
    .filter((name) => /^\d+$/.test(name))
    .flatMap((pid) => {
      try {
        const parent = Number(/^PPid:\s*(\d+)/m.exec(readFileSync(`/proc/${pid}/status`, "utf8"))[1]);
        return [{ pid: Number(pid), parent, args: readFileSync(`/proc/${pid}/cmdline`, "utf8").split("\0") }];
      } catch {
        return [];
      }
    });
}

export const isRunning = (pid) => processes().some((found) => found.pid === pid && found.args[0] !== "");

export const serversOf = (pid) =>
  processes().flatMap((found) => (found.parent === pid && found.args[1] === "serve" ? [found.pid] : []));

/** Returns a command whose two processes, one in a session of its own, can be counted from the host. */
export function sleepers() {
  const seconds = `120.${randomInt(1e9)}`;
  return {
    argv: ["sh", "-c", `setsid sleep ${seconds} & sleep ${seconds}`],
    count: () => processes().filter(({ args }) => args[0] === "sleep" && args[1] === seconds).length,
  };
}

/** Starts another Node process, whose script has this package as `lockrun`. */
export function startNode(script, url = CLIENT_URL) {
  const source = `import * as lockrun from ${JSON.stringify(url)};\n${script}`;
  return spawn(process.execPath, ["--input-type=module", "-e", source], { stdio: ["pipe", "pipe", "inherit"] });
}
