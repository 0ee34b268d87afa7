"""Tools on event loops and greenlets."""

import asyncio
import sqlite3
import threading

from marking import block, pattern, tool


@pattern
def callers_event_loop():
    loop = asyncio.new_event_loop()
    asyncio.set_event_loop(loop)

    @tool
    def fetch():
        return asyncio.get_event_loop().run_until_complete(asyncio.sleep(0, "fetched"))

    return fetch(), fetch(), loop.close()


@pattern
def loop_of_its_own():
    return tool(lambda: asyncio.run(asyncio.sleep(0, "slept")))()


@pattern
def plain_tool_on_a_running_loop():
    @tool
    def schedule():
        return asyncio.get_running_loop().create_task(asyncio.sleep(0, "scheduled"))

    async def main():
        return await schedule()

    return asyncio.run(main())


@pattern
def coroutine_with_the_threads_state():
    database, local = sqlite3.connect(":memory:"), threading.local()
    local.n = 2

    @tool
    async def query(n):
        await asyncio.sleep(0.001)
        return database.execute("select ? * ?", [n, local.n]).fetchone()

    async def main():
        return await asyncio.gather(*map(query, range(5)))

    return asyncio.run(main())


@pattern
def timeout_and_cancellation():
    steps = []

    @tool
    async def slow():
        try:
            await asyncio.sleep(30)
        finally:
            await asyncio.sleep(0)
            steps.append("cleaned up")

    async def main():
        try:
            await asyncio.wait_for(slow(), 0.05)
        except asyncio.TimeoutError:
            steps.append("timed out")

    asyncio.run(main())
    return steps


@pattern
def signal_handler_of_a_loop():
    import signal

    @tool
    async def wait_for_signal():
        arrived = asyncio.Event()
        asyncio.get_running_loop().add_signal_handler(signal.SIGUSR1, arrived.set)
        signal.raise_signal(signal.SIGUSR1)
        return await arrived.wait()

    return asyncio.run(wait_for_signal())


@pattern
def connection_shared_by_calls():
    async def echo(reader, writer):
        while line := await reader.readline():
            writer.write(line.upper())
        writer.close()

    @tool
    async def ask(port, text):
        if not kept:
            kept.extend(await asyncio.open_connection("localhost", port))
        kept[1].write(text)
        return await kept[0].readline()

    async def main():
        async with await asyncio.start_server(echo, "127.0.0.1", 0) as server:
            port = server.sockets[0].getsockname()[1]
            answers = await ask(port, b"a\n"), await ask(port, b"b\n")
            kept[1].write_eof()
            await kept[0].read()
            kept[1].close()
            return answers

    kept = []
    return asyncio.run(main())


async def shout():
    pipe = asyncio.subprocess.PIPE
    child = await asyncio.create_subprocess_exec("tr", "a-z", "A-Z", stdin=pipe, stdout=pipe)
    return await child.communicate(b"quiet"), await asyncio.to_thread(len, "four")


@pattern
def subprocess_of_a_loop():
    return asyncio.run(tool(shout)())


@pattern
def on_uvloop():
    import uvloop

    return uvloop.run(tool(shout)())


@pattern
def block_in_an_async_generator():
    async def stream():
        async with block():
            for n in range(3):
                yield await asyncio.sleep(0, n)

    async def main():
        return [n async for n in stream()]

    return asyncio.run(main())


@pattern
def loop_on_another_thread():
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    ask = tool(lambda n: asyncio.run_coroutine_threadsafe(asyncio.sleep(0, n), loop).result())
    return ask(1), ask(2)


@pattern
def anyio_threads_and_task_groups():
    import anyio

    @tool
    async def fan_out():
        async with anyio.create_task_group() as group:
            group.start_soon(anyio.sleep, 0)
        return await anyio.to_thread.run_sync(anyio.from_thread.run_sync, lambda: "and back")

    return anyio.run(fan_out)


@pattern
def on_trio():
    import trio

    @tool
    async def echo(text):
        done = await trio.run_process(["echo", text], capture_stdout=True)
        return await trio.to_thread.run_sync(done.stdout.decode)

    return trio.run(echo, "hello")


@pattern
def switch_to_the_callers_greenlet():
    """As the sync API of Playwright and SQLAlchemy's async engine do."""
    import greenlet

    main = greenlet.getcurrent()

    def dispatch(request):
        while True:
            request = main.switch(request * 2)

    dispatcher = greenlet.greenlet(dispatch)
    ask = tool(lambda n: dispatcher.switch(n))
    return dispatcher.switch(1), ask(2), ask(3)


@pattern
def gevent_greenlets():
    import gevent

    @tool
    def nap(n):
        gevent.sleep(0.001)
        return gevent.spawn(lambda: n * n).get()

    return [each.get() for each in [gevent.spawn(nap, n) for n in range(4)]]


@pattern
def coroutine_that_is_cancelled_before_it_starts():
    fetch = tool(lambda: asyncio.sleep(0, "fetched"))

    async def main():
        task = asyncio.ensure_future(fetch())
        task.cancel()
        return await asyncio.gather(task, fetch(), return_exceptions=True)

    return asyncio.run(main())
