import { existsSync } from "node:fs";
import { fileURLToPath } from "node:url";
import { UnavailableError } from "./errors.js";

/** Returns LOCKRUN_BIN, or else this package's copy of lockrun, or else a name to look up on PATH. */
export function findProgram(): string {
  if (process.platform !== "linux") {
    throw new UnavailableError(`lockrun needs Linux, and this is ${process.platform}; use WSL2 or a virtual machine`);
  }
  const bundled = fileURLToPath(new URL("../bin/lockrun", import.meta.url));
  return process.env.LOCKRUN_BIN || (existsSync(bundled) ? bundled : "lockrun");
}

export function startFailure(cause: NodeJS.ErrnoException): UnavailableError {
  const advice = "install lockrun on PATH, or set LOCKRUN_BIN to its path";
  const isMissing = cause.code === "ENOENT" || cause.code === "EACCES";
  return new UnavailableError(`cannot run ${cause.path}: ${cause.code}${isMissing ? `; ${advice}` : ""}`, { cause });
}
