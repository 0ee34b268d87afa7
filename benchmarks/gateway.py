"""Latency that the gateway adds to a reply with one tool call, beside a plain aiohttp proxy.

Run as root: python benchmarks/gateway.py [REQUESTS]
The upstream answers at once from memory. The three routes take turns, so noise hits them alike.
"""

import asyncio
import contextlib
import json
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import aiohttp
from aiohttp import web

POLICY = """\
policies:
  - role: Support
    allowed_tools:
      - name: lookup_order
        parameters: {order_id: {pattern: "^[0-9]{6}$"}}
"""
MESSAGES = [
    {"role": "system", "content": "You are Support. You look up orders."},
    {"role": "user", "content": "Where is order 123456?"},
]
FUNCTION = {"name": "lookup_order", "arguments": '{"order_id": "123456"}'}
CALL = {"index": 0, "id": "call_1", "type": "function", "function": FUNCTION}
WARM_UP = 20


async def _upstream(request: web.Request) -> web.Response:
    if not (await request.json())["stream"]:
        choice = {"index": 0, "message": {"tool_calls": [CALL]}, "finish_reason": "tool_calls"}
        return web.json_response({"id": "1", "choices": [choice]})
    deltas: list[dict[str, Any]] = [{"content": "word "}] * 20 + [{"tool_calls": [CALL]}, {}]
    choices = [{"index": 0, "delta": d, "finish_reason": None if d else "stop"} for d in deltas]
    events = [json.dumps({"id": "1", "choices": [choice]}) for choice in choices] + ["[DONE]"]
    text = "".join(f"data: {event}\n\n" for event in events)
    return web.Response(text=text, content_type="text/event-stream")


async def _serve(upstream: str | None) -> None:
    """The upstream, or a proxy to it that reads nothing."""

    async def proxy(request: web.Request) -> web.StreamResponse:
        async with session.post(f"{upstream}{request.path}", data=await request.read()) as reply:
            response = web.StreamResponse(headers={"Content-Type": reply.content_type})
            await response.prepare(request)
            async for chunk in reply.content.iter_any():
                await response.write(chunk)
        return response

    async with aiohttp.ClientSession() as session:
        app = web.Application()
        app.router.add_post("/v1/chat/completions", proxy if upstream else _upstream)
        runner = web.AppRunner(app, access_log=None)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        print(f"listening on http://127.0.0.1:{runner.addresses[0][1]}", file=sys.stderr)
        await asyncio.Event().wait()


@contextlib.contextmanager
def _started(*arguments: str) -> Iterator[str]:
    with subprocess.Popen([sys.executable, *arguments], stderr=subprocess.PIPE, text=True) as child:
        assert child.stderr
        try:
            said = ""
            for line in child.stderr:
                if found := re.search(r"listening on (\S+)", said := line):
                    yield found[1]
                    return
            raise RuntimeError(f"{' '.join(arguments)} did not start: {said}")
        finally:
            child.terminate()


async def _time(routes: dict[str, str], stream: bool, requests: int) -> dict[str, float]:
    times: dict[str, list[float]] = {route: [] for route in routes}
    body = {"model": "m", "messages": MESSAGES, "stream": stream}
    async with aiohttp.ClientSession() as session:
        for _ in range(WARM_UP + requests):
            for route, url in routes.items():
                began = time.perf_counter()
                async with session.post(f"{url}/v1/chat/completions", json=body) as reply:
                    text = await reply.text()
                times[route].append((time.perf_counter() - began) * 1000)
                if "call_1" not in text:
                    raise RuntimeError(f"the call did not pass by the {route} route: {text}")
    figures = {}
    for route, taken in times.items():
        figures[f"{route}_median_ms"] = statistics.median(taken[WARM_UP:])
        figures[f"{route}_p99_ms"] = statistics.quantiles(taken[WARM_UP:], n=100)[-1]
    for route in ("proxy", "gateway"):
        figures[f"{route}_added_ms"] = figures[f"{route}_median_ms"] - figures["direct_median_ms"]
    return {name: round(value, 3) for name, value in figures.items()}


def measure(rounds: int = 500) -> dict[str, Any]:
    """A round is one request by each route."""
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        (folder / "policy.yaml").write_text(POLICY)
        direct = stack.enter_context(_started(__file__, "serve"))
        gateway = ["-m", "agentwatch", f"--state-dir={folder}/state", "gateway", "--listen=0"]
        gateway += [f"--policy={folder}/policy.yaml", f"--upstream={direct}"]
        routes = {
            "direct": direct,
            "proxy": stack.enter_context(_started(__file__, "serve", direct)),
            "gateway": stack.enter_context(_started(*gateway)),
        }
        return {
            "requests": rounds,
            "whole": asyncio.run(_time(routes, False, rounds)),
            "streamed": asyncio.run(_time(routes, True, rounds)),
        }


def main() -> None:
    if sys.argv[1:2] == ["serve"]:
        asyncio.run(_serve(sys.argv[2] if sys.argv[2:] else None))
    else:
        print(json.dumps(measure(*map(int, sys.argv[1:2])), indent=2))


if __name__ == "__main__":
    main()
