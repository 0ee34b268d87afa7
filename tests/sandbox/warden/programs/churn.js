// Creates, renames and deletes while SIGUSR2 and SIGCHLD arrive. Any error ends it.
const fs = require("fs"), { spawn } = require("child_process");
let signals = 0;
process.on("SIGUSR2", () => signals++);
const sender = spawn("sh", ["-c", `while kill -USR2 ${process.pid}; do sleep 0.002; done`]);
(async () => {
  for (const end = Date.now() + 2000; Date.now() < end; ) {
    fs.writeFileSync("a", "x");
    fs.renameSync("a", "b");
    await fs.promises.chmod("b", 0o600);
    fs.unlinkSync("b");
  }
  sender.kill();
  console.log(signals);
})();
