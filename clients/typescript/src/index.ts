// Run untrusted code in lockrun's sandboxes: `run` for one command, and `Box` for several.

export * from "./box.js";
export * as changes from "./changes.js";
export {
  BoxExistsError,
  BoxStateError,
  CommandError,
  ConflictError,
  DirectoryNotEmptyError,
  FileError,
  PathExistsError,
  IsDirectoryError,
  LockrunError,
  NoSuchBoxError,
  NoSuchFileError,
  NoSuchJobError,
  NoSuchSnapshotError,
  NotDirectoryError,
  PermissionDeniedError,
  SetupError,
  TimeoutError,
  TooManyBoxesError,
  UnavailableError,
} from "./errors.js";
export * as homes from "./homes.js";
export * as images from "./images.js";
export type * from "./options.js";
export * as presets from "./presets.js";
export type * from "./reports.js";
export type { Result } from "./result.js";
export * from "./run.js";
export type { Input, Sink } from "./streams.js";
