import assert from "node:assert/strict";
import { test } from "node:test";
import { LockrunError, UnavailableError } from "lockrun";

test("an error has its class's name", () => {
  const error = new UnavailableError("no program");
  assert.ok(error instanceof LockrunError);
  assert.equal(String(error), "UnavailableError: no program");
});
