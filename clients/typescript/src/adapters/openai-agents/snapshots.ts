// A workspace's tar, kept where one of the SDK's snapshot specs says.

import { randomUUID } from "node:crypto";
import { mkdir, readFile, rename, rm, writeFile } from "node:fs/promises";
import { homedir } from "node:os";
import { dirname, join } from "node:path";
import {
  SandboxSnapshotNotRestorableError,
  SandboxUnsupportedFeatureError,
  type RemoteSnapshotSpec,
  type Snapshot,
  type SnapshotSpec,
} from "@openai/agents-core/sandbox";

export function assertKnownSpec(spec: SnapshotSpec | undefined): void {
  if (spec && !["noop", "local", "remote"].includes(spec.type)) {
    throw new SandboxUnsupportedFeatureError(`lockrun does not support snapshots of type ${spec.type}`);
  }
}

export function savesSnapshots(spec: SnapshotSpec | undefined): spec is SnapshotSpec {
  return spec !== undefined && spec.type !== "noop";
}

/** Saves an archive in place of the session's previous one. */
export async function saveSnapshot(
  data: Uint8Array,
  spec: SnapshotSpec,
  previous?: Snapshot | null,
): Promise<Snapshot> {
  const previousId = previous?.type === spec.type ? previous.id : undefined;
  if (isRemote(spec)) {
    return { ...(await spec.store.save({ id: spec.id ?? previousId, data, metadata: spec.metadata })), type: "remote" };
  }
  const id = previousId ?? randomUUID();
  const path = localPath(spec, id);
  const draft = `${path}.${randomUUID()}`;
  await mkdir(dirname(path), { recursive: true, mode: 0o700 });
  try {
    await writeFile(draft, data, { mode: 0o600 });
    await rename(draft, path);
  } finally {
    await rm(draft, { force: true });
  }
  return { id, type: "local" };
}

/** Saved state gives only the id. The place comes from the caller's own spec. */
export async function loadSnapshot({ id, type }: Snapshot, spec: SnapshotSpec | undefined): Promise<Uint8Array> {
  if (spec?.type !== type) {
    throw new SandboxSnapshotNotRestorableError(
      `to restore this session, give LockrunSandboxClient its ${type} snapshot spec`,
    );
  }
  try {
    return isRemote(spec) ? (await spec.store.load({ id })).data : await readFile(localPath(spec, id));
  } catch (cause) {
    throw new SandboxSnapshotNotRestorableError(`cannot load snapshot ${id}: ${String(cause)}`, { cause });
  }
}

function isRemote(spec: SnapshotSpec): spec is RemoteSnapshotSpec {
  return spec.type === "remote";
}

function localPath({ baseDir }: SnapshotSpec, id: string): string {
  const stateHome = process.env.XDG_STATE_HOME || join(homedir(), ".local/state");
  const directory = typeof baseDir === "string" ? baseDir : join(stateHome, "lockrun/openai-agents-snapshots");
  return join(directory, `${encodeURIComponent(id)}.tar`);
}
