import {
  normalizeSandboxClientCreateArgs,
  SandboxConfigurationError,
  SandboxSnapshotNotRestorableError,
  type Manifest,
  type SandboxClient,
  type SandboxClientCreateArgs,
  type SandboxClientResumeOptions,
  type SnapshotSpec,
} from "@openai/agents-core/sandbox";
import {
  assertHostPathGrantsRebound,
  assertMountCredentialsRebound,
  deserializeHostPathGrantRedactionMetadata,
  deserializeManifest,
  rehydratePersistedEnvironmentForRuntime,
  serializeHostPathGrantRedactionMetadata,
  serializeManifestRecord,
  serializeRuntimeEnvironmentForPersistence,
} from "@openai/agents-core/sandbox/internal";
import { Box, NoSuchBoxError, type BoxOptions } from "../../index.js";
import { assertSupported, materialize, withShares } from "./manifest.js";
import { LockrunSandboxSession, type LockrunSandboxSessionState } from "./session.js";
import { assertKnownSpec, loadSnapshot, saveSnapshot, savesSnapshots } from "./snapshots.js";

/** The options of each session's box, whose working directory is the manifest's root. */
export interface LockrunSandboxClientOptions extends Omit<BoxOptions, "name" | "workdir" | "signal"> {
  /** Where the workspace is saved, so that a session can be resumed after its box is removed. By default, nowhere. */
  snapshot?: SnapshotSpec | undefined;
}

// The SDK wants options that have an index signature, which only a mapped type has implicitly.
type Options = { [Name in keyof LockrunSandboxClientOptions]: LockrunSandboxClientOptions[Name] };
type State = LockrunSandboxSessionState;

// Saved state names a box, and must not be able to hand an agent one that was made for something else.
const LABEL = "openai-agents";

/** Gives each session of a `SandboxAgent` a box of its own. */
export class LockrunSandboxClient implements SandboxClient<Options, State> {
  readonly backendId = "lockrun";
  readonly #options: Options;

  constructor(options: LockrunSandboxClientOptions = {}) {
    this.#options = options;
  }

  async create(args?: SandboxClientCreateArgs<Options> | Manifest, options?: Options): Promise<LockrunSandboxSession> {
    const { manifest, snapshot, archiveLimits, options: given } = normalizeSandboxClientCreateArgs(args, options);
    const { snapshot: configured, ...boxOptions } = { ...this.#options, ...given };
    const state = { manifest, environment: await manifest.resolveEnvironment(), snapshotSpec: snapshot ?? configured };
    return inNewBox(state, boxOptions, async (session) => {
      session.setArchiveLimits(archiveLimits);
      await materialize(session.box, manifest, {});
    });
  }

  /** Continues in the session's box if that still exists, and otherwise restores its snapshot in a new one. */
  async resume(
    saved: State,
    { clientOptions, archiveLimits }: SandboxClientResumeOptions<Options> = {},
  ): Promise<LockrunSandboxSession> {
    assertHostPathGrantsRebound(saved);
    assertMountCredentialsRebound(saved);
    const { snapshot: configured, ...boxOptions } = { ...this.#options, ...clientOptions };
    const state = { ...saved, exposedPorts: {}, snapshotSpec: saved.snapshotSpec ?? configured };
    if (await hasOwnBox(state)) {
      const session = new LockrunSandboxSession(state);
      session.setArchiveLimits(archiveLimits);
      await session.start();
      return session;
    }
    if (!state.snapshot) {
      throw new SandboxSnapshotNotRestorableError(`box ${state.boxName} is gone, and the session has no snapshot`);
    }
    const archive = await loadSnapshot(state.snapshot, state.snapshotSpec);
    return inNewBox(state, boxOptions, async (session) => {
      session.setArchiveLimits(archiveLimits);
      await session.hydrateWorkspace(archive);
    });
  }

  async delete(state: State): Promise<void> {
    if (await hasOwnBox(state)) {
      await new LockrunSandboxSession(state).close();
    }
  }

  /** A box can expire while its run waits for an approval. The runner then calls `resume`. */
  async canReusePreservedOwnedSession(state: State): Promise<boolean> {
    return hasOwnBox(state);
  }

  /** The runner removes a box at the end of its run, so only a snapshot is then worth recording. */
  canPersistOwnedSessionState(state: State): boolean {
    return savesSnapshots(state.snapshotSpec);
  }

  async serializeSessionState(state: State): Promise<Record<string, unknown>> {
    const { boxName, manifest, environment = {}, snapshotSpec } = state;
    if (savesSnapshots(snapshotSpec)) {
      const archive = await new LockrunSandboxSession(state).persistWorkspace();
      state.snapshot = await saveSnapshot(archive, snapshotSpec, state.snapshot);
    }
    return {
      ...serializeHostPathGrantRedactionMetadata(state),
      boxName,
      manifest: serializeManifestRecord(manifest),
      environment: serializeRuntimeEnvironmentForPersistence(manifest, environment),
      snapshot: state.snapshot ?? null,
    };
  }

  async deserializeSessionState(record: Record<string, unknown>): Promise<State> {
    const { boxName, environment, snapshot } = record as Partial<State>;
    if (typeof boxName !== "string") {
      throw new SandboxConfigurationError("the session's state names no box");
    }
    const manifest = deserializeManifest(record.manifest as Record<string, unknown>);
    return {
      ...deserializeHostPathGrantRedactionMetadata(record),
      boxName,
      manifest,
      environment: await rehydratePersistedEnvironmentForRuntime(manifest, environment),
      snapshot,
    };
  }
}

async function hasOwnBox({ boxName }: State): Promise<boolean> {
  try {
    if (LABEL in (await new Box(boxName).inspect()).labels) {
      return true;
    }
  } catch (error) {
    if (error instanceof NoSuchBoxError) {
      return false;
    }
    throw error;
  }
  throw new SandboxConfigurationError(`box ${boxName} was not made by LockrunSandboxClient`);
}

async function inNewBox(
  state: Pick<State, "manifest" | "environment" | "snapshotSpec">,
  options: BoxOptions,
  fill: (session: LockrunSandboxSession) => Promise<void>,
): Promise<LockrunSandboxSession> {
  const { manifest } = state;
  assertSupported(manifest);
  assertKnownSpec(state.snapshotSpec);
  const label = options.label ?? [];
  const box = await Box.create({
    ...withShares(options, manifest),
    workdir: manifest.root,
    label:
      typeof label === "string" || Array.isArray(label) ? [LABEL].concat(label) : { ...(label as object), [LABEL]: "" },
  });
  const session = new LockrunSandboxSession({ ...state, boxName: box.name });
  try {
    await fill(session);
  } catch (error) {
    await session.close();
    throw error;
  }
  return session;
}
