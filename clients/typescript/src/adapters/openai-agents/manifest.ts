// What a manifest asks for, as a box's shares and files.

import { realpath } from "node:fs/promises";
import { posix } from "node:path";
import {
  isMount,
  permissionsForSandboxEntry,
  SandboxConfigurationError,
  SandboxUnsupportedFeatureError,
  type Entry,
  type GitRepo,
  type Manifest,
} from "@openai/agents-core/sandbox";
import { isHostPathWithinRoot, sandboxPathGrantHostPath } from "@openai/agents-core/sandbox/internal";
import type { Box, BoxOptions, Shares, UserOptions } from "../../index.js";

// It takes a URL, a ref, a path in the repository and a destination. `fetch` accepts a commit too, unlike `clone`.
const CHECK_OUT = `set -e
clone=$(mktemp -d); trap 'rm -rf "$clone"' EXIT
git -C "$clone" init -q
git -C "$clone" remote add -- origin "$1"
git -C "$clone" fetch -q --depth 1 -- origin "$2"
git -C "$clone" checkout -q FETCH_HEAD
mkdir -p "$(dirname "$4")"
cp -RT "$clone/$3" "$4"`;

/** Refuses what a box cannot give, so that nothing in a manifest is dropped in silence. */
export function assertSupported(manifest: Manifest): void {
  if (manifest.groups.length > 0) {
    throw new SandboxUnsupportedFeatureError("lockrun does not support a manifest's groups");
  }
  for (const { logicalPath, entry } of manifest.iterEntries()) {
    if (entry.group !== undefined) {
      throw new SandboxUnsupportedFeatureError(`${logicalPath}: lockrun does not support an entry's group`);
    }
    if (isMount(entry) && !isHostMount(entry)) {
      throw new SandboxUnsupportedFeatureError(`${logicalPath}: lockrun can mount only an absolute path of the host`);
    }
  }
}

function isHostMount(entry: Entry): boolean {
  return (
    entry.type === "mount" &&
    (entry.mountStrategy?.type ?? "local_bind") === "local_bind" &&
    posix.isAbsolute(entry.source ?? "")
  );
}

/** Adds a manifest's path grants and mounts to a box's shares. */
export function withShares(options: BoxOptions, manifest: Manifest): BoxOptions {
  const read = listOf(options.read);
  const write = listOf(options.write);
  for (const grant of manifest.extraPathGrants) {
    (grant.readOnly ? read : write).push(`${sandboxPathGrantHostPath(grant)}:${grant.path}`);
  }
  for (const { entry, mountPath } of manifest.mountTargetsForMaterialization()) {
    (entry.readOnly === false ? write : read).push(`${entry.source}:${mountPath}`);
  }
  return { ...options, read, write };
}

function listOf(shares: Shares = []): string[] {
  if (typeof shares === "string" || Array.isArray(shares)) {
    return [shares].flat();
  }
  return Object.entries(shares).map(([hostPath, place]) => `${hostPath}:${place}`);
}

/** Writes a manifest's entries in the box. Its mounts are there from the box's start. */
export async function materialize(box: Box, manifest: Manifest, as: UserOptions): Promise<void> {
  const entries = [...manifest.iterEntries()].filter(({ entry }) => !isMount(entry));
  for (const { logicalPath, entry } of entries) {
    // A box without namespaces has its workspace at another path than the manifest's root.
    const path = `./${logicalPath}`;
    if (entry.type === "file") {
      await box.write(path, entry.content, as);
    } else if (entry.type === "dir") {
      await box.mkdir(path, as);
    } else if (entry.type === "local_file") {
      await box.mkdir(posix.dirname(path), as);
      await box.copyTo(await localSource(entry.src, manifest), path, as);
    } else if (entry.type === "local_dir") {
      await box.mkdir(path, as);
      await box.copyTo(`${await localSource(entry.src, manifest)}/.`, path, as);
    } else if (entry.type === "git_repo") {
      const operands = [urlOf(entry), entry.ref ?? "HEAD", entry.subpath ?? ".", path];
      await box.exec(["/bin/sh", "-c", CHECK_OUT, "sh", ...operands], { ...as, check: true });
    }
  }
  // Children come first, since a directory's mode may lock them away.
  const modesAndPaths = entries.toReversed().flatMap(({ logicalPath, entry }) => {
    const keepsRootsMode = logicalPath === "" && entry.permissions === undefined;
    const mode = permissionsForSandboxEntry(entry.permissions).toMode() & 0o7777;
    return keepsRootsMode ? [] : [`${mode.toString(8)}\0./${logicalPath}\0`];
  });
  if (modesAndPaths.length > 0) {
    await box.exec(["xargs", "-0", "-n", "2", "chmod"], { ...as, input: modesAndPaths.join(""), check: true });
  }
}

/** The SDK's rule is that a source lies in the working directory or in a path grant. */
async function localSource(source: string, manifest: Manifest): Promise<string> {
  const path = await realpath(source);
  for (const root of [".", ...manifest.extraPathGrants.map(sandboxPathGrantHostPath)]) {
    if (isHostPathWithinRoot(await realpath(root), path)) {
      return path;
    }
  }
  throw new SandboxConfigurationError(
    `${source} is neither in the working directory nor in the manifest's extraPathGrants`,
  );
}

function urlOf({ repo, host = "github.com" }: GitRepo): string {
  return /^(git@|\w+:\/\/)/.test(repo) ? repo : `https://${host}/${repo}.git`;
}
