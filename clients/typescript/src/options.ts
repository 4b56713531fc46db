// Options to flags. What a flag means, and whether its value is good, is lockrun's business.

import type { Input, Sink } from "./streams.js";

/** A number of bytes, or text such as "512m". */
export type Size = number | string;
/** A number of seconds, or text such as "500ms" or "10m". */
export type Duration = number | string;
/** One value, or a list that gives the flag once for each. */
export type Repeated<T = string> = T | readonly T[];
/** Host paths, or a map from each to its place in the sandbox. */
export type Shares = Repeated | Readonly<Record<string, string>>;
/** Items such as "NAME=VALUE" or "NAME", or a map from name to value. */
export type Pairs = Repeated | Readonly<Record<string, string>>;

export interface CallOptions {
  /** Aborting kills the call's command with all that it started, and rejects with the signal's reason. */
  signal?: AbortSignal | undefined;
}

export interface UserOptions extends CallOptions {
  user?: string | number | undefined;
}

export interface OutputOptions {
  /** Takes each piece of stdout as it comes. That stream is then not kept. */
  onStdout?: Sink | undefined;
  /** Takes each piece of stderr as it comes. That stream is then not kept. */
  onStderr?: Sink | undefined;
}

export interface CheckOptions {
  /** Reject with a `CommandError` unless the status is 0. */
  check?: boolean | undefined;
}

export interface InputOptions {
  /** The command's stdin, which is otherwise empty. */
  input?: Input | undefined;
}

/** The limits on one command. */
export interface CommandLimits {
  timeout?: Duration | undefined;
  cpuTime?: Duration | undefined;
  maxOutput?: Size | undefined;
}

/** The flags that each command of a box can have for itself. */
export interface CommandOptions extends CommandLimits, UserOptions {
  env?: Pairs | undefined;
  workdir?: string | undefined;
  why?: boolean | undefined;
}

/** The limits and shares of a sandbox, which `Box.update` can change. */
export interface Resources extends CommandLimits {
  memory?: Size | undefined;
  pids?: number | undefined;
  cpus?: number | undefined;
  disk?: Size | undefined;
  read?: Shares | undefined;
  write?: Shares | undefined;
  readTry?: Shares | undefined;
  writeTry?: Shares | undefined;
  cow?: Shares | undefined;
  hide?: Repeated | undefined;
  protect?: Repeated | undefined;
  expose?: Repeated | undefined;
  tmpfs?: Repeated | undefined;
}

/** The flags that single runs and boxes have in common. */
export interface Policy extends CommandOptions, Resources {
  preset?: Repeated | undefined;
  policy?: Repeated | undefined;
  repo?: string | undefined;
  device?: Shares | undefined;
  gpu?: string | number | readonly number[] | undefined;
  home?: string | undefined;
  envFile?: Repeated | undefined;
  image?: string | undefined;
  pull?: "missing" | "never" | "always" | undefined;
  rootfs?: string | undefined;
  net?: "none" | "host" | undefined;
  allowHost?: Repeated | undefined;
  denyHost?: Repeated | undefined;
  allowHttp?: Repeated | undefined;
  secret?: Repeated | undefined;
  netLog?: string | undefined;
  publish?: Repeated<string | number> | undefined;
  seccomp?: string | undefined;
  isolation?: "auto" | "namespaces" | "landlock" | undefined;
  strict?: boolean | undefined;
}

/** The flags of a single run. */
export interface RunPolicy extends Policy {
  apply?: "never" | "success" | "always" | "ask" | "keep" | undefined;
  entrypoint?: string | undefined;
}

export interface RunOptions extends RunPolicy, InputOptions, OutputOptions, CheckOptions {}

/** The flags that only a box has. */
export interface BoxSettings {
  idleTimeout?: Duration | undefined;
  onIdle?: "stop" | "remove" | undefined;
  ttl?: Duration | undefined;
  label?: Pairs | undefined;
}

export interface BoxOptions extends Policy, BoxSettings {
  /** By default the name is random. */
  name?: string | undefined;
  /** LOCKRUN_MAX_BOXES for this call. */
  maxBoxes?: number | undefined;
}

export interface UpdateOptions extends Resources, BoxSettings, CallOptions {
  unlabel?: Repeated | undefined;
  unshare?: Repeated | undefined;
}

export interface ExecOptions extends CommandOptions, InputOptions, OutputOptions, CheckOptions {
  tty?: boolean | undefined;
}

export interface ApplyOptions extends CallOptions {
  only?: Repeated | undefined;
  except?: Repeated | undefined;
  force?: boolean | undefined;
}

const CLIENTS_FLAGS = new Set(["result", "explain", "json", "help", "detach"]);
const NAME_VALUE_FLAGS = new Set(["env", "label"]);

/** Spells each option as --name=value, so that no value can pass for a flag. */
export function flags(options: object): string[] {
  return Object.entries(options).flatMap(([name, value]) => {
    if (CLIENTS_FLAGS.has(name)) {
      throw new TypeError(`${name} is not an option: the client needs that flag for itself`);
    }
    const flag = name.replace(/[A-Z]/g, (letter) => `-${letter.toLowerCase()}`);
    return texts(name, value).map((text) => `--${flag}=${text}`);
  });
}

export function commandLine(argv: readonly string[]): readonly string[] {
  if (!Array.isArray(argv)) {
    throw new TypeError('argv is a list of arguments; for a line of shell, pass ["sh", "-c", line]');
  }
  return argv;
}

function texts(name: string, value: unknown): string[] {
  if (value === undefined || value === null) {
    return [];
  }
  if (Array.isArray(value)) {
    // Without the flag, lockrun would apply everything.
    if (name === "only" && value.length === 0) {
      throw new TypeError("only is empty; leave it out to apply every change");
    }
    const items = value.map((item) => text(name, item));
    // A second --gpu would replace the first.
    return name === "gpu" && items.length > 0 ? [items.join(",")] : items;
  }
  if (Object.prototype.toString.call(value) === "[object Object]") {
    return Object.entries(value).map(([key, item]) => pair(name, key, text(name, item)));
  }
  return [text(name, value)];
}

function pair(name: string, key: string, value: string): string {
  if (NAME_VALUE_FLAGS.has(name)) {
    if (key.includes("=")) {
      throw new TypeError(`${name}: the name ${JSON.stringify(key)} contains "="`);
    }
    return `${key}=${value}`;
  }
  // lockrun would take the pair for one path.
  if (!value.startsWith("/")) {
    throw new TypeError(`${name}: the place for ${JSON.stringify(key)} must be an absolute path`);
  }
  return `${key}:${value}`;
}

function text(name: string, value: unknown): string {
  if (typeof value === "number") {
    // String would give a small number an exponent.
    return Number.isInteger(value) ? String(value) : value.toFixed(9).replace(/\.?0+$/, "");
  }
  if (typeof value === "string" || typeof value === "boolean") {
    return String(value);
  }
  throw new TypeError(`${name}: want a string, a number or a boolean, not ${Object.prototype.toString.call(value)}`);
}
