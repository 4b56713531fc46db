import { isUtf8 } from "node:buffer";
import { posix } from "node:path";
import { isDeepStrictEqual } from "node:util";
import { applyDiff, type Editor, type ToolOutputImage } from "@openai/agents-core";
import {
  Manifest,
  normalizeExposedPort,
  recordExposedPortEndpoint,
  SandboxApplyPatchDecodeError,
  SandboxApplyPatchPathError,
  SandboxUnsupportedFeatureError,
  SandboxWorkspaceReadNotFoundError,
  WorkspacePathPolicy,
  type ExecCommandArgs,
  type ExposedPortEndpoint,
  type ListDirectoryArgs,
  type MaterializeEntryArgs,
  type ReadFileArgs,
  type SandboxArchiveLimits,
  type SandboxDirectoryEntry,
  type SandboxExecResult,
  type SandboxSession,
  type SandboxSessionState,
  type SnapshotSpec,
  type ViewImageArgs,
  type WorkspaceArchiveData,
  type WorkspaceArchiveOptions,
  type WriteStdinArgs,
} from "@openai/agents-core/sandbox";
import {
  elapsedSeconds,
  formatExecResponse,
  imageOutputFromBytes,
  MAX_VIEW_IMAGE_BYTES,
  mergeManifestDelta,
  toUint8Array,
  truncateOutput,
} from "@openai/agents-core/sandbox/internal";
import {
  Box,
  NoSuchBoxError,
  NoSuchFileError,
  NotDirectoryError,
  PermissionDeniedError,
  SetupError,
  TimeoutError,
  type FileEntry,
  type UserOptions,
} from "../../index.js";
import { inShell } from "../shell.js";
import { checkArchive } from "./archive.js";
import { assertSupported, materialize, withShares } from "./manifest.js";

export interface LockrunSandboxSessionState extends SandboxSessionState {
  boxName: string;
  /** It is never serialized, since it may hold a store's credentials. */
  snapshotSpec?: SnapshotSpec | undefined;
}

/** A command that the model can still poll or type into. */
interface OpenJob {
  id: string;
  tty: boolean;
  readOffset: number;
}

// These two are the SDK's own defaults.
const EXEC_YIELD_MS = 10_000;
const WRITE_STDIN_YIELD_MS = 250;

const OWN_FAILURE = 125;
const CTRL_C = "\u0003";
// A manifest's users that the box does not know get ids from here on.
const FIRST_MANIFEST_UID = 20_000;

/** One box, as the SDK's capabilities use it. */
export class LockrunSandboxSession implements SandboxSession<LockrunSandboxSessionState> {
  readonly box: Box;
  readonly #jobs = new Map<number, OpenJob>();
  #archiveLimits: SandboxArchiveLimits | null | undefined;

  constructor(public state: LockrunSandboxSessionState) {
    this.box = new Box(state.boxName);
  }

  async running(): Promise<boolean> {
    try {
      return (await this.box.inspect()).state === "running";
    } catch (error) {
      if (error instanceof NoSuchBoxError) {
        return false;
      }
      throw error;
    }
  }

  async start(): Promise<void> {
    const { state } = await this.box.inspect();
    if (state !== "running") {
      await (state === "paused" ? this.box.resume() : this.box.start());
    }
  }

  /** Removes the box. */
  async close(): Promise<void> {
    await this.box.rm({ force: true });
  }

  supportsPty(): boolean {
    return true;
  }

  async exec({
    cmd,
    workdir,
    shell,
    login = true,
    tty = false,
    runAs,
    ...wait
  }: ExecCommandArgs): Promise<SandboxExecResult> {
    const started = Date.now();
    // The default shell is no login shell, because /etc/profile would take the host's toolchains off PATH.
    const argv = shell ? [shell, login ? "-lc" : "-c", cmd] : inShell(cmd);
    const options = { tty, env: this.state.environment, workdir: this.#resolve(workdir), ...(await this.#as(runAs)) };
    const job = { id: "", tty, readOffset: 0 };
    try {
      job.id = await this.box.spawn(argv, options);
    } catch (error) {
      // The SDK hides an error's text from the model, which could correct a wrong workdir or shell.
      if (error instanceof SetupError && error.code === "failed") {
        const output = `lockrun: ${error.message}\n`;
        return { output, stdout: "", stderr: output, wallTimeSeconds: elapsedSeconds(started), exitCode: OWN_FAILURE };
      }
      throw error;
    }
    return this.#poll(job, started, wait.yieldTimeMs ?? EXEC_YIELD_MS, wait.maxOutputTokens);
  }

  async execCommand(args: ExecCommandArgs): Promise<string> {
    return formatExecResponse(await this.exec(args));
  }

  async writeStdin({
    sessionId,
    chars = "",
    yieldTimeMs = WRITE_STDIN_YIELD_MS,
    maxOutputTokens,
  }: WriteStdinArgs): Promise<string> {
    const started = Date.now();
    const job = this.#jobs.get(sessionId);
    if (!job) {
      return formatExecResponse({ output: `there is no session ${sessionId}`, wallTimeSeconds: 0, exitCode: 1 });
    }
    try {
      await this.#type(job, chars);
    } catch (error) {
      // If the job has ended meanwhile, its last output is the answer.
      if ((await this.box.jobs()).some(({ id, state }) => id === job.id && state === "running")) {
        throw error;
      }
    }
    return formatExecResponse(await this.#poll(job, started, yieldTimeMs, maxOutputTokens));
  }

  async #type({ id, tty }: OpenJob, chars: string): Promise<void> {
    const text = tty ? chars : chars.replaceAll(CTRL_C, "");
    if (text !== "") {
      await this.box.send(id, text);
    }
    if (text !== chars) {
      await this.box.kill(id, "SIGINT");
    }
  }

  async #poll(job: OpenJob, started: number, yieldMs: number, maxOutputTokens?: number): Promise<SandboxExecResult> {
    // A timeout of 0 would wait for ever.
    const result = await this.box.wait(job.id, { timeout: Math.max(yieldMs, 1) / 1000 }).catch((error: unknown) => {
      if (!(error instanceof TimeoutError)) {
        throw error;
      }
    });
    const log = await this.box.readLog(job.id, { since: job.readOffset });
    job.readOffset = log.nextOffset;
    const sessionId = Number(job.id);
    if (result) {
      this.#jobs.delete(sessionId);
    } else {
      this.#jobs.set(sessionId, job);
    }
    const gap = log.outputTruncated ? "[earlier output was dropped]\n" : "";
    const separator = result?.output && /[^\n]$/.test(log.output) ? "\n" : "";
    const { text, originalTokenCount } = truncateOutput(
      gap + log.output + separator + (result?.output ?? ""),
      maxOutputTokens,
    );
    return {
      output: text,
      stdout: log.stdout,
      stderr: log.stderr,
      wallTimeSeconds: elapsedSeconds(started),
      originalTokenCount,
      ...(result ? { exitCode: result.exitCode } : { sessionId }),
    };
  }

  async readFile({ path, runAs, maxBytes = Infinity }: ReadFileArgs): Promise<Buffer> {
    const pieces: Buffer[] = [];
    let size = 0;
    try {
      for await (const piece of this.box.readStream(this.#resolve(path), await this.#as(runAs))) {
        pieces.push(piece);
        size += piece.length;
        if (size > maxBytes) {
          break;
        }
      }
    } catch (error) {
      throw inSdkTerms(error);
    }
    return Buffer.concat(pieces, Math.min(size, maxBytes));
  }

  async viewImage({ path, runAs }: ViewImageArgs): Promise<ToolOutputImage> {
    return imageOutputFromBytes(path, await this.readFile({ path, runAs, maxBytes: MAX_VIEW_IMAGE_BYTES + 1 }));
  }

  async listDir({ path, runAs }: ListDirectoryArgs): Promise<SandboxDirectoryEntry[]> {
    const resolved = this.#paths().resolve(path);
    const entries = await this.box.files(resolved.path, await this.#as(runAs)).catch((error: unknown) => {
      throw inSdkTerms(error);
    });
    return entries.map(({ name, type }) => ({
      name,
      path: posix.join(resolved.workspaceRelativePath ?? resolved.path, name),
      type: type === "directory" ? "dir" : type === "file" ? "file" : "other",
    }));
  }

  async pathExists(path: string, runAs?: string): Promise<boolean> {
    return (await this.#stat(this.#resolve(path), runAs)) !== undefined;
  }

  /** Tells whether the user can enter the directory. */
  async directoryExists(path: string, runAs?: string): Promise<boolean> {
    try {
      return (await this.#stat(`${this.#resolve(path)}/.`, runAs))?.type === "directory";
    } catch (error) {
      if (error instanceof PermissionDeniedError) {
        return false;
      }
      throw error;
    }
  }

  async #stat(path: string, runAs: string | undefined): Promise<FileEntry | undefined> {
    try {
      return await this.box.stat(path, { dereference: true, ...(await this.#as(runAs)) });
    } catch (error) {
      if (error instanceof NoSuchFileError || error instanceof NotDirectoryError) {
        return undefined;
      }
      throw error;
    }
  }

  createEditor(runAs?: string): Editor {
    const forWriting = (path: string): string => this.#paths().resolve(path, { forWrite: true }).path;
    return {
      createFile: async ({ path, diff }) => {
        if (await this.pathExists(path, runAs)) {
          throw new SandboxApplyPatchPathError(`${path} already exists`);
        }
        await this.box.write(forWriting(path), applyDiff("", diff, "create"), await this.#as(runAs));
      },
      updateFile: async ({ path, diff, moveTo }) => {
        const [source, destination, as] = [forWriting(path), forWriting(moveTo || path), await this.#as(runAs)];
        const content = await this.readFile({ path, runAs });
        if (!isUtf8(content)) {
          throw new SandboxApplyPatchDecodeError(`${path} is not UTF-8 text`);
        }
        const updated = applyDiff(content.toString(), diff);
        if (destination !== source) {
          if (await this.directoryExists(destination, runAs)) {
            throw new SandboxApplyPatchPathError(`${moveTo} is a directory`);
          }
          // Moving first keeps the file's mode.
          await this.box.move(source, destination, as);
        }
        await this.box.write(destination, updated, as);
      },
      deleteFile: async ({ path }) => this.box.remove(forWriting(path), await this.#as(runAs)),
    };
  }

  async materializeEntry({ path, entry, runAs }: MaterializeEntryArgs): Promise<void> {
    const { root, extraPathGrants } = this.state.manifest;
    const entries = { [posix.relative(root, this.#resolve(path))]: entry };
    await this.applyManifest(new Manifest({ root, entries, extraPathGrants }), runAs);
  }

  async applyManifest(addition: Manifest, runAs?: string): Promise<void> {
    assertSupported(addition);
    const merged = mergeManifestDelta(this.state.manifest, addition);
    if (!isDeepStrictEqual(withShares({}, merged), withShares({}, this.state.manifest))) {
      throw new SandboxUnsupportedFeatureError("lockrun cannot add a mount or a path grant to a running session");
    }
    const { root, extraPathGrants } = merged;
    await materialize(
      this.box,
      new Manifest({ root, entries: addition.entries, extraPathGrants }),
      await this.#as(runAs),
    );
    this.state.environment = { ...this.state.environment, ...(await addition.resolveEnvironment()) };
    // Another call may have added entries meanwhile.
    this.state.manifest = mergeManifestDelta(this.state.manifest, addition);
  }

  /** Returns the workspace as a tar, without its mounts and ephemeral entries. */
  async persistWorkspace(): Promise<Uint8Array> {
    const { manifest } = this.state;
    const mounts = manifest.mountTargets().map(({ mountPath }) => posix.relative(manifest.root, mountPath));
    const paths = [...manifest.ephemeralPersistencePaths(), ...mounts].filter((path) => !path.startsWith("../"));
    const exclude = paths.map((path) => `./${path.replace(/[\\*?[\]{}]/g, "\\$&")}`);
    return this.box.exportTar(manifest.root, { exclude, keepOwners: true });
  }

  /** Unpacks a tar over the workspace. */
  async hydrateWorkspace(data: WorkspaceArchiveData, options: WorkspaceArchiveOptions = {}): Promise<void> {
    const tar = Buffer.from(await toUint8Array(data));
    checkArchive(tar, options.archiveLimits === undefined ? this.#archiveLimits : options.archiveLimits);
    await this.box.importTar(tar, this.state.manifest.root, { keepOwners: true });
  }

  setArchiveLimits(limits?: SandboxArchiveLimits | null): void {
    this.#archiveLimits = limits;
  }

  async resolveExposedPort(port: number): Promise<ExposedPortEndpoint> {
    const { host, port: hostPort } = await this.box.port(normalizeExposedPort(port));
    return recordExposedPortEndpoint(this.state, { host, port: hostPort, tls: false }, port);
  }

  #paths(): WorkspacePathPolicy {
    const { root, extraPathGrants } = this.state.manifest;
    return new WorkspacePathPolicy({ root, extraPathGrants });
  }

  #resolve(path: string | undefined): string {
    return this.#paths().resolve(path).path;
  }

  async #as(runAs: string | undefined): Promise<UserOptions> {
    const index = this.state.manifest.users.findIndex(({ name }) => name === runAs);
    if (index < 0 || /^\d/.test(runAs ?? "")) {
      return { user: runAs };
    }
    const accounts = (await this.box.read("/etc/passwd")).toString().split("\n");
    return { user: accounts.some((line) => line.startsWith(`${runAs}:`)) ? runAs : FIRST_MANIFEST_UID + index };
  }
}

function inSdkTerms(error: unknown): unknown {
  return error instanceof NoSuchFileError ? new SandboxWorkspaceReadNotFoundError(error.message) : error;
}
