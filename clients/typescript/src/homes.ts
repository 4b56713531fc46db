// The homes that `home: "project"` keeps.

import { call, reportOf } from "./call.js";
import type { CallOptions } from "./options.js";
import type { Home } from "./reports.js";

/** Reports on the homes. */
export async function ls(options: CallOptions = {}): Promise<Home[]> {
  return reportOf(await call("home ls --json", [], options));
}

/** Removes the homes of a project, which is a directory or an id from `ls`, and returns their ids. */
export async function rm(project = ".", options: CallOptions = {}): Promise<string[]> {
  return reportOf<{ removed: string[] }>(await call("home rm --json", [project], options)).removed;
}

/** Removes the homes of projects that are gone or, with `all`, every home that is not in use, and returns their ids. */
export async function prune(options: CallOptions & { all?: boolean | undefined } = {}): Promise<string[]> {
  return reportOf<{ removed: string[] }>(await call("home prune --json", [], options)).removed;
}
