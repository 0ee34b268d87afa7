"""Generators that take turns with each other and with their consumer."""

import asyncio

from marks import NONE, mark

import agentwatch


def steps(label):
    try:
        mark(label, "first")
        with agentwatch.tool_call(label[0], {"label": f"{label}9"}):
            yield
            mark(f"{label}9", "block")
        mark(label, "second")
        yield
    finally:
        mark(label, "closed")


async def later_steps(label):
    try:
        async with agentwatch.tool_call(label[0], {"label": f"{label}9"}):
            yield await asyncio.sleep(0)
            mark(f"{label}9", "later-block")
        await asyncio.sleep(0)
        mark(label, "later")
        yield
    finally:
        await asyncio.sleep(0)
        mark(label, "closed-by-the-loop")


def start(function):
    return [agentwatch.tool(name=label[0])(function)(label) for label in ("a1", "b1")]


streams = start(steps)
for stream in streams * 2:
    next(stream)
    mark(NONE, "between")
del stream, streams

kept = start(later_steps)


async def main():
    for stream in kept:
        await anext(stream)
        mark(NONE, "later-between")
    await asyncio.gather(*map(anext, kept))


asyncio.run(main())


def with_a_block(label):
    with agentwatch.tool_call(label[0], {"label": label}):
        yield


blocks = [with_a_block("a2"), with_a_block("b2")]
for block in blocks * 2:  # the first to begin is the first to end
    next(block, None)
mark(NONE, "after-blocks")
