"""The link to a server over Streamable HTTP.

From protocol 2026-07-28 each request stands alone. Before it there is a session, with a stream
for the server's own messages, and a stream that breaks off can be resumed.
"""

import asyncio
import contextlib
import logging
import socket
from collections.abc import AsyncIterator, Callable, Mapping
from typing import Any

import httpx

from agentwatch.analysis.threats.signals import shown
from agentwatch.bridges import jsontext, sse
from agentwatch.bridges.jsontext import Json
from agentwatch.bridges.mcp import framing, rpc
from agentwatch.bridges.mcp.links import http_headers
from agentwatch.bridges.mcp.links.link import Reply, ServerLink, own_request
from agentwatch.bridges.mcp.waiting import GRACE, Jobs
from agentwatch.core.errors import AgentwatchError

CONNECT_TIMEOUT = 10

_SESSION, _VERSION = "Mcp-Session-Id", "MCP-Protocol-Version"
_ACKNOWLEDGEMENT = 30.0  # seconds for the server to take a notification
_RETRY, _LONGEST_RETRY = 1.0, 60.0
_MAX_FAILED_RESUMES = 3
_MAX_REDIRECTS = 3

log = logging.getLogger(__name__)


class HttpFault(Exception):
    """Its text goes on from "the server at URL"."""


def parse_url(text: str) -> httpx.URL:
    with contextlib.suppress(httpx.InvalidURL):
        url = httpx.URL(text)
        if url.scheme in ("http", "https") and url.host and 0 < (url.port or 1) < 1 << 16:
            return url
    raise AgentwatchError("--url takes an http:// or https:// URL, such as https://example.com/mcp")


class HttpLink(ServerLink):
    _HEEDS_PROXIES = True

    def __init__(
        self, url: httpx.URL, headers: Mapping[str, str], unasked: Callable[[Json], None]
    ) -> None:
        super().__init__(unasked)
        self._url = url
        self._headers = headers
        self._http: httpx.AsyncClient
        self._session: dict[str, str] = {}  # the headers that the handshake agreed on
        self._mirrors: dict[str, http_headers.Mirrors] = {}
        self._in_order = asyncio.Lock()  # nothing may overtake the handshake or a notification
        self._exchanges: dict[Any, asyncio.Task[None]] = {}  # by the request's id
        self._listening: asyncio.Task[None] | None = None
        self._jobs = Jobs()

    async def start(self) -> None:
        limits = httpx.Limits(max_connections=None)
        try:
            self._http = httpx.AsyncClient(
                headers={"User-Agent": "agentwatch", "Accept-Encoding": "identity"},
                limits=limits,
                transport=None if self._HEEDS_PROXIES else httpx.AsyncHTTPTransport(limits=limits),
            )
        except (ImportError, OSError, ValueError) as error:
            raise AgentwatchError(
                f"the proxy or certificate variables are unfit: {error}"
            ) from None
        self._http.headers.update(self._headers)

    async def stop(self) -> int:
        has_session = _SESSION in self._session and not self.gone.is_set()
        self._lose()
        if self._listening:
            self._listening.cancel()
        await self._jobs.finish(GRACE)
        if has_session:
            with contextlib.suppress(httpx.HTTPError):
                async with self._open("DELETE", self._session, timeout=GRACE):
                    pass
        await self._http.aclose()
        return 0

    def _send(self, message: Json, reply: Reply | None) -> None:
        if reply is not None:
            job = self._exchanges[message["id"]] = self._jobs.start(self._exchange(message, reply))
            reply.add_done_callback(lambda _: self._hang_up(message["id"], job, reply))
            return
        if message.get("method") == "notifications/cancelled":
            awaited = self._awaited.get(message["params"]["requestId"])
            if awaited and rpc.version_of(awaited.request):  # hanging up is what cancels it
                self._exchanges[awaited.request["id"]].cancel()
                return
        self._jobs.start(self._deliver(message))

    def _hang_up(self, request_id: Any, job: asyncio.Task[None], reply: Reply) -> None:
        """After a reply the stream gets time to end, so that its connection can be used again."""
        if self._exchanges.get(request_id) is job:
            del self._exchanges[request_id]
        if not job.done():
            is_answered = not reply.cancelled() and reply.result()
            asyncio.get_running_loop().call_later(GRACE if is_answered else 0, job.cancel)

    async def _deliver(self, message: Json) -> None:
        """A reply does not wait in line: the server may need it to finish the handshake."""
        async with self._in_order if "method" in message else asyncio.Lock():
            await self._notify(message)

    async def _notify(self, message: Json) -> None:
        try:
            async with self._post(message, _ACKNOWLEDGEMENT) as response:
                _check(response)
        except (HttpFault, httpx.HTTPError) as fault:
            log.warning("%s", self._explain(fault))
            return
        if message.get("method") == "notifications/initialized":
            if self._listening:
                self._listening.cancel()
            self._listening = self._jobs.start(self._listen())

    async def _exchange(self, request: Json, reply: Reply) -> None:
        try:
            async with self._in_order:
                if request["method"] == "initialize":
                    await self._greet(request, reply)
                    return
            session = self._session
            if not await self._ask(request, reply, may_renew=_SESSION in session):
                await self._renew(session)
                await self._ask(request, reply)
        except Exception as fault:  # whatever it is, the request must not be left waiting
            if not reply.done():
                log.warning("%s", explained := self._explain(fault))
                reply.set_result(rpc.error(request["id"], rpc.INTERNAL_ERROR, explained))

    async def _greet(self, request: Json, reply: Reply) -> None:
        """A session that has ended stays until a new one is made, so that it is tried again."""
        async with self._post(request) as response:
            session = {k: response.headers[k] for k in (_SESSION,) if k in response.headers}
            await self._read(response, request, reply, session)
        version = rpc.inner(await reply or {}, "result").get("protocolVersion")
        if isinstance(version, str) and version.isascii() and version.isprintable():
            self._session = {**session, _VERSION: version}

    async def _renew(self, ended: dict[str, str]) -> None:
        """A client on stdio knows of no sessions, so the relay starts the next one for it."""
        async with self._in_order:
            if self._session is ended:
                hello = own_request("initialize", self.handshake["initialize"].get("params"))
                reply = self._expect(hello)
                try:
                    await self._greet(hello, reply)
                finally:
                    reply.cancel()
                await self._notify({"jsonrpc": "2.0", "method": "notifications/initialized"})

    async def _ask(self, request: Json, reply: Reply, may_renew: bool = False) -> bool:
        """False if the session has ended, and so the server did nothing."""
        async with self._post(request) as response:
            if response.status_code == 404 and may_renew and not rpc.version_of(request):
                return False
            await self._read(response, request, reply, self._session)
        return True

    async def _read(
        self, response: httpx.Response, request: Json, reply: Reply, session: dict[str, str]
    ) -> None:
        """Sees to it that the request has its reply, or raises."""
        if response.is_success and _is_stream(response):
            await self._read_stream(response, request, reply, session)
            return
        frame = framing.Frame()
        async for chunk in response.aiter_bytes():
            frame.add(chunk)
        try:
            message = frame.parse()
        except rpc.Invalid as invalid:
            _check(response)
            raise HttpFault(f"answered {response.status_code}, and {invalid}") from None
        is_error = isinstance(rpc.inner(message, "error").get("code"), int)
        if response.status_code in (401, 403) or not is_error:
            _check(response)
        if "method" in message:
            raise HttpFault("answered with something other than a reply")
        self._answer(request["id"], {**message, "id": request["id"]})  # an error may have no id

    async def _read_stream(
        self, response: httpx.Response, request: Json, reply: Reply, session: dict[str, str]
    ) -> None:
        place, failures = sse.Parser(), 0
        until = reply if request["method"] == "initialize" else None  # all else waits behind it
        with contextlib.suppress(httpx.TransportError):
            await self._take_events(response, place, until)
        while not reply.done():
            if not place.last_id or rpc.version_of(request) or failures == _MAX_FAILED_RESUMES:
                raise HttpFault("ended its stream without a reply")
            await asyncio.sleep(_pause(place))
            failures += 1
            with contextlib.suppress(httpx.TransportError):
                async with self._get(place, session) as resumed:
                    _check(resumed)
                    failures = 0 if _is_stream(resumed) else _MAX_FAILED_RESUMES
                    await self._take_events(resumed, place, reply)

    async def _listen(self) -> None:
        """For what the server sends outside any request. It need not offer such a stream."""
        place, failures = sse.Parser(), 0
        while True:
            failures += 1
            with contextlib.suppress(HttpFault, httpx.HTTPError):
                async with self._get(place, self._session) as response:
                    if not response.is_server_error and response.status_code not in (409, 429):
                        if not response.is_success or not _is_stream(response):
                            return
                        failures = 0
                        await self._take_events(response, place)
            await asyncio.sleep(min(_pause(place) * 2 ** min(failures, 8), _LONGEST_RETRY))

    async def _take_events(
        self, response: httpx.Response, place: sse.Parser, until: Reply | None = None
    ) -> None:
        """`place` keeps where the stream has got to, from one connection to the next."""
        parser = sse.Parser()
        async for chunk in response.aiter_bytes():
            for event in parser.feed(chunk):
                place.last_id = parser.last_id or place.last_id
                place.retry = place.retry if parser.retry is None else parser.retry
                if event.data and event.name in ("", "message"):
                    self._receive(framing.Frame(event.data))
            if until and until.done():
                return
            if parser.pending > framing.MAX_MESSAGE + (1 << 16):
                raise HttpFault(f"sent a message over the limit of {framing.MAX_MESSAGE} bytes")

    def _answer(self, request_id: Any, reply: Json | None) -> None:
        awaited = self._awaited.get(request_id)
        if reply and awaited and awaited.request["method"] == "tools/list":
            listing = rpc.inner(reply, "result")
            if rpc.version_of(awaited.request) and "tools" in listing:
                listing["tools"] = list(filter(self._learn, jsontext.objects(listing["tools"])))
        super()._answer(request_id, reply)

    def _learn(self, tool: Json) -> bool:
        """Which of its arguments go into headers. False if the tool has to be left out."""
        name = str(tool.get("name"))
        self._mirrors.pop(name, None)
        try:
            if mirrors := http_headers.mirrors_of(tool.get("inputSchema")):
                self._mirrors[name] = mirrors
        except ValueError as problem:
            log.warning("left out the tool %s: %s", shown(name), problem)
            return False
        return True

    def _post(
        self, message: Json, timeout: float | None = None
    ) -> contextlib.AbstractAsyncContextManager[httpx.Response]:
        headers = {"Accept": f"application/json, {sse.MEDIA_TYPE}"}
        headers["Content-Type"] = "application/json"
        if "method" in message and (version := rpc.version_of(message)):
            headers |= http_headers.mirrored(message, version, self._mirrors)
        elif message.get("method") != "initialize":
            headers |= self._session
        return self._open("POST", headers, jsontext.dumps(message).encode(), timeout)

    def _get(
        self, place: sse.Parser, session: dict[str, str]
    ) -> contextlib.AbstractAsyncContextManager[httpx.Response]:
        headers = {"Accept": sse.MEDIA_TYPE, **session}
        if place.last_id:
            headers["Last-Event-ID"] = place.last_id.decode(errors="replace")
        return self._open("GET", headers)

    @contextlib.asynccontextmanager
    async def _open(
        self, method: str, headers: dict[str, str], body: bytes = b"", timeout: float | None = None
    ) -> AsyncIterator[httpx.Response]:
        """Follows a redirect only within the origin, as the user's headers may hold a key."""
        limits = httpx.Timeout(timeout, connect=min(timeout or CONNECT_TIMEOUT, CONNECT_TIMEOUT))
        url = self._url
        fields = {name.encode(): value.encode() for name, value in headers.items()}
        for left in range(_MAX_REDIRECTS, -1, -1):
            async with self._http.stream(
                method, url, headers=fields, content=body, timeout=limits
            ) as response:
                onward = response.next_request if response.status_code in (307, 308) else None
                if not left or onward is None or _origin(onward.url) != _origin(url):
                    yield response
                    return
                url = onward.url

    def _explain(self, fault: Exception) -> str:
        """Never with the URL's path or query, which may hold a key."""
        server = f"the server at {_origin(self._url)}"
        if isinstance(fault, HttpFault):
            return f"{server} {fault}"
        if not isinstance(fault, httpx.ConnectError | httpx.ConnectTimeout | httpx.ProxyError):
            return f"{server} broke off its reply ({type(fault).__name__})"
        cause = _cause(fault)
        if not isinstance(cause, PermissionError | socket.gaierror):
            return f"cannot reach {server}: {str(cause) or 'it does not answer'}"
        return f"cannot reach {server}: {cause.strerror}. {self._needed_grant()}"

    def _needed_grant(self) -> str:
        host = f"[{self._url.host}]" if ":" in self._url.host else self._url.host
        grant = f'connect: ["{host}:{self._port()}"]'
        return f"The policy's `orchestrator` scope must allow `{grant}`, or your proxy"

    def _port(self) -> int:
        return self._url.port or {"http": 80, "https": 443}[self._url.scheme]


def _check(response: httpx.Response) -> None:
    if response.is_success:
        return
    hint = ""
    if response.status_code in (401, 403):
        hint = "; give it a token with --header 'Authorization: Bearer ${VARIABLE}'"
    elif response.is_redirect:
        hint = "; only a 307 or 308 within the origin is followed, so mend --url"
    elif response.status_code in (404, 405):
        hint = "; --url must name its Streamable HTTP endpoint, which often ends in /mcp"
    phrase = httpx.codes.get_reason_phrase(response.status_code)
    raise HttpFault(f"answered {response.status_code} {phrase}{hint}")


def _is_stream(response: httpx.Response) -> bool:
    return bool(response.headers.get("Content-Type", "").lower().startswith(sse.MEDIA_TYPE))


def _pause(place: sse.Parser) -> float:
    return _RETRY if place.retry is None else max(place.retry, 0.05)


def _origin(url: httpx.URL) -> str:
    return f"{url.scheme}://{url.netloc.decode()}"


def _cause(fault: BaseException) -> BaseException:
    """httpx says only that all attempts failed."""
    cause: BaseException | None = fault
    while cause and not (isinstance(cause, OSError) and cause.errno):
        group = getattr(cause, "exceptions", None)
        cause = group[0] if group else cause.__cause__ or cause.__context__
    return cause or fault
