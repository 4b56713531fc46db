// A call on this process's own terminal, which a server does not have.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtemp, readFile, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import type { Readable } from "node:stream";
import { text } from "node:stream/consumers";
import type { Outcome } from "./exchange.js";
import { findProgram, startFailure } from "./program.js";
import { Transcript } from "./result.js";

const MESSAGE_FD = 3;
const HANGUP_GRACE_MS = 1000;

export async function callOnTerminal(
  verb: readonly string[],
  args: readonly string[],
  signal?: AbortSignal,
): Promise<Outcome> {
  // Node's pipes are sockets, which --result cannot open by a path.
  const directory = await mkdtemp(join(tmpdir(), "lockrun-"));
  try {
    const path = join(directory, "result");
    const outcome = await runToEnd([...verb, `--result=${path}`, ...args], signal);
    const result = await readFile(path, "utf8").catch(() => "");
    return { ...outcome, result: result ? JSON.parse(result) : undefined };
  } finally {
    await rm(directory, { recursive: true });
  }
}

async function runToEnd(args: readonly string[], signal: AbortSignal | undefined): Promise<Outcome> {
  signal?.throwIfAborted();
  const child = spawn(findProgram(), args, {
    stdio: ["inherit", "inherit", "inherit", "pipe"],
    env: { ...process.env, LOCKRUN_MESSAGE_FD: String(MESSAGE_FD) },
  });
  if (child.pid === undefined) {
    const [error] = await once(child, "error");
    throw startFailure(error);
  }
  // A hangup ends an interactive shell, and lets lockrun restore the terminal's modes.
  const hangUp = (): void => {
    child.kill("SIGHUP");
    setTimeout(() => child.kill("SIGKILL"), HANGUP_GRACE_MS).unref();
  };
  signal?.addEventListener("abort", hangUp);
  const [messages, [status]] = await Promise.all([text(child.stdio[MESSAGE_FD] as Readable), once(child, "exit")]);
  signal?.removeEventListener("abort", hangUp);
  signal?.throwIfAborted();

  const outcome: Outcome = { status, transcript: new Transcript() };
  for (const line of messages.split("\n").filter(Boolean)) {
    if (line.startsWith("{")) {
      const { code, error: message } = JSON.parse(line);
      outcome.error = { code, message };
    } else {
      outcome.transcript.messages.push(line.replace(/^lockrun: /, ""));
    }
  }
  return outcome;
}
