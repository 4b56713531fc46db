// The policy files that the `preset` option can name.

import { call, reportOf } from "./call.js";
import type { CallOptions } from "./options.js";
import type { Preset } from "./reports.js";

/** Returns your presets and the built-in ones. */
export async function ls(options: CallOptions = {}): Promise<Preset[]> {
  return reportOf(await call("preset ls --json", [], options));
}

/** Returns one preset. */
export async function show(name: string, options: CallOptions = {}): Promise<Preset> {
  return reportOf(await call("preset show --json", [name], options));
}
