// srt_calls.mjs PACKAGE SETTINGS COUNT: microseconds for each start of /bin/true in a sandbox that is up.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { readFileSync } from "node:fs";

const [folder, settings, count] = process.argv.slice(2);
const { SandboxManager } = await import(`${folder}/dist/index.js`);
await SandboxManager.initialize(JSON.parse(readFileSync(settings, "utf8")));
const began = performance.now();
for (let done = 0; done < count; done++) {
  const command = await SandboxManager.wrapWithSandbox("/bin/true");
  const [status] = await once(spawn(command, { shell: true, stdio: "inherit" }), "exit");
  if (status !== 0) throw new Error(`/bin/true exited with ${status}`);
  SandboxManager.cleanupAfterCommand();
}
console.log(((performance.now() - began) * 1000) / count);
await SandboxManager.reset();
