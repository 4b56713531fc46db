// The `lockrun serve` children of this thread. Each takes one call at a time.

import { spawn, type ChildProcess } from "node:child_process";
import { once } from "node:events";
import type { Socket } from "node:net";
import { text } from "node:stream/consumers";
import { isMainThread } from "node:worker_threads";
import { SetupError } from "./errors.js";
import { decode, type Frame } from "./frames.js";
import { findProgram, startFailure } from "./program.js";

const PROTOCOL = 1;
const MAX_IDLE = 8;
const SHOWN_STDERR = 2000;

/** How long a server waits for its next call before it exits. */
export const LINGER_SECONDS = 60;
// An older server could exit just as it is sent a call.
const REUSE_MS = (LINGER_SECONDS * 1000) / 2;

const idle: Server[] = [];

// Nothing can reap the children of a thread that has ended.
if (!isMainThread) {
  process.on("beforeExit", () => idle.splice(0).forEach((server) => void server.kill()));
}

/** What a server keeps from its start, and a later call must therefore have in common with it. */
function currentIdentity(): string {
  const { env, getuid, geteuid, getgid, getegid, getgroups } = process;
  return JSON.stringify([env.LOCKRUN_BIN, env.PATH, getuid?.(), geteuid?.(), getgid?.(), getegid?.(), getgroups?.()]);
}

export class Server {
  readonly #identity = currentIdentity();
  readonly #child: ChildProcess;
  readonly #stdin: Socket;
  readonly #pipes: Socket[];
  readonly #frames: AsyncGenerator<Frame, undefined>;
  readonly #exited: Promise<unknown>;
  readonly #stderr: Promise<string>;
  #idleSince = 0;

  /** Sends the frames that start a call to an idle server, or else to a new one. */
  static async begin(call: Buffer): Promise<Server> {
    const identity = currentIdentity();
    for (let server = idle.pop(); server; server = idle.pop()) {
      if (server.#identity === identity && Date.now() - server.#idleSince < REUSE_MS) {
        server.send(call);
        // A write to a server that has died fails at once, so the call has not begun.
        if (server.#stdin.writable) {
          server.#keepNodeAlive(true);
          return server;
        }
      }
      void server.kill();
    }
    const child = spawn(findProgram(), ["serve"]);
    if (child.pid === undefined) {
      const [error] = await once(child, "error");
      throw startFailure(error);
    }
    const server = new Server(child);
    server.send(call);
    return server;
  }

  private constructor(child: ChildProcess) {
    const [stdin, stdout, stderr] = child.stdio as unknown as [Socket, Socket, Socket];
    this.#child = child;
    this.#stdin = stdin;
    this.#pipes = [stdin, stdout, stderr];
    this.#frames = decode(stdout);
    this.#exited = new Promise((resolve) => child.once("exit", resolve));
    this.#stderr = text(stderr).catch(() => "");
    // A server that has died is noticed by the end of its frames.
    stdin.on("error", () => undefined);
    // A process that has changed its user may not signal its server, which also ends when its stdin does.
    child.on("error", () => stdin.destroy());
  }

  send(frames: Buffer): void {
    this.#stdin.write(frames);
  }

  async receive(): Promise<Frame> {
    const { value: frame } = await this.#frames.next();
    if (!frame) {
      await this.#exited;
      const cause = (await this.#stderr).slice(0, SHOWN_STDERR).trim();
      const { signalCode, exitCode } = this.#child;
      const ending = signalCode ? `was killed by ${signalCode}` : `exited with status ${exitCode}`;
      throw new SetupError([`lockrun serve ${ending}`, cause].filter(Boolean).join(": "));
    }
    if (frame.kind !== "h") {
      return frame;
    }
    const { protocol } = JSON.parse(frame.body.toString());
    if (protocol !== PROTOCOL) {
      throw new SetupError(`lockrun speaks protocol ${protocol}, and this client ${PROTOCOL}; upgrade the older one`);
    }
    return this.receive();
  }

  /** Keeps the server for another call. */
  release(): void {
    this.#idleSince = Date.now();
    this.#keepNodeAlive(false);
    if (idle.push(this) > MAX_IDLE) {
      void idle.shift()?.kill();
    }
  }

  /** Ends the server, and with it any call. */
  async kill(): Promise<void> {
    this.#child.ref();
    this.#child.kill("SIGKILL");
    await this.#exited;
    this.#pipes.forEach((pipe) => pipe.destroy());
  }

  #keepNodeAlive(keep: boolean): void {
    for (const handle of [this.#child, ...this.#pipes]) {
      handle[keep ? "ref" : "unref"]();
    }
  }
}
