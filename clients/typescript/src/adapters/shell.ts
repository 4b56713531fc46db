/** Returns the command that runs a script in bash, which models assume, or in sh where the box has no bash. */
export function inShell(script: string): string[] {
  return ["/bin/sh", "-c", 'command -v bash >/dev/null && exec bash -c "$1"; exec sh -c "$1"', "sh", script];
}
