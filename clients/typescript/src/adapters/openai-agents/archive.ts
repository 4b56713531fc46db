// The SDK's limits on an archive that a session is to unpack.

import {
  resolveSandboxArchiveLimits,
  SandboxArchiveError,
  type SandboxArchiveLimits,
} from "@openai/agents-core/sandbox";

const BLOCK_SIZE = 512;
// These headers describe the member that follows them.
const METADATA_TYPES = "xgLK";

export function checkArchive(tar: Buffer, given: SandboxArchiveLimits | null | undefined): void {
  const limits = resolveSandboxArchiveLimits(given);
  if (!limits) {
    return;
  }
  check("maxInputBytes", tar.length, limits.maxInputBytes);
  if (limits.maxMembers !== null || limits.maxExtractedBytes !== null) {
    const { members, bytes } = measure(tar);
    check("maxMembers", members, limits.maxMembers);
    check("maxExtractedBytes", bytes, limits.maxExtractedBytes);
  }
}

function check(name: string, actual: number, limit: number | null): void {
  if (limit !== null && actual > limit) {
    throw new SandboxArchiveError(`the archive exceeds ${name}: ${actual} is more than ${limit}`, { actual, limit });
  }
}

function measure(tar: Buffer): { members: number; bytes: number } {
  const total = { members: 0, bytes: 0 };
  for (let offset = 0; tar.subarray(offset, offset + BLOCK_SIZE).some(Boolean);) {
    const field = (start: number, length: number): string =>
      tar.toString("latin1", offset + start, offset + start + length);
    const [sizeField, type] = [field(124, 12), field(156, 1)];
    // Links, devices, directories and FIFOs have no data, whatever their size field says.
    const size = /[1-6]/.test(type) ? 0 : parseInt(sizeField, 8);
    const isGzipped = field(0, 2) === "\x1f\x8b";
    const overridesSize = type === "S" || (type === "x" && / (size=|GNU\.sparse\.)/.test(field(BLOCK_SIZE, size)));
    if (isGzipped || overridesSize || !/^[ \0]*[0-7]+[ \0]*$/.test(sizeField) || Number.isNaN(size)) {
      throw new SandboxArchiveError("archive limits can be checked only for a plain tar without sparse or huge files");
    }
    if (!METADATA_TYPES.includes(type)) {
      total.members += 1;
      total.bytes += size;
    }
    offset += BLOCK_SIZE * (1 + Math.ceil(size / BLOCK_SIZE));
  }
  return total;
}
