// Times the TypeScript client's calls as calls.py does the Python client's. The last argument is the client's path.
import { spawnSync } from "node:child_process";

const [boxName, runs, warmup, client] = process.argv.slice(2);
const { Box } = await import(client);
const box = await Box.attach(boxName);
await box.write("small", new Uint8Array(1024));
const calls = {
  bare: () => spawnSync("true", { stdio: "inherit" }),
  read: () => box.read("small"),
  exec: () => box.exec(["true"], { check: true }),
};
const samples = { bare: [], read: [], exec: [] };
let names = Object.keys(calls);
for (let turn = 0; turn < Number(warmup) + Number(runs); turn++) {
  names = turn % names.length === 0 ? names.toReversed() : [...names.slice(1), names[0]];
  for (const name of names) {
    const start = process.hrtime.bigint();
    await calls[name]();
    if (turn >= Number(warmup)) samples[name].push(Number(process.hrtime.bigint() - start));
  }
}
console.log(JSON.stringify(samples));
