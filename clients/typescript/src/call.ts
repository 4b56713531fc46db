// A verb with its operands and options as a call, and a call's outcome as a value or an error.

import { CommandError, errorOf, SetupError } from "./errors.js";
import { exchange, type Outcome, type Request } from "./exchange.js";
import { flags, type CallOptions, type InputOptions, type OutputOptions } from "./options.js";
import { camelCased, type ResultReport } from "./reports.js";
import { resultFrom, type Result } from "./result.js";

const RESULT_VERSION = 1;

/** Every option that is not one of these becomes a flag. */
type Options = CallOptions & InputOptions & OutputOptions & Record<string, unknown>;

/** `verb` is its words, and may end with flags of the client's own. */
function argumentsOf(verb: string, operands: readonly string[], options: object): string[] {
  for (const operand of operands) {
    if (typeof operand !== "string") {
      throw new TypeError(`want a string as an argument, not ${Object.prototype.toString.call(operand)}`);
    }
  }
  return [...verb.split(" ").filter(Boolean), ...flags(options), ...(operands.length > 0 ? ["--", ...operands] : [])];
}

export async function call(
  verb: string,
  operands: readonly string[],
  options: object,
  extras: Pick<Request, "env" | "wantsResult"> = {},
): Promise<Outcome> {
  const { signal, input, onStdout, onStderr, ...rest } = options as Options;
  return exchange({ args: argumentsOf(verb, operands, rest), signal, input, onStdout, onStderr, ...extras });
}

export function succeeded(outcome: Outcome): Outcome {
  if (outcome.error) {
    throw errorOf(outcome.error);
  }
  return outcome;
}

export function stdoutOf(outcome: Outcome): Buffer {
  return succeeded(outcome).transcript.bytes("stdout");
}

export function reportOf<Report>(outcome: Outcome): Report {
  return camelCased(JSON.parse(stdoutOf(outcome).toString())) as Report;
}

/** Returns the report of a verb that may print one even though its status is not 0. */
export function reportDespiteStatus<Report>(outcome: Outcome): Report | undefined {
  const printed = outcome.transcript.bytes("stdout").toString();
  return printed ? (camelCased(JSON.parse(printed)) as Report) : undefined;
}

export function resultOf({ result: written, error, transcript, status }: Outcome, check = false): Result {
  const result = written ? resultFrom(camelCased(written) as ResultReport, transcript) : undefined;
  if (error) {
    throw errorOf(error, result);
  }
  if (!result) {
    throw new SetupError(`lockrun exited with status ${status} and no result`);
  }
  if (result.version !== RESULT_VERSION) {
    throw new SetupError(`lockrun's result has version ${result.version}; upgrade this client to read it`);
  }
  if (check && result.exitCode !== 0) {
    throw new CommandError(result);
  }
  return result;
}
