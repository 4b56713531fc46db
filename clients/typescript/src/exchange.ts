// One call to a server, from its command line to its outcome.

import { encode, type Frame } from "./frames.js";
import type { CallOptions, InputOptions, OutputOptions } from "./options.js";
import { Transcript } from "./result.js";
import { LINGER_SECONDS, Server } from "./server.js";
import { deliver, Source } from "./streams.js";

export interface Request extends CallOptions, InputOptions, OutputOptions {
  args: readonly string[];
  /** Variables to add to this process's own. */
  env?: Record<string, string> | undefined;
  wantsResult?: boolean | undefined;
}

export interface Outcome {
  status: number;
  result?: unknown;
  error?: { code: string; message: string } | undefined;
  transcript: Transcript;
}

export async function exchange(request: Request): Promise<Outcome> {
  const { signal, input, onStdout, onStderr } = request;
  const source = input === undefined ? undefined : new Source(input);
  // The caller's signal and streams can all break the call off while it waits for the server.
  const broken = new AbortController();
  const breakOff = (reason: unknown): void => broken.abort(reason);
  const onAbort = (): void => breakOff(signal?.reason);
  const streams = [onStdout, onStderr].filter((sink) => typeof sink === "object");
  signal?.addEventListener("abort", onAbort);
  streams.forEach((stream) => stream.on("error", breakOff));
  let server: Server | undefined;
  try {
    signal?.throwIfAborted();
    server = await Server.begin(encode(framesOf(request)));
    broken.signal.throwIfAborted();
    const outcome = await Promise.race([converse(server, request, source, broken), rejectionOf(broken.signal)]);
    server.release();
    return outcome;
  } catch (error) {
    breakOff(error);
    await server?.kill();
    throw error;
  } finally {
    source?.close();
    signal?.removeEventListener("abort", onAbort);
    streams.forEach((stream) => stream.off("error", breakOff));
  }
}

function rejectionOf(signal: AbortSignal): Promise<never> {
  return new Promise((_, reject) => signal.addEventListener("abort", () => reject(signal.reason)));
}

function framesOf({ args, env, input, onStdout, onStderr, wantsResult }: Request): Frame<string>[] {
  const variables = [...Object.entries(process.env), ...Object.entries(env ?? {})];
  const settings = {
    input: input !== undefined,
    result: wantsResult,
    ordered: wantsResult && !onStdout && !onStderr,
    linger: LINGER_SECONDS,
  };
  return [
    ...args.map((body) => ({ kind: "a", body })),
    ...variables.map(([name, value]) => ({ kind: "e", body: `${name}=${value}` })),
    ...directoryFrames(),
    { kind: "c", body: JSON.stringify(settings) },
  ];
}

function directoryFrames(): Frame<string>[] {
  try {
    return [{ kind: "d", body: process.cwd() }];
  } catch {
    return []; // It has been deleted, which matters only to a call that uses it.
  }
}

async function converse(
  server: Server,
  request: Request,
  source: Source | undefined,
  broken: AbortController,
): Promise<Outcome> {
  const transcript = new Transcript();
  let isOver = false;
  // This is never awaited, since the command may print or end while its input has nothing to give.
  const sendInput = async (): Promise<void> => {
    try {
      const body = await source?.read();
      if (body && !isOver) {
        server.send(encode([{ kind: "i", body }]));
      }
    } catch (error) {
      broken.abort(error);
    }
  };
  void sendInput();
  for (;;) {
    const { kind, body } = await server.receive();
    broken.signal.throwIfAborted();
    if (kind === "1" || kind === "2") {
      const sink = kind === "1" ? request.onStdout : request.onStderr;
      if (sink) {
        await deliver(sink, body);
      } else {
        transcript.add(kind === "1" ? "stdout" : "stderr", body);
      }
    } else if (kind === "m") {
      transcript.messages.push(body.toString());
    } else if (kind === "n") {
      void sendInput();
    } else if (kind === "x") {
      isOver = true;
      return { ...JSON.parse(body.toString()), transcript };
    }
  }
}
