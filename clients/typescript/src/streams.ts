// The caller's ends of a call: where its input comes from, and where its output goes.

import { Readable } from "node:stream";
import { ReadableStream } from "node:stream/web";
import { promisify } from "node:util";

/** Text, bytes, or a stream of either. A stream is destroyed when the call ends. */
export type Input = string | Uint8Array | AsyncIterable<string | Uint8Array>;

/** A function, whose promise is awaited if it returns one, or a stream, which is not ended. */
export type Sink = ((piece: Buffer) => unknown) | NodeJS.WritableStream;

const PIECE_SIZE = 256 * 1024;

/** Reads an input in pieces that fit a frame. */
export class Source {
  readonly #stream: Readable | undefined;
  readonly #chunks: AsyncIterator<unknown> | undefined;
  #unread: Uint8Array = Buffer.alloc(0);

  constructor(input: Input) {
    if (typeof input === "object" && input !== null && Symbol.asyncIterator in input) {
      // An error reaches the call through a read, and must not end the process if there is none.
      this.#stream = readableOf(input).on("error", () => undefined);
      this.#chunks = this.#stream[Symbol.asyncIterator]();
    } else {
      this.#unread = bytesOf(input);
    }
  }

  /** Returns the next piece, which is empty at the end. */
  async read(): Promise<Uint8Array> {
    while (this.#unread.length === 0 && this.#chunks) {
      const chunk = await this.#chunks.next();
      if (chunk.done) {
        break;
      }
      this.#unread = bytesOf(chunk.value);
    }
    const piece = this.#unread.subarray(0, PIECE_SIZE);
    this.#unread = this.#unread.subarray(PIECE_SIZE);
    return piece;
  }

  close(): void {
    this.#stream?.destroy();
  }
}

/** Unlike an iterator, a Readable can be closed while a read is waiting. */
function readableOf(input: AsyncIterable<unknown>): Readable {
  if (input instanceof Readable) {
    return input;
  }
  return input instanceof ReadableStream ? Readable.fromWeb(input, { objectMode: true }) : Readable.from(input);
}

function bytesOf(data: unknown): Uint8Array {
  if (typeof data === "string") {
    return Buffer.from(data);
  }
  if (ArrayBuffer.isView(data)) {
    return new Uint8Array(data.buffer, data.byteOffset, data.byteLength);
  }
  throw new TypeError(`want a string, bytes or a stream of them as input, not ${Object.prototype.toString.call(data)}`);
}

export function deliver(sink: Sink, piece: Buffer): unknown {
  return typeof sink === "function" ? sink(piece) : promisify<Buffer>(sink.write.bind(sink))(piece);
}
