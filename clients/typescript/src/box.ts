import { randomBytes } from "node:crypto";
import { isAbsolute } from "node:path";
import { PassThrough, type Readable } from "node:stream";
import { call, reportDespiteStatus, reportOf, resultOf, stdoutOf, succeeded } from "./call.js";
import { TimeoutError } from "./errors.js";
import type { Outcome } from "./exchange.js";
import {
  commandLine,
  flags,
  type ApplyOptions,
  type BoxOptions,
  type CallOptions,
  type CheckOptions,
  type CommandLimits,
  type CommandOptions,
  type Duration,
  type ExecOptions,
  type OutputOptions,
  type Pairs,
  type Repeated,
  type UpdateOptions,
  type UserOptions,
} from "./options.js";
import type { Address, BoxInfo, BoxStats, Cell, Change, FileEntry, ImageInfo, Job, Log } from "./reports.js";
import { Transcript, type Result } from "./result.js";
import type { Input, Sink } from "./streams.js";
import { callOnTerminal } from "./terminal.js";

export interface ShOptions extends CommandLimits, OutputOptions, CheckOptions, CallOptions {
  why?: boolean | undefined;
}

export interface CodeOptions extends Omit<CommandLimits, "cpuTime">, CallOptions {
  /** Start a new interpreter first, without the old one's variables. */
  restart?: boolean | undefined;
}

export interface LogOptions extends CallOptions {
  /** Go on until the job ends. */
  follow?: boolean | undefined;
  /** Leave out this many bytes of both streams together. */
  since?: number | undefined;
}

export interface ReadOptions extends UserOptions {
  /** Takes each piece as it comes. The bytes are then not kept. */
  onData?: Sink | undefined;
}

export interface ImportOptions extends UserOptions {
  keepOwners?: boolean | undefined;
}

export interface ExportOptions extends ReadOptions, ImportOptions {
  exclude?: Repeated | undefined;
}

export interface RemoveOptions extends UserOptions {
  recursive?: boolean | undefined;
  /** Ignore a missing path. */
  force?: boolean | undefined;
}

export interface ForkOptions extends CallOptions {
  /** Start from this snapshot, not from the files as they are. */
  from?: string | undefined;
  ttl?: Duration | undefined;
}

/** A sandbox that persists between commands. `await using` removes one that was created or forked here. */
export class Box implements AsyncDisposable {
  #isOwned = false;

  /** A box is only its name, since lockrun keeps all of its state. Use `attach` to check that it exists. */
  constructor(readonly name: string) {}

  /** Makes and starts a box. The options are the long flags of `lockrun box create`, in camel case. */
  static async create({ name, maxBoxes, ...options }: BoxOptions = {}): Promise<Box> {
    const env = maxBoxes === undefined ? undefined : { LOCKRUN_MAX_BOXES: String(maxBoxes) };
    const [box] = await Box.#make(name === undefined ? 1 : [name], options, (names) =>
      call("box create --json", names, options, { env }),
    );
    return box as Box;
  }

  /** Returns a box that exists, in whatever state it is. */
  static async attach(name: string, options: CallOptions = {}): Promise<Box> {
    const box = new Box(name);
    await box.inspect(options);
    return box;
  }

  /** Reports on every box, or on those that have all of the labels. */
  static async ls(options: CallOptions & { label?: Pairs | undefined } = {}): Promise<BoxInfo[]> {
    return reportOf(await call("box ls --json", [], options));
  }

  /** Reports what the named boxes use, or by default what every box does. */
  static async statsOf(names: Repeated = [], options: CallOptions = {}): Promise<BoxStats[]> {
    return reportOf(await call("box stats --json", [names].flat(), options));
  }

  /** Removes expired boxes, and what killed ones left behind. */
  static async gc(options: CallOptions = {}): Promise<{ expired: string[]; leftovers: number }> {
    return reportOf(await call("box gc --json", [], options));
  }

  static async #make(
    wanted: number | readonly string[],
    { signal }: CallOptions,
    make: (names: readonly string[]) => Promise<Outcome>,
  ): Promise<Box[]> {
    signal?.throwIfAborted();
    const isUnnamed = typeof wanted === "number";
    const names = isUnnamed ? Array.from({ length: wanted }, randomName) : wanted;
    const outcome = await make(names).catch(async (error: unknown) => {
      // The call was cut short, and nobody else could find these.
      if (isUnnamed) {
        await call("box rm --json --force", names, {}).catch(() => undefined);
      }
      throw error;
    });
    succeeded(outcome);
    return names.map((name) => {
      const box = new Box(name);
      box.#isOwned = true;
      return box;
    });
  }

  async [Symbol.asyncDispose](): Promise<void> {
    if (this.#isOwned) {
      await this.rm({ force: true });
    }
  }

  /** Runs a command in the box, and waits for it. */
  async exec(argv: readonly string[], { check, ...options }: ExecOptions = {}): Promise<Result> {
    const interactive = options.input !== undefined;
    return resultOf(await this.#command("exec", commandLine(argv), { ...options, interactive }), check);
  }

  /** Runs a script in the box's persistent shell, where `cd` and `export` carry over. */
  async sh(script: string, { check, ...options }: ShOptions = {}): Promise<Result> {
    return resultOf(await this.#command("sh", [], { ...options, input: script }), check);
  }

  /** Runs Python in the box's lasting interpreter. An exception there is the cell's `error`, and does not reject. */
  async code(source: string, options: CodeOptions = {}): Promise<Cell> {
    const outcome = await this.#command("code", [], { ...options, input: source });
    const cell = reportDespiteStatus<Cell>(outcome) ?? reportOf<Cell>(outcome);
    return { ...cell, messages: outcome.transcript.messages };
  }

  /** Runs an interactive shell on this process's own terminal. The result has no output. */
  async shell({ signal, ...options }: Omit<CommandOptions, "cpuTime" | "maxOutput"> = {}): Promise<Result> {
    return resultOf(await callOnTerminal(["box", "shell", "--json"], [...flags(options), "--", this.name], signal));
  }

  /** Starts a job, as `exec --detach` does, and returns its id. */
  async spawn(argv: readonly string[], options: CommandOptions & { tty?: boolean | undefined } = {}): Promise<string> {
    return reportOf<Job>(await this.#call("exec --detach", commandLine(argv), options)).id;
  }

  /** Reports on the box's jobs. */
  async jobs(options: CallOptions = {}): Promise<Job[]> {
    return reportOf(await this.#call("jobs", [], options));
  }

  /** Returns the exact bytes of a job's output, or passes them on as they come. */
  async logs(job: string, options: LogOptions & OutputOptions = {}): Promise<{ stdout: Buffer; stderr: Buffer }> {
    const { transcript } = await this.#call("logs --raw", [job], options);
    return { stdout: transcript.bytes("stdout"), stderr: transcript.bytes("stderr") };
  }

  /** Returns a job's output as text, with the offset to go on from. */
  async readLog(job: string, options: LogOptions = {}): Promise<Log> {
    return reportOf(await this.#call("logs", [job], options));
  }

  /** Writes to a job's stdin, and with `eof` closes it. */
  async send(job: string, data: Input = "", options: CallOptions & { eof?: boolean | undefined } = {}): Promise<void> {
    await this.#call("send", [job], { ...options, input: data });
  }

  /** Returns a job's result, without the output, which `logs` has. Rejects with `TimeoutError` if the job still runs. */
  async wait(
    job: string,
    { check, ...options }: CallOptions & CheckOptions & { timeout?: Duration | undefined } = {},
  ): Promise<Result> {
    const outcome = await this.#command("wait", [job], options);
    if (reportDespiteStatus<Job>(outcome)?.result === null) {
      throw new TimeoutError(`job ${job} of box ${this.name} is still running`);
    }
    const transcript = new Transcript();
    transcript.messages.push(...outcome.transcript.messages);
    return resultOf({ ...outcome, transcript }, check);
  }

  /** Ends a job and all that it started, or sends it another signal, such as "SIGINT". */
  async kill(job: string, killSignal: string | number = "SIGKILL", options: CallOptions = {}): Promise<void> {
    await this.#call("kill", [job, String(killSignal)], options);
  }

  /** Sets the size of a job's terminal. */
  async resize(job: string, columns: number, rows: number, options: CallOptions = {}): Promise<void> {
    await this.#call("resize", [job, `${columns}x${rows}`], options);
  }

  /** Returns a file's content, or passes it to `onData`. */
  async read(path: string, { onData, ...options }: ReadOptions = {}): Promise<Buffer> {
    return stdoutOf(await this.#call("read", [path], { ...options, onStdout: onData }));
  }

  /** Returns a file's content as a stream. Destroying the stream cancels the call. */
  readStream(path: string, { signal, ...options }: UserOptions = {}): Readable {
    const closed = new AbortController();
    const stream = new PassThrough({ signal }).on("close", () => closed.abort());
    this.read(path, { ...options, onData: stream, signal: closed.signal }).then(
      () => stream.end(),
      (error: Error) => stream.destroy(error),
    );
    return stream;
  }

  /** Replaces a file, completely or not at all, and makes its directories. */
  async write(path: string, data: Input, options: UserOptions = {}): Promise<void> {
    await this.#call("write", [path], { ...options, input: required(data) });
  }

  /** Lists a directory, sorted by name. */
  async files(path = ".", options: UserOptions = {}): Promise<FileEntry[]> {
    return reportOf(await this.#call("files", [path], options));
  }

  /** Describes a path. A symbolic link is followed only with `dereference`. */
  async stat(path: string, options: UserOptions & { dereference?: boolean | undefined } = {}): Promise<FileEntry> {
    return reportOf(await this.#call("stat", [path], options));
  }

  /** Makes a directory and its parents, unless it exists. */
  async mkdir(path: string, options: UserOptions = {}): Promise<FileEntry> {
    return reportOf(await this.#call("mkdir", [path], options));
  }

  /** Removes a file, a link or an empty directory, or with `recursive` a tree. */
  async remove(path: string, options: RemoveOptions = {}): Promise<void> {
    await this.#call("remove", [path], options);
  }

  /** Moves a file or a tree, as `mv` does. */
  async move(source: string, destination: string, options: UserOptions = {}): Promise<FileEntry> {
    return reportOf(await this.#call("move", [source, destination], options));
  }

  /** Copies a file or a tree into the box, as `docker cp` does. */
  async copyTo(hostPath: string, boxPath: string, options: UserOptions = {}): Promise<void> {
    succeeded(await call("box cp --json", [onHost(hostPath), `${this.name}:${boxPath}`], options));
  }

  /** Copies a file or a tree out of the box, as `docker cp` does. */
  async copyFrom(boxPath: string, hostPath: string, options: UserOptions = {}): Promise<void> {
    succeeded(await call("box cp --json", [`${this.name}:${boxPath}`, onHost(hostPath)], options));
  }

  /** Returns a directory as a tar, or passes that to `onData`. */
  async exportTar(path = ".", { onData, ...options }: ExportOptions = {}): Promise<Buffer> {
    return stdoutOf(await this.#call("export", [path], { ...options, onStdout: onData }));
  }

  /** Unpacks a tar in a directory. */
  async importTar(tar: Exclude<Input, string>, path = ".", options: ImportOptions = {}): Promise<void> {
    await this.#call("import", [path], { ...options, input: tar });
  }

  /** Returns an address on the host that reaches a port of the box. */
  async port(port: number | string, options: CallOptions = {}): Promise<Address> {
    return reportOf(await this.#call("port", [String(port)], options));
  }

  /** Stops publishing a port. */
  async closePort(port: number, options: CallOptions = {}): Promise<void> {
    await this.#call("port --close", [String(port)], options);
  }

  /** Replaces the hosts that the box may reach. With none, it cuts the network. */
  async allow(hosts: Repeated, options: CallOptions = {}): Promise<void> {
    await this.#call("allow", [hosts].flat(), options);
  }

  /** Lists what has changed in the box since it was made, by absolute path. */
  async diff(dir = "/", options: CallOptions = {}): Promise<Change[]> {
    return reportOf(await this.#call("diff", [dir], options));
  }

  /** Returns the same as a unified diff. */
  async patch(dir = "/", options: CallOptions = {}): Promise<Buffer> {
    return stdoutOf(await this.#call("diff --patch", [dir], options));
  }

  /** Writes the `cow` changes, or a part of them, to the host, and returns what it wrote. */
  async apply(options: ApplyOptions = {}): Promise<Change[]> {
    return reportOf(await this.#call("apply", [], options));
  }

  /** Saves the box's files under a tag, or deletes that snapshot. */
  async snapshot(tag: string, options: CallOptions & { delete?: boolean | undefined } = {}): Promise<void> {
    await this.#call("snapshot", [tag], options);
  }

  /** Returns the tags of the box's snapshots. */
  async snapshots(options: CallOptions = {}): Promise<string[]> {
    return reportOf(await this.#call("snapshot", [], options));
  }

  /** Returns the box's files to a snapshot, or to how they began. */
  async rollback(tag?: string, options: CallOptions = {}): Promise<void> {
    await this.#call("rollback", tag === undefined ? [] : [tag], options);
  }

  /** Makes a new box with this one's policy and files. */
  async fork({ name, ...options }: ForkOptions & { name?: string | undefined } = {}): Promise<Box> {
    const [box] = await this.forks(name === undefined ? 1 : [name], options);
    return box as Box;
  }

  /** Makes a number of forks, or one for each name, in one call. */
  async forks(wanted: number | readonly string[], options: ForkOptions = {}): Promise<Box[]> {
    return Box.#make(wanted, options, (names) => call("box fork --json", [this.name, ...names], options));
  }

  /** Saves the root filesystem as an image. */
  async commit(ref: string, options: CallOptions = {}): Promise<ImageInfo> {
    return reportOf(await this.#call("commit", [ref], options));
  }

  /** Reports on the box. */
  async inspect(options: CallOptions = {}): Promise<BoxInfo> {
    return reportOf(await this.#call("inspect", [], options));
  }

  /** Reports what the box uses. */
  async stats(options: CallOptions = {}): Promise<BoxStats> {
    const [stats] = await Box.statsOf(this.name, options);
    return stats as BoxStats;
  }

  /** Changes limits, lifetimes and labels at once, and shares from the next start. */
  async update(options: UpdateOptions): Promise<BoxInfo> {
    return reportOf(await this.#call("update", [], options));
  }

  /** Freezes the box's processes. */
  async pause(options: CallOptions = {}): Promise<void> {
    await this.#call("pause", [], options);
  }

  /** Lets a paused box run on. */
  async resume(options: CallOptions = {}): Promise<void> {
    await this.#call("resume", [], options);
  }

  /** Ends the box's processes, and keeps its files. */
  async stop(options: CallOptions = {}): Promise<void> {
    await this.#call("stop", [], options);
  }

  /** Starts a stopped box. */
  async start(options: CallOptions = {}): Promise<void> {
    await this.#call("start", [], options);
  }

  /** Removes the box and its files. `force` ends running commands, and ignores a missing box. */
  async rm(options: CallOptions & { force?: boolean | undefined } = {}): Promise<void> {
    await this.#call("rm", [], options);
  }

  async #call(verb: string, operands: readonly string[], options: object): Promise<Outcome> {
    return succeeded(await call(`box ${verb} --json`, [this.name, ...operands], options));
  }

  #command(verb: string, operands: readonly string[], options: object): Promise<Outcome> {
    return call(`box ${verb} --json`, [this.name, ...operands], options, { wantsResult: true });
  }
}

function randomName(): string {
  return `box-${randomBytes(6).toString("hex")}`;
}

/** Spells a path so that lockrun cannot take it for NAME:PATH. */
function onHost(path: string): string {
  if (path === "") {
    throw new TypeError("the host's path is empty");
  }
  return isAbsolute(path) ? path : `./${path}`;
}

/** Without this, a JavaScript caller's mistake would empty the file. */
function required(data: Input): Input {
  if (data === undefined) {
    throw new TypeError("the data to write is undefined");
  }
  return data;
}
