"""What the egress proxy costs, beside a plain proxy on the same library and beside no proxy.

The origin answers at once from memory, over TLS. The plain proxy ends TLS too and parses with h11,
but judges, swaps, masks and records nothing. The routes take turns, so noise hits them alike.
"""

import asyncio
import contextlib
import json
import os
import ssl
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import h11
from aiohttp import web

from benchmarks import bench
from tests.support.installation import Installation
from tests.support.origins import certificate

POLICY = """
    version: 1
    extends: [builtin:python]
    everywhere: {{allow: {{connect: [loopback], read: [{folder}]}}}}
    {more}
"""
SECRET = """secrets: {{TOKEN: {{send_to: ["https://localhost:{port}"]}}}}
    orchestrator: {{allow: {{secrets: [TOKEN]}}}}"""
# Each line of input is a port, a path, a count, and whether the connection is kept.
CLIENT = """
    import http.client, json, os, ssl, statistics, sys, time
    context, headers = ssl.create_default_context(), {"Authorization": os.environ["TOKEN"]}
    for line in sys.stdin:
        port, path, count, keeps = json.loads(line)
        connection, times = http.client.HTTPSConnection("localhost", port, context=context), []
        for _ in range(count):
            began = time.perf_counter()
            connection.request("GET", path, headers=headers)
            reply = connection.getresponse()
            while reply.read(1 << 20):
                pass
            assert reply.status == 200
            if not keeps:
                connection.close()
            times.append(time.perf_counter() - began)
        print(statistics.median(times) * 1000, flush=True)
"""
MIB = bytes(1 << 20)


async def _origin(request: web.BaseRequest) -> web.StreamResponse:
    if request.path == "/":
        return web.Response(body=MIB[:1024])
    response = web.StreamResponse(headers={"Content-Length": str(int(request.path[1:]) << 20)})
    await response.prepare(request)
    for _ in range(int(request.path[1:])):
        await response.write(MIB)
    return response


async def _pass_on(
    source: h11.Connection, reader: asyncio.StreamReader, sink: h11.Connection, writer: Any
) -> None:
    ready = b""
    while not isinstance(event := source.next_event(), h11.EndOfMessage):
        if event is h11.NEED_DATA:
            if ready:
                writer.write(ready)
                await writer.drain()
            ready = b""
            source.receive_data(await reader.read(1 << 18))
        elif isinstance(event, h11.ConnectionClosed):
            raise ConnectionResetError
        else:
            ready += sink.send(event)
    writer.write(ready + sink.send(event))


async def _serve(pem: str, upstream: int) -> None:
    """Two origins, or with their port a plain proxy."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(pem, Path(pem).with_suffix(".key"))
    verifier = ssl.create_default_context(cafile=pem)

    async def proxy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        back, onward = await asyncio.open_connection(
            "127.0.0.1", upstream, ssl=verifier, server_hostname="localhost"
        )
        near, far = h11.Connection(h11.SERVER), h11.Connection(h11.CLIENT)
        with contextlib.suppress(OSError), contextlib.closing(onward), contextlib.closing(writer):
            while True:
                await _pass_on(near, reader, far, onward)
                await _pass_on(far, back, near, writer)
                near.start_next_cycle()
                far.start_next_cycle()

    if upstream:
        servers = [await asyncio.start_server(proxy, "127.0.0.1", 0, ssl=context)]
    else:
        start, origin = asyncio.get_running_loop().create_server, web.Server(_origin)
        servers = [await start(origin, "127.0.0.1", 0, ssl=context) for _ in range(2)]
    print(*(server.sockets[0].getsockname()[1] for server in servers), flush=True)
    await asyncio.Event().wait()


@contextlib.contextmanager
def _started(pem: Path, upstream: int = 0) -> Iterator[list[int]]:
    command = [sys.executable, "-m", "benchmarks.egress", str(pem), str(upstream)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as child:
        try:
            yield list(map(int, child.stdout.readline().split()))
        finally:
            child.terminate()


def _ask(client: subprocess.Popen[str], *order: object) -> float:
    print(json.dumps(order), file=client.stdin, flush=True)
    return float(client.stdout.readline() or sys.exit(client.stderr.read()))


def _peak_mib(pid: int) -> float:
    return int(Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024


def _proxy_of(supervisor: int) -> int:
    children = Path(f"/proc/{supervisor}/task/{supervisor}/children").read_text().split()
    return next(int(c) for c in children if Path(f"/proc/{c}/comm").read_text() == "aw-proxy\n")


def _start_up(aw: Installation, policy: Path) -> Callable[[], bench.Figures]:
    def take() -> bench.Figures:
        began = time.perf_counter()
        aw.run(policy, os.path.realpath(sys.executable), "-c", "", check=True)
        return {"ms": (time.perf_counter() - began) * 1000}

    return take


def measure(rounds: int = 9, requests: int = 200, mib: int = 1024) -> dict[str, Any]:
    with bench.installation() as aw, contextlib.ExitStack() as stack:
        certificate(pem := aw.work / "origin.pem", ["localhost"])
        named, unnamed = stack.enter_context(_started(pem))
        [plain] = stack.enter_context(_started(pem, named))
        aw.env = {name: text for name, text in aw.env.items() if "proxy" not in name.lower()}
        aw.env |= {"TOKEN": os.urandom(20).hex(), "SSL_CERT_FILE": str(pem)}
        policies = {
            name: aw.policy(POLICY.format(folder=aw.work, more=more))
            for name, more in (("with a secret", SECRET.format(port=named)), ("with none", ""))
        }
        proxied, bare = (
            aw.spawn(*aw.run_args(policy, *bench.agent(aw, CLIENT))) for policy in policies.values()
        )
        routes = {
            "egress proxy": (proxied, named),
            "plain proxy": (bare, plain),
            "host that no rule names": (proxied, unnamed),
            "the same, in a run with no proxy": (bare, unnamed),
        }

        def timed(client: subprocess.Popen[str], port: int) -> Callable[[], bench.Figures]:
            return lambda: {
                "kept_ms": _ask(client, port, "/", requests, True),
                "new_ms": _ask(client, port, "/", requests // 5, False),
            }

        figures = bench.in_turns(rounds, {name: timed(*route) for name, route in routes.items()})
        medians = [[each["median"] for each in figures[name].values()] for name in routes]
        ratios = {
            name: {kind: round(a / b, 2) for kind, a, b in zip(("kept", "new"), *pair, strict=True)}
            for name, pair in (("to the plain proxy", medians[:2]), ("unnamed host", medians[2:]))
        }
        _ask(proxied, named, "/16", 1, True)
        download = {"mib": mib, "peak_before_mib": round(_peak_mib(_proxy_of(proxied.pid)), 1)}
        for name in list(routes)[:2]:
            times = [_ask(routes[name][0], routes[name][1], f"/{mib}", 1, True) for _ in range(3)]
            download[f"{name}, s"] = round(statistics.median(times) / 1000, 2)
        download["peak_after_mib"] = round(_peak_mib(_proxy_of(proxied.pid)), 1)
        starts = bench.in_turns(rounds, {name: _start_up(aw, p) for name, p in policies.items()})
        return {"requests": figures, "ratios": ratios, "download": download, "start-up": starts}


if __name__ == "__main__":
    asyncio.run(_serve(sys.argv[1], int(sys.argv[2])))
