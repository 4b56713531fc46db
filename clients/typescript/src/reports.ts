// What lockrun prints as JSON, with its keys in camel case. Times are RFC 3339 text.

/** A path that a sandbox changed. */
export interface Change {
  kind: "added" | "modified" | "deleted";
  path: string;
  /** The exact path in base64, if it is not UTF-8. */
  pathBytes?: string;
  /** The `cow` directory on the host that it belongs to, if any. */
  dir: string;
  type: string;
  /** Whether the host's git, editor, shell or agent would run that file by itself. */
  runsOnHost?: boolean;
}

/** An access that the sandbox refused. */
export interface Denial {
  kind: "read" | "write" | "execute" | "network" | "syscall";
  target: string;
  /** The flag that would allow it, quoted for a shell. It may be empty. */
  option: string;
  reason?: string;
  warning?: string;
  includedIn?: string;
}

/** A network destination that the sandbox refused. */
export interface Refusal {
  destination: string;
  option: string;
  reason?: string;
}

export interface Enforced {
  isolation: "namespaces" | "landlock" | "none";
  landlockAbi: number;
  seccomp: boolean;
  limits: string;
}

export type Reason = "exit" | "signal" | "timeout" | "cpu-time" | "oom" | "setup";

/** How a command ended, as `--result` writes it. */
export interface ResultReport {
  version: number;
  reason: Reason;
  exitCode: number;
  signal: number | null;
  error: string | null;
  wallMs: number;
  cpuMs: number;
  peakMemoryBytes: number;
  outputTruncated: boolean;
  enforced: Enforced;
  degraded: string[];
  limitsReached: string[];
  changes: Change[];
  applied: boolean;
  /** The id under which `changes` has the changes, if they were stored and not applied. */
  kept?: string;
  refused: Refusal[];
  /** What `why: true` found, the likeliest cause of a failure first. */
  denied?: Denial[];
}

export interface BoxInfo {
  name: string;
  state: "running" | "paused" | "stopped" | "damaged";
  error?: string;
  pid: number;
  commands: number;
  workdir: string;
  enforced: Enforced;
  degraded: string[];
  /** The host's address for each published port. */
  ports: Record<string, string>;
  labels: Record<string, string>;
  created: string;
  expires: string | null;
  image: string;
  imageId: string;
  allowHosts: string[];
  snapshots: string[];
  /** The box's options, as a policy file. */
  policy: string;
  dir: string;
}

/** What a box uses. A limit is null if there is none. */
export interface BoxStats {
  name: string;
  state: BoxInfo["state"];
  memoryBytes: number;
  memoryLimitBytes: number | null;
  cpuMs: number;
  /** 100 is one core. */
  cpuPercent: number;
  cpusLimit: number | null;
  processes: number;
  pidsLimit: number | null;
  diskBytes: number;
  diskLimitBytes: number | null;
}

export interface Job {
  id: string;
  command: string[];
  tty: boolean;
  state: "running" | "exited";
  started: string;
  result: ResultReport | null;
  message?: string;
  logError?: string;
}

/** A job's output as text. */
export interface Log {
  stdout: string;
  stderr: string;
  /** Both streams, in order. */
  output: string;
  /** Whether output is missing. */
  outputTruncated: boolean;
  /** The `since` that gives what comes next. */
  nextOffset: number;
}

/** What Python code gave. */
export interface Cell {
  stdout: string;
  stderr: string;
  /** Both streams, in order. */
  output: string;
  /** Each value that was shown, as a map from MIME type to data. Binary data is in base64. */
  results: Record<string, string>[];
  error: { name: string; value: string; traceback: string } | null;
  exitCode: number;
  reason: Reason;
  outputTruncated: boolean;
  /** Whether the variables of earlier cells are gone. */
  variablesLost: boolean;
  /** lockrun's own lines. */
  messages: string[];
}

export interface FileEntry {
  name: string;
  type: "file" | "directory" | "symlink" | "fifo" | "socket" | "device";
  size: number;
  /** The permission bits. */
  mode: number;
  modified: string;
  uid: number;
  gid: number;
  /** Where a symbolic link points. */
  target?: string;
}

export interface Address {
  host: string;
  port: number;
  /** Both, as HOST:PORT. */
  address: string;
}

export interface ImageInfo {
  name: string;
  id: string;
  digest: string;
  platform: string;
  created: string;
  layers: number;
  sizeBytes: number;
}

export interface ImageRemoval {
  names: string[];
  images: string[];
  /** The images that were kept because a sandbox or a box uses them. */
  inUse: string[];
  freedBytes: number;
}

export interface KeptChanges {
  id: string;
  created: string;
  state: "kept" | "started" | "unreadable";
  dirs: string[];
  count: number;
  error?: string;
}

export interface KeptDetails extends KeptChanges {
  changes: Change[];
  /** The paths that would stop an apply now. */
  conflicts: string[];
}

export interface Preset {
  name: string;
  /** It is empty for a built-in preset. */
  path: string;
  summary: string;
  text: string;
}

export interface Home {
  id: string;
  project: string;
  /** Whether the project is gone. */
  orphaned: boolean;
  path: string;
  lastUsed: string;
  sizeBytes: number;
}

/** What this host can enforce. */
export interface HostReport {
  isolation: string;
  landlockAbi: number;
  checks: { name: string; status: string; detail: string; fix?: string }[];
}

// The keys beneath these are data.
const MAPS = new Set(["labels", "results"]);

export function camelCased(value: unknown): unknown {
  if (Array.isArray(value)) {
    return value.map(camelCased);
  }
  if (typeof value !== "object" || value === null) {
    return value;
  }
  return Object.fromEntries(
    Object.entries(value).map(([key, item]) => [
      key.replace(/_([a-z])/g, (_, letter: string) => letter.toUpperCase()),
      MAPS.has(key) ? item : camelCased(item),
    ]),
  );
}
