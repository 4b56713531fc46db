// The published types must offer every verb and option that lockrun's own table of commands has.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import ts from "typescript";
import { camelCase, PACKAGE } from "./support.js";

const GROUPS = { image: "images", changes: "changes", preset: "presets", home: "homes", box: "Box" };

// The functions for each command that has several, or one with another name.
const FUNCTIONS = {
  "box cp": ["Box.copyTo", "Box.copyFrom"],
  "box export": ["Box.exportTar"],
  "box import": ["Box.importTar"],
  "box logs": ["Box.logs", "Box.readLog"],
  "image export": ["images.exportTar"],
  "image import": ["images.importFile", "images.importTar"],
};

const EXEMPT = JSON.parse(readFileSync(join(PACKAGE, "../cases/exempt.json")));

// The flags that a function passes by itself.
const OWN_FUNCTIONS = {
  "box diff": { patch: "Box.patch" },
  "box exec": { detach: "Box.spawn" },
  "box kill": { signal: "Box.kill" },
  "box port": { close: "Box.closePort" },
  "changes show": { patch: "changes.patch" },
  run: { explain: "explain" },
};

const index = join(PACKAGE, "dist/index.d.ts");
const program = ts.createProgram([index], { lib: ["lib.es5.d.ts"], types: [], module: ts.ModuleKind.NodeNext });
const checker = program.getTypeChecker();
const exported = checker.getTypeOfSymbol(checker.getSymbolAtLocation(program.getSourceFile(index)));

/** Returns the names in the last parameter of a function such as "Box.exec". */
function optionsOf(path) {
  let type = exported;
  for (const name of path.split(".")) {
    const instance = type.getConstructSignatures()[0]?.getReturnType();
    const member = instance?.getProperty(name) ?? type.getProperty(name);
    assert.ok(member, `the client has no ${path}`);
    type = checker.getTypeOfSymbol(member);
  }
  const last = type.getCallSignatures()[0].parameters.at(-1);
  return checker
    .getTypeOfSymbol(last)
    .getNonNullableType()
    .getProperties()
    .map(({ name }) => name);
}

test("every verb has a function, with every option and a signal", () => {
  const commands = Object.entries(JSON.parse(execFileSync(process.env.LOCKRUN_BIN, ["serve", "--commands"])));
  assert.ok(commands.length > 50);
  const missing = [];
  for (const [command, { options }] of commands) {
    const [group, verb] = command.split(" ");
    Object.values(OWN_FUNCTIONS[command] ?? {}).forEach(optionsOf);
    const others = { ...EXEMPT["*"], ...EXEMPT[command], ...OWN_FUNCTIONS[command] };
    const wanted = (options ?? []).filter((flag) => !(flag in others)).map(camelCase);
    for (const path of FUNCTIONS[command] ?? [verb ? `${GROUPS[group]}.${verb}` : command]) {
      const offered = optionsOf(path);
      missing.push(
        ...["signal", ...wanted].filter((name) => !offered.includes(name)).map((name) => `${path}: ${name}`),
      );
    }
  }
  assert.deepEqual(missing, []);
});
