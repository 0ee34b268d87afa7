"""The HTTP side: forward every request, and hold back the replies that can carry tool calls."""

import asyncio
import logging
from collections.abc import AsyncIterator, Mapping
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass

import aiohttp
from aiohttp import web
from multidict import CIMultiDict
from yarl import URL

from agentwatch.analysis.threats.signals import shown
from agentwatch.bridges import jsontext, sse
from agentwatch.bridges.gateway import parties, peers
from agentwatch.bridges.gateway.apis import messages, routing
from agentwatch.bridges.gateway.apis.exchange import MAX_BODY, BadReply, Refused
from agentwatch.bridges.gateway.gatekeeper import Gatekeeper, Turn
from agentwatch.bridges.gateway.streaming import UPSTREAM_FAULTS, limited, peek, relay
from agentwatch.bridges.jsontext import Json
from agentwatch.core.errors import AgentwatchError

CONNECT_TIMEOUT = 10

_HOP_BY_HOP = frozenset(
    {"connection", "keep-alive", "proxy-authenticate", "proxy-authorization", "te", "trailer"}
    | {"transfer-encoding", "upgrade", "host", "expect"}
)
_OF_THE_BODY = ("Content-Length", "Content-Encoding", "ETag", "Content-MD5")

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ProxySettings:
    upstream: URL
    timeout: float
    role_header: str
    crew_header: str


class Proxy:
    def __init__(
        self, settings: ProxySettings, gatekeepers: Mapping[str | None, Gatekeeper]
    ) -> None:
        self._settings = settings
        self._gatekeepers = gatekeepers
        self._session: aiohttp.ClientSession

    def runner(self) -> web.AppRunner:
        app = web.Application(client_max_size=MAX_BODY)
        app.cleanup_ctx.append(self._open_session)
        app.router.add_route("*", "/{path:.*}", self._handle)
        # No access log, since some providers take the key in the query.
        return web.AppRunner(
            app,
            access_log=None,
            auto_decompress=False,
            handler_cancellation=True,
            shutdown_timeout=2,
        )

    async def _open_session(self, _: web.Application) -> AsyncIterator[None]:
        async with aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            cookie_jar=aiohttp.DummyCookieJar(),  # one client's cookies are not another's
            skip_auto_headers=("Accept", "Accept-Encoding", "Content-Type", "User-Agent"),
            timeout=aiohttp.ClientTimeout(
                sock_connect=min(CONNECT_TIMEOUT, self._settings.timeout),
                sock_read=self._settings.timeout,
            ),
        ) as self._session:
            yield

    async def _handle(self, request: web.Request) -> web.StreamResponse:
        try:
            if "websocket" in ",".join(request.headers.getall("Upgrade", ())).lower():
                # On this status, and no other, Codex goes on over HTTP.
                raise Refused(
                    426, "unsupported", "calls in a WebSocket cannot be checked; use HTTP"
                )
            api = routing.find(request.method, request.path)
            return await (self._gate(request, api) if api else self._pass(request))
        except (Refused, AgentwatchError, *UPSTREAM_FAULTS) as fault:
            refused = self._explain(fault)
            body = messages.error_body(refused) if _anthropic(request) else {"error": refused.error}
            headers = {"Upgrade": "HTTP/1.1"} if refused.status == 426 else None
            return web.json_response(body, status=refused.status, headers=headers)

    async def _pass(self, request: web.Request) -> web.StreamResponse:
        body = request.content if request.body_exists else None
        async with self._send(request, self._headers(request), body, decode=False) as upstream:
            if request.method not in ("GET", "HEAD"):
                _refuse_redirect(upstream)
            return await _copy(request, upstream, _end_to_end(upstream.headers))

    async def _gate(self, request: web.Request, api: routing.Api) -> web.StreamResponse:
        body = await _read(request)
        fields = _fields(body)
        turn = await self._turn(request, api, fields)
        if api is routing.RESPONSES and (mended := turn.mended(fields)):
            body = jsontext.dumps(mended).encode()
        headers = self._headers(request)
        headers.popall("Content-Length", None)
        headers["Accept-Encoding"] = "gzip, deflate"
        async with self._send(request, headers, body or None, decode=True) as upstream:
            _refuse_redirect(upstream)
            headers = _end_to_end(upstream.headers)
            for name in _OF_THE_BODY:
                headers.popall(name, None)
            if upstream.status >= 300 or upstream.status == 204:
                return await _copy(request, upstream, headers)
            is_json, chunks = await peek(limited(upstream))
            if not is_json and (upstream.content_type == sse.MEDIA_TYPE or fields.get("stream")):
                response = web.StreamResponse(status=upstream.status, headers=headers)
                await response.prepare(request)
                await relay(chunks, response, api.stream(fields), turn, self._explain)
                return response
            reply = api.whole(fields, b"".join([chunk async for chunk in chunks]))
        body = reply.release(await turn.rule(reply.id, reply.calls()))
        return web.Response(status=upstream.status, headers=headers, body=body)

    async def _turn(self, request: web.Request, api: routing.Api, fields: Json) -> Turn:
        crew = request.headers.get(self._settings.crew_header)
        if crew not in self._gatekeepers:
            hint = "start it with --crew NAME=FILE"
            raise Refused(403, "unknown_crew", f"no policy for the crew {shown(crew)}; {hint}")
        ends = [request.get_extra_info(end) for end in ("peername", "sockname")]
        return await self._gatekeepers[crew].turn(
            api.prompt(fields),
            role=request.headers.get(self._settings.role_header),
            named=parties.in_headers(request.headers),
            clients=parties.in_body(fields),
            cgroup=peers.cgroup_of(*ends) if all(ends) else None,
            fresh=request.method == "POST" and not request.path.endswith("/cancel"),
        )

    def _headers(self, request: web.Request) -> "CIMultiDict[str]":
        headers = _end_to_end(request.headers)
        for name in (self._settings.role_header, self._settings.crew_header, *parties.HEADERS):
            headers.popall(name, None)
        return headers

    def _send(
        self, request: web.Request, headers: "CIMultiDict[str]", body: object, *, decode: bool
    ) -> AbstractAsyncContextManager[aiohttp.ClientResponse]:
        return self._session.request(
            request.method,
            target(self._settings.upstream, request.rel_url, _anthropic(request)),
            headers=headers,
            data=body,
            allow_redirects=False,
            auto_decompress=decode,
        )

    def _explain(self, fault: BaseException) -> Refused:
        """Never with aiohttp's own message, which can quote a URL with a key in it."""
        upstream = f"the upstream {self._settings.upstream.origin()}"
        if isinstance(fault, Refused):
            return fault
        if isinstance(fault, AgentwatchError):
            refused = Refused(503, "not_recorded", f"no call passes unrecorded, and {fault}")
        elif isinstance(fault, BadReply):
            refused = Refused(502, "bad_reply", f"cannot check the reply of {upstream}: {fault}")
        elif isinstance(fault, asyncio.TimeoutError):
            limit = f"--timeout is {self._settings.timeout:g} s"
            refused = Refused(504, "upstream_timeout", f"{upstream} timed out ({limit})")
        elif isinstance(fault, aiohttp.ClientConnectorError):
            refused = Refused(502, "upstream_down", f"cannot reach {upstream}: {fault.os_error}")
        else:
            refused = Refused(502, "upstream_dropped", f"{upstream} broke off its reply")
        log.warning("%s", refused.error["message"])
        return refused


def _anthropic(request: web.Request) -> bool:
    return "anthropic-version" in request.headers or request.path.endswith("/v1/messages")


def target(upstream: URL, asked: URL, versioned: bool = False) -> URL:
    """The client's base URL may end in /v1 or not, whatever the upstream's path is.

    With `versioned`, /v1 belongs to the API's own paths, and a base URL is given without it.
    """
    base, path = upstream.raw_path.rstrip("/"), asked.raw_path
    if base and not path.startswith(base + "/"):
        repeated = path.startswith("/v1/") and (base.endswith("/v1") or not versioned)
        path = base + (path[3:] if repeated else path)
    query = f"?{asked.raw_query_string}" if asked.raw_query_string else ""
    return URL(f"{upstream.origin()}{path}{query}", encoded=True)


async def _read(request: web.Request) -> bytes:
    if request.headers.get("Content-Encoding", "identity") != "identity":
        raise Refused(415, "unsupported", "send the request without Content-Encoding")
    try:
        if (request.content_length or 0) <= MAX_BODY:
            return await request.read()
    except web.HTTPRequestEntityTooLarge:
        pass
    raise Refused(413, "too_large", f"the request is over the limit of {MAX_BODY} bytes")


def _fields(body: bytes) -> Json:
    """A request that is not JSON claims no role. Saying what is wrong is the upstream's job."""
    try:
        fields = jsontext.loads(body)
    except ValueError:
        return {}
    return fields if isinstance(fields, dict) else {}


def _end_to_end(headers: Mapping[str, str]) -> "CIMultiDict[str]":
    named = {name.strip() for name in headers.get("Connection", "").lower().split(",")}
    dropped = _HOP_BY_HOP | named
    return CIMultiDict((key, value) for key, value in headers.items() if key.lower() not in dropped)


def _refuse_redirect(upstream: aiohttp.ClientResponse) -> None:
    if 300 <= upstream.status < 400 and "Location" in upstream.headers:
        raise BadReply("it redirects, which would lead the client around the gate; mend --upstream")


async def _copy(
    request: web.Request, upstream: aiohttp.ClientResponse, headers: "CIMultiDict[str]"
) -> web.StreamResponse:
    response = web.StreamResponse(status=upstream.status, reason=upstream.reason, headers=headers)
    await response.prepare(request)
    try:
        async for chunk in upstream.content.iter_any():
            await response.write(chunk)
    except UPSTREAM_FAULTS:
        if request.transport:  # the status has gone out, so only a broken connection can tell
            request.transport.abort()
    return response
