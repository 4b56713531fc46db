// The `cow` changes that lockrun has kept. A result's `kept` is their id.

import { call, reportDespiteStatus, reportOf, stdoutOf, succeeded } from "./call.js";
import { ConflictError } from "./errors.js";
import type { ApplyOptions, CallOptions } from "./options.js";
import type { Change, KeptChanges, KeptDetails } from "./reports.js";

/** Reports on every set of kept changes. */
export async function ls(options: CallOptions = {}): Promise<KeptChanges[]> {
  return reportOf(await call("changes ls --json", [], options));
}

/** Reports on a set, with its changes and conflicts. */
export async function show(id: string, options: CallOptions = {}): Promise<KeptDetails> {
  return reportOf(await call("changes show --json", [id], options));
}

/** Returns a set as a unified diff from the host's files. */
export async function patch(id: string, options: CallOptions = {}): Promise<Buffer> {
  return stdoutOf(await call("changes show --patch", [id], options));
}

/** Writes a set, or a part of it, to the host, and returns what it wrote. The rest stays kept. */
export async function apply(id: string, options: ApplyOptions = {}): Promise<Change[]> {
  const outcome = await call("changes apply --json", [id], options);
  if (outcome.error && reportDespiteStatus<{ conflicts: string[] }>(outcome)?.conflicts.length) {
    throw new ConflictError(outcome.error.message, "conflict");
  }
  return reportOf<{ changes: Change[] }>(outcome).changes;
}

/** Deletes a set. */
export async function discard(id: string, options: CallOptions = {}): Promise<void> {
  succeeded(await call("changes discard --json", [id], options));
}
