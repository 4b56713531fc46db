import type { Result } from "./result.js";

const SHOWN_OUTPUT = 2000;

/** The base of this package's errors. */
export class LockrunError extends Error {
  override name = this.constructor.name;
}

/** This is not Linux, or there is no lockrun program to run. */
export class UnavailableError extends LockrunError {}

/** `Box.wait` gave up, and the job still runs. */
export class TimeoutError extends LockrunError {}

/** A command that was run with `check: true` did not exit with 0. */
export class CommandError extends LockrunError {
  constructor(readonly result: Result) {
    const lines = result.output.slice(-SHOWN_OUTPUT).trimEnd().split("\n").filter(Boolean).map(printable);
    super([`the command ended with status ${result.exitCode} (${result.reason})`, ...lines].join("\n"));
  }
}

/** lockrun refused or failed. `code` is its name for the cause. `result` is there if a command was asked for. */
export class SetupError extends LockrunError {
  constructor(
    message: string,
    readonly code = "failed",
    readonly result?: Result,
  ) {
    super(printable(message));
  }
}

/** The box never was, was removed, or has expired. */
export class NoSuchBoxError extends SetupError {}

/** Another box has that name. */
export class BoxExistsError extends SetupError {}

/** The cap on boxes is reached. */
export class TooManyBoxesError extends SetupError {}

/** The box is `stopped`, `paused` or `busy`, as `code` says. */
export class BoxStateError extends SetupError {}

/** The box has no such job. */
export class NoSuchJobError extends SetupError {}

/** The box has no snapshot with that tag. */
export class NoSuchSnapshotError extends SetupError {}

/** The host changed a path that the sandbox also changed, so nothing was applied. */
export class ConflictError extends SetupError {}

/** The base of the errors that a path in a box can cause. */
export class FileError extends SetupError {}

/** The path does not exist. */
export class NoSuchFileError extends FileError {}

/** The path is a directory, where a file was wanted. */
export class IsDirectoryError extends FileError {}

/** The path, or a part of it, is not a directory. */
export class NotDirectoryError extends FileError {}

/** The file's mode or the box's policy forbids it. */
export class PermissionDeniedError extends FileError {}

/** Something else is already at that path. */
export class PathExistsError extends FileError {}

/** The directory has entries. */
export class DirectoryNotEmptyError extends FileError {}

const ERROR_OF_CODE: Record<string, typeof SetupError> = {
  "no-such-box": NoSuchBoxError,
  "box-exists": BoxExistsError,
  "too-many-boxes": TooManyBoxesError,
  stopped: BoxStateError,
  paused: BoxStateError,
  busy: BoxStateError,
  "no-such-job": NoSuchJobError,
  "no-such-snapshot": NoSuchSnapshotError,
  conflict: ConflictError,
  "no-such-file": NoSuchFileError,
  "is-a-directory": IsDirectoryError,
  "not-a-directory": NotDirectoryError,
  "permission-denied": PermissionDeniedError,
  "file-exists": PathExistsError,
  "directory-not-empty": DirectoryNotEmptyError,
};

export function errorOf({ code, message }: { code: string; message: string }, result?: Result): SetupError {
  return new (ERROR_OF_CODE[code] ?? SetupError)(message, code, result);
}

/** Escapes a sandbox's text, since an uncaught error goes to a terminal. */
function printable(text: string): string {
  return text.replace(/[\p{C}\p{Zl}\p{Zp}]/gu, (char) => `\\u{${char.codePointAt(0)?.toString(16)}}`);
}
