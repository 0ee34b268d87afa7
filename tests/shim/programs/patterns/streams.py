"""Tools that give their result piece by piece."""

import asyncio
import contextlib
import inspect
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from marking import block, pattern, tool


@pattern
def generator():
    @tool
    def lines(count):
        with subprocess.Popen(["seq", str(count)], stdout=subprocess.PIPE) as child:
            yield from child.stdout

    return list(lines(3)), list(zip(lines(2), lines(3))), inspect.isgeneratorfunction(lines)  # noqa: B905


@pattern
def generator_that_is_sent_to_and_closed():
    steps = []

    @tool
    def total():
        value = 0
        try:
            while True:
                try:
                    value += yield value
                except KeyError:
                    return value
        finally:
            steps.append("finished")

    def outer():
        steps.append((yield from total()))
        yield "last"

    first, second = outer(), total()
    steps += [next(first), first.send(2), first.throw(KeyError()), next(second), second.close()]
    return steps


@pattern
def generator_read_on_a_thread_pool():
    """As a web framework does with a streaming response."""
    numbers = tool(lambda: (yield from range(3)))()
    with ThreadPoolExecutor(1) as one, ThreadPoolExecutor(1) as other:
        return [pool.submit(next, numbers, None).result() for pool in (one, other, one, other)]


@pattern
def async_generator():
    steps = []

    @tool
    async def tokens(text):
        try:
            for word in text.split():
                steps.append((yield await asyncio.sleep(0, word)))
        finally:
            steps.append(await asyncio.sleep(0, "finished"))

    async def main():
        whole = [word async for word in tokens("a b")]
        stream = tokens("c d e")
        parts = await asyncio.ensure_future(anext(stream)), await stream.asend("sent")
        await stream.aclose()
        kept.append(tokens("left to the loop"))
        return whole, parts, await anext(kept[0])

    kept = []
    return asyncio.run(main()), steps, inspect.isasyncgenfunction(tokens)


@pattern
def context_managers():
    @contextlib.contextmanager
    @tool
    def draft(name):
        with open(name, "w") as file, contextlib.suppress(KeyError):
            yield file

    @contextlib.asynccontextmanager
    @tool
    async def session():
        with contextlib.suppress(KeyError):
            yield await asyncio.sleep(0, "open")

    async def main():
        async with session() as state:
            raise KeyError
        return state

    with draft("draft") as file:
        raise KeyError(file.write("text"))
    return Path("draft").read_text(), asyncio.run(main())


@pattern
def blocks_in_generators_that_take_turns():
    def stream(text):
        with block():
            yield from text

    return list(zip(stream("ab"), stream("xyz"), strict=False))


UNFINISHED = []


@pattern
def generator_left_open_at_exit():
    UNFINISHED.append(tool(lambda: (yield from "ab"))())
    return next(UNFINISHED[0])
