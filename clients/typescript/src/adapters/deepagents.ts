// A sandbox backend for deepagents.

import { posix } from "node:path";
import {
  BaseSandbox,
  type ExecuteResponse,
  type FileDownloadResponse,
  type FileOperationError,
  type FileUploadResponse,
  type GlobResult,
  type GrepResult,
} from "deepagents";
import { Box, BoxStateError, NoSuchBoxError, SetupError, type BoxOptions } from "../index.js";
import { inShell } from "./shell.js";

// deepagents moves long tool results and old messages to these, and a box on the host's system cannot write to /.
const SPILL_DIRECTORIES = ["/large_tool_results", "/conversation_history"];

const FILE_ERROR_OF_CODE: Record<string, FileOperationError> = {
  "no-such-file": "file_not_found",
  "permission-denied": "permission_denied",
  "is-a-directory": "is_directory",
};

/** Runs a deep agent's `execute` and file tools in a box. */
export class LockrunSandbox extends BaseSandbox implements AsyncDisposable {
  readonly id: string;

  constructor(readonly box: Box) {
    super();
    this.id = box.name;
  }

  /** Makes a box for the backend. By default a command gets two minutes, and 1 MiB of each stream is kept. */
  static async create({
    timeout = "2m",
    maxOutput = "1m",
    tmpfs = [],
    ...options
  }: BoxOptions = {}): Promise<LockrunSandbox> {
    // A tmpfs needs namespaces.
    const spill = options.isolation === "landlock" ? [] : SPILL_DIRECTORIES;
    return new this(await Box.create({ ...options, timeout, maxOutput, tmpfs: spill.concat(tmpfs) }));
  }

  async execute(command: string): Promise<ExecuteResponse> {
    const { output, exitCode, outputTruncated } = await this.box.exec(inShell(command));
    return { output, exitCode, truncated: outputTruncated };
  }

  // The tools search "/" by default, which here would be the whole system. That stands for the working directory.
  override async glob(pattern: string, path = "/"): Promise<GlobResult> {
    if (path !== "/") {
      return super.glob(pattern, path);
    }
    const { workdir } = await this.box.inspect();
    const found = await super.glob(pattern, workdir);
    return { ...found, files: found.files?.map((file) => ({ ...file, path: posix.resolve(workdir, file.path) })) };
  }

  override async grep(
    pattern: string,
    path = "/",
    glob?: string | null,
    maxCount?: number | null,
  ): Promise<GrepResult> {
    return super.grep(pattern, path === "/" ? (await this.box.inspect()).workdir : path, glob, maxCount);
  }

  async uploadFiles(files: [string, Uint8Array][]): Promise<FileUploadResponse[]> {
    const responses: FileUploadResponse[] = [];
    for (const [path, content] of files) {
      responses.push({ path, error: await this.box.write(path, content).then(() => null, fileErrorOf) });
    }
    return responses;
  }

  async downloadFiles(paths: string[]): Promise<FileDownloadResponse[]> {
    const responses: FileDownloadResponse[] = [];
    for (const path of paths) {
      try {
        responses.push({ path, content: await this.box.read(path), error: null });
      } catch (error) {
        responses.push({ path, content: null, error: fileErrorOf(error) });
      }
    }
    return responses;
  }

  /** Removes the box, unless it came from `Box.attach`. */
  async close(): Promise<void> {
    await this.box[Symbol.asyncDispose]();
  }

  async [Symbol.asyncDispose](): Promise<void> {
    await this.close();
  }
}

/** Names what went wrong with one file. A failure of the whole box is thrown. */
function fileErrorOf(error: unknown): FileOperationError {
  if (!(error instanceof SetupError) || error instanceof NoSuchBoxError || error instanceof BoxStateError) {
    throw error;
  }
  return FILE_ERROR_OF_CODE[error.code] ?? "invalid_path";
}
