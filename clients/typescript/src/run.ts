import { call, reportDespiteStatus, reportOf, resultOf, stdoutOf } from "./call.js";
import { UnavailableError } from "./errors.js";
import { commandLine, type CallOptions, type RunOptions, type RunPolicy } from "./options.js";
import type { HostReport } from "./reports.js";
import type { Result } from "./result.js";

/** Runs one command in a fresh sandbox. The options are the long flags of `lockrun options`, in camel case. */
export async function run(argv: readonly string[], { check, ...options }: RunOptions = {}): Promise<Result> {
  return resultOf(await call("", commandLine(argv), options, { wantsResult: true }), check);
}

/** Returns the policy that `run` would enforce, as text. Nothing is run. */
export async function explain(argv: readonly string[] = [], options: RunPolicy = {}): Promise<string> {
  return stdoutOf(await call("--explain", commandLine(argv), options)).toString();
}

/** Tries each protection, and reports what this host can enforce and how to fix the rest. */
export async function check(options: CallOptions = {}): Promise<HostReport> {
  const outcome = await call("check --json", [], options);
  return reportDespiteStatus(outcome) ?? reportOf(outcome);
}

/** Tells whether lockrun is installed, and can run a sandbox on this host. */
export async function available(options: CallOptions = {}): Promise<boolean> {
  try {
    return (await call("check --json", [], options)).status === 0;
  } catch (error) {
    if (error instanceof UnavailableError) {
      return false;
    }
    throw error;
  }
}
