// The store of OCI images.

import { call, reportOf, stdoutOf } from "./call.js";
import type { CallOptions, Repeated } from "./options.js";
import type { ImageInfo, ImageRemoval } from "./reports.js";
import type { Input, Sink } from "./streams.js";

export interface PlatformOptions extends CallOptions {
  /** Such as "linux/arm64". By default it is this host's. */
  platform?: string | undefined;
}

export interface ImportOptions extends PlatformOptions {
  /** If the archive has several images, take the one with this name or tag. */
  ref?: string | undefined;
}

/** Fetches an image from its registry, or updates it. */
export async function pull(ref: string, options: PlatformOptions = {}): Promise<ImageInfo> {
  return reportOf(await call("image pull --json", [ref], options));
}

/** Stores an OCI layout, a `docker save` archive or a root filesystem's tar, from a path on the host. */
export async function importFile(path: string, ref: string, options: ImportOptions = {}): Promise<ImageInfo> {
  return reportOf(await call("image import --json", [path === "-" ? "./-" : path, ref], options));
}

/** Does the same from bytes or a stream. */
export async function importTar(
  tar: Exclude<Input, string>,
  ref: string,
  options: ImportOptions = {},
): Promise<ImageInfo> {
  return reportOf(await call("image import --json", ["-", ref], { ...options, input: tar }));
}

/** Returns an image as a tar for `docker load`, unless `onData` takes it or `output` names a file for it. */
export async function exportTar(
  ref: string,
  { onData, ...options }: CallOptions & { onData?: Sink | undefined; output?: string | undefined } = {},
): Promise<Buffer> {
  return stdoutOf(await call("image export", [ref], { ...options, onStdout: onData }));
}

/** Reports on the stored images. */
export async function ls(options: CallOptions = {}): Promise<ImageInfo[]> {
  return reportOf(await call("image ls --json", [], options));
}

/** Removes names, and each image that loses its last one. */
export async function rm(
  refs: Repeated,
  options: CallOptions & { force?: boolean | undefined } = {},
): Promise<ImageRemoval> {
  return reportOf(await call("image rm --json", [refs].flat(), options));
}

/** Removes the images without a name or, with `all`, every image that nothing uses. */
export async function prune(options: CallOptions & { all?: boolean | undefined } = {}): Promise<ImageRemoval> {
  return reportOf(await call("image prune --json", [], options));
}
