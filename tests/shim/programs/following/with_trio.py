"""Calls that overlap on trio."""

import trio
from marks import NONE, mark

import agentwatch


async def work(label):
    await trio.sleep(0.005)
    mark(label, "after-sleep")
    async with trio.open_nursery() as nursery:
        nursery.start_soon(trio.to_thread.run_sync, mark, label, "thread")
    await trio.run_process(["sh", "-c", f": > marks/{label.rstrip('12')}/{label}.program"])


async def in_block(label):
    async with agentwatch.tool_call("a", {"label": label}):
        await work(label)


async def main():
    async with trio.open_nursery() as nursery:
        nursery.start_soon(agentwatch.tool(name="a")(work), "a1")
        nursery.start_soon(agentwatch.tool(name="b")(work), "b1")
        nursery.start_soon(in_block, "a2")
        nursery.start_soon(work, NONE)


trio.run(main)
