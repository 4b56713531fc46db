// Times the TypeScript client's calls as calls.py does the Python client's. The last argument is the client's path.
import { spawnSync } from "node:child_process";

const [boxName, runs, warmup, client] = process.argv.slice(2);
const { Box } = await import(client);
const box = await Box.attach(boxName);
await box.write("small", new Uint8Array(1024));

const bare = () => spawnSync("true", { stdio: "inherit" });
const read = () => box.read("small");
const execute = () => box.exec(["true"], { check: true });

async function nanoseconds(call) {
  const start = process.hrtime.bigint();
  await call();
  return Number(process.hrtime.bigint() - start);
}

async function compare(call, before) {
  const samples = { call: [], bare: [] };
  for (let turn = 0; turn < Number(warmup) + Number(runs); turn++) {
    await before?.();
    samples.bare.push(await nanoseconds(bare));
    samples.call.push(await nanoseconds(call));
  }
  return { call: samples.call.slice(Number(warmup)), bare: samples.bare.slice(Number(warmup)) };
}

console.log(JSON.stringify({ read: await compare(read), "first-read": await compare(read, execute), exec: await compare(execute) }));
