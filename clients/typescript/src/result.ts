import type { ResultReport } from "./reports.js";

/** How a command ended, and what it printed. */
export interface Result extends ResultReport {
  stdout: Buffer;
  stderr: Buffer;
  /** lockrun's own lines, so that `stderr` is the command's alone. */
  messages: string[];
  /** stdout and stderr in the order of their lines, then the messages, as one text to show to a model. */
  readonly output: string;
}

export type StreamName = "stdout" | "stderr";

/** What a call printed, in the order that it came. */
export class Transcript {
  readonly messages: string[] = [];
  readonly #runs: { stream: StreamName; pieces: Buffer[] }[] = [];

  add(stream: StreamName, piece: Buffer): void {
    const last = this.#runs.at(-1);
    if (last?.stream === stream) {
      last.pieces.push(piece);
    } else {
      this.#runs.push({ stream, pieces: [piece] });
    }
  }

  bytes(stream: StreamName): Buffer {
    return Buffer.concat(this.#runs.flatMap((run) => (run.stream === stream ? run.pieces : [])));
  }

  text(): string {
    const parts = [
      ...this.#runs.map((run) => Buffer.concat(run.pieces).toString()),
      ...this.messages.map((message) => `lockrun: ${message}\n`),
    ];
    return parts.map((part, i) => (part.endsWith("\n") || i === parts.length - 1 ? part : `${part}\n`)).join("");
  }
}

export function resultFrom(report: ResultReport, transcript: Transcript): Result {
  return {
    ...report,
    stdout: transcript.bytes("stdout"),
    stderr: transcript.bytes("stderr"),
    messages: transcript.messages,
    // It is decoded on demand, because binary output can exceed the longest string.
    get output(): string {
      return transcript.text();
    },
  };
}
