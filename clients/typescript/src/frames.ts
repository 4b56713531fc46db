// A frame of `lockrun serve` is a byte for its kind, the size of its body as four big-endian bytes, and the body.

import { SetupError } from "./errors.js";

const HEADER_SIZE = 5;
const MAX_BODY_SIZE = 1024 * 1024;

export interface Frame<Body = Buffer> {
  kind: string;
  body: Body;
}

export function encode(frames: readonly Frame<string | Uint8Array>[]): Buffer {
  const encoded = Buffer.allocUnsafe(frames.reduce((sum, { body }) => sum + HEADER_SIZE + Buffer.byteLength(body), 0));
  let offset = 0;
  for (const { kind, body } of frames) {
    const size = Buffer.byteLength(body);
    if (size > MAX_BODY_SIZE) {
      throw new SetupError("an argument is too long; pass large text as input");
    }
    offset = encoded.writeUInt32BE(size, encoded.writeUInt8(kind.charCodeAt(0), offset));
    if (typeof body === "string") {
      encoded.write(body, offset);
    } else {
      encoded.set(body, offset);
    }
    offset += size;
  }
  return encoded;
}

export async function* decode(stream: AsyncIterable<Buffer>): AsyncGenerator<Frame, undefined> {
  let chunks: Buffer[] = [];
  let missing = HEADER_SIZE;
  for await (const chunk of stream) {
    chunks.push(chunk);
    missing -= chunk.length;
    if (missing > 0) {
      continue;
    }
    let unread = Buffer.concat(chunks);
    for (let size = frameSize(unread); size <= unread.length; size = frameSize(unread)) {
      yield { kind: unread.toString("latin1", 0, 1), body: unread.subarray(HEADER_SIZE, size) };
      unread = unread.subarray(size);
    }
    chunks = [unread];
    missing = frameSize(unread) - unread.length;
  }
}

/** Returns the size of the frame that `bytes` begin with, or that of a header until one is complete. */
function frameSize(bytes: Buffer): number {
  return HEADER_SIZE + (bytes.length < HEADER_SIZE ? 0 : bytes.readUInt32BE(1));
}
