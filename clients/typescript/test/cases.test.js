// The cases that every client runs. clients/cases/README.md has their format.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { Box, run, SetupError } from "lockrun";
import { camelCase, PACKAGE } from "./support.js";

const optionsOf = ({ options = {} }) =>
  Object.fromEntries(Object.entries(options).map(([flag, value]) => [camelCase(flag), value]));

function makeCall(step, extras) {
  const { call, args = [] } = step;
  const box = new Box(step.box ?? "case");
  const input = step.input?.repeat(step.repeat ?? 1);
  const options = { ...optionsOf(step), ...extras };
  const special = {
    run: () => run(args, { ...options, input }),
    exec: () => box.exec(args, { ...options, input }),
    spawn: () => box.spawn(args, options),
    write: () => box.write(...args, input, options),
    send: () => box.send(...args, input, options),
    logs: () => box.readLog(...args, options),
    kill: () => box.kill(...args),
    diff: () => box.diff(),
    create: () => Box.create({ ...options, name: args[0] }),
    fork: () => box.fork({ ...options, name: args[0] }),
    ls: () => Box.ls(options),
  };
  return special[call] ? special[call]() : box[call](...args, options);
}

function assertMatches(value, want, where) {
  const got = Buffer.isBuffer(value) ? String(value) : value;
  if (typeof want !== "object" || want === null) {
    assert.equal(got, want, `${where}: got ${JSON.stringify(got)}`);
  } else if (typeof got === "string") {
    assert.ok(
      "contains" in want ? got.includes(want.contains) : got.length === want.length,
      `${where}: got ${got.slice(0, 500)}`,
    );
  } else {
    assert.equal(got?.length, want.length, `${where}: got another length`);
    Object.entries(want).forEach(([key, item]) => assertMatches(got[camelCase(key)], item, `${where} ${key}`));
  }
}

for (const shared of JSON.parse(readFileSync(join(PACKAGE, "../cases/cases.json")))) {
  test(shared.name, async () => {
    await Box.create({ ...optionsOf(shared), name: "case" });
    for (const step of shared.steps) {
      const where = JSON.stringify(step);
      let got;
      if (step.cancel) {
        const controller = new AbortController();
        await assert.rejects(makeCall(step, { signal: controller.signal, onStdout: () => controller.abort() }), {
          name: "AbortError",
        });
      } else if (step.error) {
        const error = await makeCall(step).then(
          () => assert.fail(`${where}: no error`),
          (reason) => reason,
        );
        assert.ok(error instanceof SetupError, error);
        assert.deepEqual([error.code, error.constructor === SetupError], [step.error, step.error === "failed"], where);
        got = error.message;
      } else {
        got = await makeCall(step);
      }
      if ("want" in step) {
        assertMatches(got, step.want, where);
      }
    }
  });
}
