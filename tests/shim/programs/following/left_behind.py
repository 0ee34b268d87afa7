"""Work that acts only after its call has ended, while a call of `b` is open."""

import asyncio
import multiprocessing
import os
import subprocess
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

from marks import call, mark

import agentwatch


def later(label, way):
    while not os.path.exists("marks/b/b1.go"):
        time.sleep(0.005)
    try:
        mark(label, way)
    except PermissionError:
        return


async def main(threads, processes):
    def leave_work(label):
        script = f"until [ -e marks/b/b1.go ]; do sleep 0.01; done; true > marks/a/{label}.program"
        thread = threading.Thread(target=later, args=(label, "thread"))
        thread.start()
        waits.append(thread.join)
        waits.append(threads.submit(later, label, "thread-pool").result)
        waits.append(processes.submit(later, label, "process-pool").result)
        waits.append(subprocess.Popen(["sh", "-c", script], stderr=subprocess.DEVNULL).wait)
        tasks.append(asyncio.create_task(asyncio.to_thread(later, label, "task")))

    waits, tasks = [], []
    call("a1", leave_work)
    for _ in range(300):  # more than the daemon spares of calls whose work has finished
        with agentwatch.tool_call("a"):
            pass
    async with agentwatch.tool_call("b", {"label": "b1"}):
        mark("b1", "go")
        await tasks[0]
        for wait in waits:
            wait()


with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as processes:
    processes.submit(int).result()
    asyncio.run(main(ThreadPoolExecutor(2), processes))
