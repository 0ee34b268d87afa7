"""One connection from a run, from its first byte to its last."""

import contextlib
import re
import ssl
import time
from urllib.parse import parse_qsl

import h11

from agentwatch.core.wire import Message
from agentwatch.daemon.network.egress.proxy import exchange, streams, upstream
from agentwatch.daemon.network.egress.proxy.client import RunClient
from agentwatch.daemon.network.egress.proxy.exchange import HttpExchange
from agentwatch.daemon.network.egress.proxy.messages import placeholders
from agentwatch.daemon.network.egress.proxy.messages.fields import HeaderFields, Headers
from agentwatch.daemon.network.egress.proxy.messages.masking import ReplyMask
from agentwatch.daemon.network.egress.proxy.messages.refusal import RequestRefused
from agentwatch.daemon.network.egress.proxy.precedent import Precedent
from agentwatch.daemon.network.egress.proxy.relay import relay
from agentwatch.daemon.network.egress.proxy.shared import ProxyState
from agentwatch.daemon.network.egress.proxy.streams import Stream, TcpStream, TlsStream
from agentwatch.policy.matching import targets, urls
from agentwatch.policy.matching.urls import Origin
from agentwatch.sandbox.company_proxy import CompanyProxy

MAX_HEAD = 1 << 16
HEAD_WAIT = 10.0  # seconds from a request's first byte, and for a TLS handshake
IDLE_WAIT = 600.0
_LINGER = 10.0
_HASTY = 2.0  # a client that hangs up this soon after the handshake may have disliked it
_MOST_SKIPPED = 1 << 20  # of a refused request's body, to keep the connection
_TLS_HANDSHAKE = b"\x16"
_REQUEST_LINE = re.compile(rb"[!-~]+ [^ \n]+ HTTP/1\.[01]\r?\n|[!-~]+( [^\0\n]*)?\Z")
_LOGIN = b"Proxy-Authorization"
_OVERRIDES = (b"x-http-method-override", b"x-http-method", b"x-method-override")
_REJECTIONS = re.compile("UNKNOWN_CA|CERTIFICATE|DECRYPT_ERROR|BAD_RECORD_MAC")


class ProxySession:
    def __init__(self, state: ProxyState, tcp: TcpStream) -> None:
        self._state, self._tcp, self._client = (
            state,
            tcp,
            RunClient(tcp, state.daemon, state.progress),
        )
        self._near: Stream = tcp
        self._http = h11.Connection(h11.SERVER, MAX_HEAD)
        self._link: upstream.OriginLink | None = None
        self._is_front = False  # the client knows that it speaks to a proxy
        self._tunnel: Origin | None = None  # where it has asked for one
        self._addresses: list[str] = []  # of the destination
        self._port = 0
        self._server_name: str | None = None
        self._login: Headers = []  # the client's own for the company's proxy
        self._has_asked = False  # over TLS
        self._is_head = False
        self._precedent: Precedent | None = None

    async def serve(self) -> None:
        try:
            try:
                place = await self._client.introduce()
                self._is_front = not place["port"]
                if self._is_front:
                    await self._converse()
                else:
                    self._addresses, self._port = [place["address"]], place["port"]
                    await self._enter(place)
            except RequestRefused as refusal:
                self._refuse(refusal, closing=True)
            self._drop_link()
            self._near.finish()
            await self._client.linger(_LINGER)
        except (OSError, h11.ProtocolError):
            pass  # either side has gone, or has broken off a reply
        finally:
            self._drop_link()
            self._client.close()

    async def _enter(self, place: Message) -> None:
        """The client now believes that it speaks to the origin."""
        with self._tcp.within(IDLE_WAIT):
            self._tcp.unread(first := await self._tcp.read())
        if not first.startswith(_TLS_HANDSHAKE):
            return await self._converse()
        with self._tcp.within(HEAD_WAIT):
            name = await streams.server_name(self._tcp)
        with contextlib.suppress(ValueError):
            self._server_name = name and urls.origin("https", name).host
        host = self._server_name or (self._tunnel.host if self._tunnel else self._addresses[0])
        is_named = any(targets.host_matches(pattern, host) for pattern in place["hosts"])
        if not (is_named or place["is_ruled"] or self._tunnel):
            # Another site at the address of a secret's origin. It is none of our business.
            origin = Origin("https", self._addresses[0], self._port)
            far = await upstream.tunnel(self._state, origin, None, self._addresses)
            return await relay(self._tcp, far, None)
        await self._intercept(host)

    async def _intercept(self, host: str) -> None:
        assert self._state.authority
        tls, began = TlsStream(self._tcp, self._state.authority.context(host)), time.monotonic()
        hello = self._tcp.position
        try:
            with self._tcp.within(HEAD_WAIT):
                await tls.shake_hands()
            self._near = tls
            await self._converse()
        except ssl.SSLError as error:
            if not self._has_asked and _REJECTIONS.search(error.reason or ""):
                self._state.note_rejection(host)
            raise
        finally:
            if not self._has_asked and time.monotonic() - began < _HASTY:
                with contextlib.suppress(RequestRefused):
                    writer = await self._client.ask({"op": "writer"}, hello, hello + 1)
                    self._state.note_client(writer["pid"], host, has_asked=False)

    async def _converse(self) -> None:
        while found := await self._next_request():
            request, start, end = found
            self._is_head = request.method == b"HEAD"
            if request.method == b"CONNECT":
                return await self._open_tunnel(request, start, end)
            try:
                await self._answer(request, start, end)
            except RequestRefused as refusal:
                self._drop_link()
                if refusal.status == 407 and (self._tunnel or not self._is_front):
                    refusal.status = 502  # the client has no way left to log in
                if refusal.status != 403 or not await self._skip_body():
                    raise
                self._refuse(refusal, closing=False)
            if self._http.states != {h11.CLIENT: h11.DONE, h11.SERVER: h11.DONE}:
                return
            self._near.unread(self._http.trailing_data[0])

    async def _next_request(self) -> tuple[h11.Request, int, int] | None:
        """With where its head lies in the TCP stream."""
        near, start = self._near, self._near.position
        http = self._http = h11.Connection(h11.SERVER, MAX_HEAD)
        self._is_head = False
        with self._tcp.within(IDLE_WAIT):
            head = await streams.read_to_end(near)
        if not head:
            return None
        self._has_asked = near is not self._tcp
        try:
            http.receive_data(head)
            size, request = len(head), http.next_event()
            if request is h11.NEED_DATA:
                with self._tcp.within(HEAD_WAIT):
                    while request is h11.NEED_DATA:
                        if not _REQUEST_LINE.match(head):
                            raise RequestRefused(400, "this is no HTTP/1 request")
                        http.receive_data(data := await streams.read_to_end(near))
                        head = head if b"\n" in head else head + data
                        size, request = size + len(data), http.next_event()
        except TimeoutError:
            raise RequestRefused(408, f"the request's head took over {HEAD_WAIT:.0f} s") from None
        except h11.RemoteProtocolError as error:
            raise RequestRefused(error.error_status_hint, f"bad request: {error}"[:200]) from None
        beyond = len(http.trailing_data[0])
        if size - beyond > MAX_HEAD:
            raise RequestRefused(431, f"the request's head is over {MAX_HEAD >> 10} KiB")
        if not isinstance(request, h11.Request) or not request.http_version.startswith(b"1."):
            raise RequestRefused(505, "only HTTP/1 is spoken to a host that a rule names")
        self._fields = HeaderFields(request)
        if {b"content-length", b"transfer-encoding"} <= self._fields.by_name.keys():
            raise RequestRefused(400, "the request has both Content-Length and Transfer-Encoding")
        return request, start, near.position - (beyond if near is self._tcp else 0)

    async def _open_tunnel(self, request: h11.Request, start: int, end: int) -> None:
        if not self._is_front or self._tunnel:
            raise RequestRefused(405, "CONNECT would lead past the rules on this host")
        try:
            origin = urls.origin("https", request.target.decode())
        except ValueError as error:
            raise RequestRefused(400, str(error)) from None
        self._tunnel = origin
        place = await self._reach(origin, start, end)
        far = None
        if not place["is_named"]:
            far = await upstream.tunnel(self._state, origin, self._via(origin), self._addresses)
        self._http.next_event()
        self._tcp.unread(self._http.trailing_data[0])
        with contextlib.closing(far) if far else contextlib.nullcontext():
            self._tcp.write(b"HTTP/1.1 200 Connection established\r\n\r\n")
            self._http = h11.Connection(h11.SERVER, MAX_HEAD)
            await (relay(self._tcp, far, self._client) if far else self._enter(place))

    async def _reach(self, origin: Origin, start: int, end: int) -> Message:
        """Has the destination judged that a client names to its proxy."""
        self._login = [(_LOGIN, text) for text in self._fields.by_name.get(_LOGIN.lower(), ())]
        question = {"op": "reach", "host": origin.host, "port": origin.port, "addresses": None}
        place = await self._client.ask(question, start, end)
        if place.get("look_up"):
            found = await self._state.look_up(origin.host, patient=not self._via(origin))
            place = await self._client.ask(question | {"addresses": found}, start, end)
        self._addresses, self._port = place["addresses"], origin.port
        return place

    def _via(self, origin: Origin) -> CompanyProxy | None:
        company = self._state.company
        if company.is_exempt(origin.host, origin.port, local_too=not self._is_front):
            return None
        via = company.of("https" if self._tunnel else origin.scheme)
        if self._tunnel and not via:
            via = company.of("http")
        return via and via._replace(headers=via.headers or self._login)

    def _read_target(self, request: h11.Request) -> tuple[Origin, str, list[str]]:
        """Its origin, path and query, and each other host that the client has named for it."""
        scheme = "http" if self._near is self._tcp else "https"
        target = request.target.decode()
        named = [each.decode() for each in self._fields.words(b"host")]
        if len(named) > 1:
            raise ValueError("it names several hosts")
        is_free = self._is_front and not self._tunnel
        if is_free or not target.startswith("/"):
            origin, target = urls.split(target)
            if origin.scheme != scheme and not is_free:
                raise ValueError(f"its URL is not {scheme}")
        elif named:
            origin = urls.origin(scheme, named[0])
        else:
            origin = Origin(scheme, self._server_name or self._addresses[0], self._port)
        if named and not is_free and not re.search(r":\d+$", named[0]):
            origin = origin._replace(port=self._port)  # some clients leave the port out
        others = [urls.origin(scheme, each).host for each in named]
        others += [self._server_name] if self._server_name else []
        return origin, target, others + ([self._tunnel.host] if self._tunnel else [])

    async def _answer(self, request: h11.Request, start: int, end: int) -> None:
        state = self._state
        try:
            origin, target, others = self._read_target(request)
        except (ValueError, IndexError) as error:
            raise RequestRefused(400, f"bad request: {error}") from None
        if self._is_front and not self._tunnel:
            await self._reach(origin, start, end)
        query = target.partition("?")[2]
        methods = [
            word.decode("latin-1") for name in _OVERRIDES for word in self._fields.words(name)
        ]
        if "method" in query:
            methods += [text for name, text in parse_qsl(query) if name == "_method"]
        question = {
            "op": "request",
            "method": request.method.decode(),
            "overrides": methods,
            "url": f"{origin.scheme}://{origin.target}{target}",
            "hosts": others,
            "port": self._port,
            "addresses": self._addresses,
            "places": placeholders.find(state.secrets, self._fields.raw, query),
        }
        allowed = self._as_before(question, target, end) or await self._ask(question, start, end)
        ticket = allowed["ticket"]
        statuses: list[int | None] = []

        def on_status(status: int | None) -> None:
            if not statuses and ticket["is_recorded"]:
                done = {"op": "done", "ticket": ticket, "status": status}
                state.daemon.tell_soon(ticket["no"], done)
                if ticket["no"] > 0:  # the first of its kind is on record at once
                    state.daemon.flush()
            statuses.append(status)

        try:
            secrets = [each for each in state.secrets if each.name in allowed["masked"]]
            if not all(each.value for each in secrets):
                raise RequestRefused(503, "a secret's value was lost; start the run again")
            link = await self._linked(origin, ticket)
            onward = self._onward(request, link, allowed, bool(secrets))
            mask = ReplyMask(secrets) if secrets else None
            await HttpExchange(self._client, self._near, self._http, link, mask).run(
                onward, self._fields, on_status
            )
        finally:
            on_status(None)
        link.is_used = True
        is_whole = link.http.states == {h11.CLIENT: h11.DONE, h11.SERVER: h11.DONE}
        if is_whole and not link.http.trailing_data[0]:
            link.http.start_next_cycle()
        else:
            self._drop_link()

    async def _ask(self, question: Message, start: int, end: int) -> Message:
        self._precedent = None
        allowed = await self._client.ask(question, start, end)
        if allowed.get("patterns") is not None:
            self._precedent = Precedent(question, allowed["target"].partition("?")[0], allowed)
        for host in question["hosts"][:1]:
            self._state.note_client(allowed["ticket"]["who"][1], host, has_asked=True)
        return allowed

    def _as_before(self, question: Message, target: str, end: int) -> Message | None:
        earlier, state = self._precedent, self._state
        if not (earlier and state.daemon.is_up and earlier.holds_for(question, target)):
            return None
        own = {"no": next(state.numbers), "url": question["url"], "when": time.time_ns()}
        ticket = earlier.allowed["ticket"] | own
        if not self._client.goes_on(earlier.turn, end, ticket):
            return None
        if ticket["is_recorded"]:
            state.daemon.tell_soon(ticket["no"], {"op": "begun", "ticket": ticket})
        return earlier.allowed | {"ticket": ticket, "target": target}

    def _onward(
        self, request: h11.Request, link: upstream.OriginLink, allowed: Message, is_masked: bool
    ) -> h11.Request:
        path, mark, query = allowed["target"].partition("?")
        headers = exchange.outgoing(request.method, self._fields, is_masked)
        if not self._fields.words(b"host"):
            headers.insert(0, (b"Host", str(link.origin).partition("://")[2].encode()))
        headers, query = placeholders.swap(self._state.secrets, allowed["places"], headers, query)
        if link.via:
            path, headers = f"{link.origin}{path}", headers + link.via.headers
        try:
            return h11.Request(method=request.method, target=path + mark + query, headers=headers)
        except h11.LocalProtocolError:  # its message would quote the value
            raise RequestRefused(400, "a secret's value cannot stand in this header") from None

    async def _linked(self, origin: Origin, ticket: Message) -> upstream.OriginLink:
        async def others() -> list[str]:
            reply = await self._state.daemon.ask({"op": "others", "ticket": ticket})
            return list(reply["addresses"])

        if link := self._link:
            has_login = not link.via or link.via == self._via(origin)
            if not (link.origin == origin and link.stream.is_quiet and has_login):
                self._drop_link()
        if not self._link:
            via, more = self._via(origin), None if self._is_front else others
            self._link = await upstream.link(self._state, origin, via, self._addresses, more)
            peer = self._link.stream.tcp.transport.get_extra_info("peername")
            if more and not via and peer and peer[0] not in self._addresses:
                self._addresses.append(peer[0])  # later requests are judged for this one too
        return self._link

    async def _skip_body(self) -> bool:
        """Whether the connection can take another request."""
        http, size = self._http, 0
        if http.they_are_waiting_for_100_continue or self._fields.words(b"upgrade"):
            return False
        with contextlib.suppress(TimeoutError, h11.ProtocolError), self._tcp.within(_HASTY):
            while http.their_state is h11.SEND_BODY and size < _MOST_SKIPPED:
                if http.next_event() is h11.NEED_DATA:
                    http.receive_data(data := await streams.read_to_end(self._near))
                    size += len(data)
        return http.their_state is h11.DONE

    def _refuse(self, refusal: RequestRefused, closing: bool) -> None:
        reply, body = refusal.reply(closing)
        events = (reply, h11.Data(data=b"" if self._is_head else body), h11.EndOfMessage())
        self._near.write(b"".join(self._http.send(event) or b"" for event in events))

    def _drop_link(self) -> None:
        if self._link:
            self._link.stream.close()
            self._link = None
