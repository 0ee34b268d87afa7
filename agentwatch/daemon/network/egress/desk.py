"""The daemon's answers to a run's proxy.

It keeps nothing that the proxy does not send again, so a new daemon goes on with open connections.
"""

import contextlib
import itertools
import os
import time
from collections.abc import Callable, Sequence
from typing import Protocol

from agentwatch.core.errors import AgentwatchError
from agentwatch.core.wire import Message
from agentwatch.daemon.recording import traffic
from agentwatch.daemon.recording.egress import requests as recording
from agentwatch.daemon.recording.egress import tunnels
from agentwatch.daemon.recording.egress.requests import RequestSender
from agentwatch.daemon.recording.journal import Journal
from agentwatch.daemon.state import killing
from agentwatch.daemon.state.live import LiveRun
from agentwatch.kernel import abi
from agentwatch.kernel.egress.diversion import Diversions, DivertedSocket, SocketWriter
from agentwatch.kernel.engine import Engine
from agentwatch.policy.bound import GUARD
from agentwatch.policy.judge import requests
from agentwatch.policy.judge.actions import AddressUse, HttpUse, Lookup
from agentwatch.policy.judge.profile import Verdict
from agentwatch.policy.judge.verdicts import judge, worst
from agentwatch.policy.matching import targets, urls
from agentwatch.policy.matching.urls import Origin
from agentwatch.records.event import Outcome
from agentwatch.store.write.event_row import Extra

_GUARDED = Verdict(False, True, GUARD, guard=True)
_MOST_PATTERNS = 32
_UNKNOWN_WRITER = "the kernel cannot tell which call has sent this"


class NameBook(Protocol):
    own: set[str]

    def names_of(self, address: str) -> list[str]: ...

    def addresses_of(self, name: str, *, listed: bool) -> list[str]: ...

    def leads_to(self, host: str, address: str) -> bool: ...


class _Unsettled(Exception):
    """A syscall that wrote some of the bytes has not returned yet."""


class _Refusal(Exception):
    def __init__(self, reason: str, status: int = 403) -> None:
        self.reply = {"refusal": [status, reason]}


class ProxyDesk:
    def __init__(
        self, engine: Engine, kernel: Diversions, journal: Journal, run: LiveRun, names: NameBook
    ) -> None:
        assert run.proxy
        self._engine, self._kernel, self._journal = engine, kernel, journal
        self._run, self._names = run, names
        self._origins = [Origin(*each) for each in run.proxy["origins"]]
        self._company = [urls.origin("http", each) for each in run.proxy["company"]]
        self._numbers = itertools.count(int.from_bytes(os.urandom(6), "big"))
        self._under_way: dict[int, Message] = {}  # tickets of requests that are not on record yet
        self._questions: dict[str, Callable[[Message], Message]] = {
            "open": self._open,
            "request": self._request,
            "reach": self._reach,
            "more": self._more,
            "others": self._others,
            "writer": lambda message: {"pid": self._writers(message)[1][0].pid},
        }
        self._notes: dict[str, Callable[[Message], None]] = {
            "done": lambda message: self._done(message["ticket"], message["status"]),
            "begun": self._begun,
            "closed": lambda message: kernel.drop(*message["socket"]),
            "count": self._count,
        }

    def answer(self, message: Message) -> Message | None:
        if note := self._notes.get(message["op"]):
            with contextlib.suppress(_Refusal):
                note(message)
            return None
        try:
            return self._questions[message["op"]](message)
        except (_Unsettled, BlockingIOError):
            return {"again": True}
        except _Refusal as refusal:
            return refusal.reply

    def is_question(self, message: Message) -> bool:
        return message.get("op") in self._questions

    def give_up(self) -> None:
        """The proxy has gone, and with it the replies to these."""
        for ticket in list(self._under_way.values()):
            with contextlib.suppress(_Refusal):
                self._done(ticket, None)

    def _open(self, message: Message) -> Message:
        cookie, found = self._kernel.claim(message["syn"], message["port"]), None
        while cookie is not None:
            with contextlib.suppress(BlockingIOError):
                found = self._kernel.read(cookie)
                break
            time.sleep(0)
        if not found or (found.run, found.syn) != (self._run.no, message["syn"]):
            raise _Refusal("this proxy serves only connections that the kernel has led to it")
        place = {"cookie": cookie, "address": found.address, "port": found.port}
        return place | self._rules_at(None, [found.address], found.port)

    def _rules_at(self, host: str | None, addresses: Sequence[str], port: int) -> Message:
        """Which hosts the policy names there, and whether an `http` rule is on one of them."""

        def is_there(origin: Origin) -> bool:
            return origin.port == port and (
                bool(host and targets.host_matches(origin.host, host))
                or any(self._names.leads_to(origin.host, address) for address in addresses)
            )

        policies = self._run.generations.values()
        ruled = (o for each in policies for o in requests.redirected(each.compiled.bound, ()))
        hosts = [origin.host for origin in self._origins if is_there(origin)]
        return {"hosts": hosts, "is_ruled": bool(hosts) and any(map(is_there, ruled))}

    def _writers(self, message: Message) -> tuple[DivertedSocket, list[SocketWriter]]:
        (cookie, syn), (start, end) = message["socket"], message["span"]
        found = self._kernel.read(cookie, start)
        if not found or (found.run, found.syn) != (self._run.no, syn):
            raise _Refusal(_UNKNOWN_WRITER)
        if found.settled < end:
            raise _Unsettled
        if not (writers := found.writers(start, end)):
            raise _Refusal(_UNKNOWN_WRITER)
        return found, writers

    def _request(self, message: Message) -> Message:
        run = self._run
        socket, (first, *later) = self._writers(message)
        ticket = {name: message[name] for name in ("method", "overrides", "url", "addresses")}
        ticket |= {"no": next(self._numbers), "who": _who(first), "when": time.time_ns()}
        if socket.port and socket.address not in ticket["addresses"][:1]:
            raise _Refusal("the proxy has named another address than the kernel")
        try:
            uses = self._uses(ticket)
        except ValueError as error:
            raise _Refusal(f"bad request: {error}", 400) from None
        use, bound = uses[0], run.policy.compiled.bound
        named = {
            (each.name, "header", each.header) if each.header else (each.name, "query", each.query)
            for each in bound.secrets
        }
        places = [place for place in map(tuple, message["places"]) if place in named]
        ticket["secrets"] = [name for name, _, _ in places]
        is_named = any(origin.holds(use.origin) for origin in self._origins)
        sendable = [each.name for each in requests.sendable(bound, use.origin)]
        if why := self._disagreement(use, message, socket):
            if not run.audit:
                self._record(_who(first), use, _GUARDED, "denied", 403, ticket["secrets"])
                raise _Refusal(why)
            verdict, sendable = _GUARDED, []
        else:
            verdict = self._allow(first, uses, ticket["secrets"])
        for writer in later:
            self._allow_part(writer, ticket)
        places = [place for place in places if place[0] in sendable]
        ticket["verdict"] = verdict[:3]
        ticket["is_recorded"] = is_named or bool(socket.port) or not verdict.allowed
        if ticket["is_recorded"]:
            if self._journal.is_full:
                raise _Refusal("the store takes no records; see `agentwatch status`", 503)
            self._under_way[ticket["no"]] = ticket
        reply: Message = {"ticket": ticket, "target": use.path + use.query, "places": places}
        reply |= {"masked": sendable, **_cleared(socket, message)}
        if verdict.allowed and not later and reply["turn"]:
            reply["patterns"] = self._patterns(first, use)
        if not socket.port:
            reply |= self._flow(first, use.origin, ticket["addresses"], message)
        return reply

    def _patterns(self, writer: SocketWriter, use: HttpUse) -> list[tuple[str, bool, bool]] | None:
        """All by which the judge could tell another path from this one. None if they are many."""
        grants = self._run.grants(writer.call)
        found = {
            (pattern.path, rule.forbid)
            for rule in (rule for g in grants for scope in g.profile.scopes for rule in scope.http)
            for pattern in [urls.of_rule(rule.text)]
            if rule.forbid or pattern.origin.holds(use.origin)
        }
        if len(found) > _MOST_PATTERNS:
            return None
        return [
            (text, loosely, urls.path_matches(text, use.path, loosely)) for text, loosely in found
        ]

    def _uses(self, ticket: Message) -> list[HttpUse]:
        """Each way in which the request may be read, at each address that it may go to."""
        return [
            requests.request(method, ticket["url"], address, names, address in self._names.own)
            for address in ticket["addresses"] or [None]
            for names in [self._names.names_of(address) if address else ()]
            for method in (ticket["method"], *ticket["overrides"])
        ]

    def _disagreement(self, use: HttpUse, message: Message, socket: DivertedSocket) -> str | None:
        origin = use.origin
        for other in message["hosts"]:
            if other != origin.host:
                return f"the request is for {origin.host}, but its connection is for {other}"
        if origin.port != (socket.port or message["port"]):
            return f"the request is for port {origin.port}, but its connection is for another"
        if socket.port and not self._names.leads_to(origin.host, socket.address):
            return f"the request is for {origin.host}, which does not lead to {socket.address}"
        return None

    def _allow(self, writer: SocketWriter, uses: list[HttpUse], secrets: list[str]) -> Verdict:
        grants = self._run.grants(writer.call)
        verdicts = [requests.judge_request(grants, use, secrets) for use in uses]
        verdict = worst(verdicts)
        if not verdict.allowed and not self._run.audit:
            use = uses[verdicts.index(verdict)]
            self._record(_who(writer), use, verdict, "denied", 403, secrets)
            raise _Refusal(requests.why_refused(grants, use, secrets))
        return verdict

    def _allow_part(self, writer: SocketWriter, ticket: Message) -> None:
        """Whoever adds to a request must be allowed all of it. An event loop may flush it."""
        owner = RequestSender(*ticket["who"])
        if writer.call != owner.call and (writer.call or writer.pid != owner.pid):
            self._allow(writer, self._uses(ticket), ticket["secrets"])

    def _more(self, message: Message) -> Message:
        socket, writers = self._writers(message)
        ticket, reply = message["ticket"], {}
        for writer in writers:
            if "url" in ticket:
                self._allow_part(writer, ticket)
            elif writer.call and writer.call != ticket["call"]:  # as the kernel's `judge_reuse`
                origin = Origin(*ticket["origin"])
                self._connect(writer, origin, ticket["addresses"], reused=True)
                ticket = ticket | {"call": writer.call}
                reply = self._flow(writer, origin, ticket["addresses"], message)
        return reply | {"ticket": ticket, **_cleared(socket, message)}

    def _others(self, message: Message) -> Message:
        """The host's other addresses, as far as the request is allowed there too."""
        ticket = message["ticket"]
        host, grants = urls.split(ticket["url"])[0].host, self._run.grants(ticket["who"][0])
        known = self._names.addresses_of(host, listed=True)
        known = known or self._names.addresses_of(host, listed=False)
        found = [
            address
            for address in known
            if address not in ticket["addresses"]
            for uses in [self._uses(ticket | {"addresses": [address]})]
            if self._run.audit or all(requests.judge_request(grants, u).allowed for u in uses)
        ]
        return {"addresses": found}

    def _reach(self, message: Message) -> Message:
        """A client has named a destination to its proxy."""
        socket, writers = self._writers(message)
        if socket.port:
            raise _Refusal("this connection does not lead to a proxy")
        origin = Origin("https", message["host"], message["port"])
        addresses = [origin.host] if origin.is_address else None
        addresses = addresses or self._names.addresses_of(origin.host, listed=True)
        if not addresses and message["addresses"] is None:
            # A name that may not be looked up goes to no name server.
            grants = self._run.grants(writers[0].call)
            if self._run.audit or judge(grants, Lookup(origin.host)).allowed:
                return {"look_up": True}
        addresses = addresses or message["addresses"] or []
        addresses = [abi.unpack_address(targets.address(a, True).packed) for a in addresses]
        if self._is_company(origin, addresses) and not self._run.audit:
            self._keep(
                tunnels.record,
                _who(writers[0]),
                _place(origin, next(iter(addresses), None)),
                _GUARDED,
                "denied",
            )
            raise _Refusal("a tunnel to the company's proxy would lead past the rules on hosts")
        for writer in {each.call: each for each in writers}.values():
            self._connect(writer, origin, addresses, reused=False)
        place = self._rules_at(origin.host, addresses, origin.port)
        is_named = any(targets.host_matches(host, origin.host) for host in place["hosts"])
        return {
            **place,
            **self._flow(writers[0], origin, addresses, message),
            "is_named": is_named or place["is_ruled"],
            "addresses": addresses,
            "ticket": {"call": writers[0].call, "origin": origin, "addresses": addresses},
            **_cleared(socket, message),
        }

    def _is_company(self, origin: Origin, addresses: list[str]) -> bool:
        return any(
            proxy.port == origin.port
            and (
                proxy.host == origin.host
                or any(self._names.leads_to(proxy.host, address) for address in addresses)
            )
            for proxy in self._company
        )

    def _connect(
        self, writer: SocketWriter, origin: Origin, addresses: list[str], reused: bool
    ) -> None:
        """Judges and records it as the kernel does. The company's proxy may pick any address."""
        run, names, pid = self._run, self._names, writer.pid
        places: list[str | None] = [*addresses] or [None]
        uses = [
            AddressUse("connect", address, origin.port, known, address in names.own)
            for address in places
            for known in [names.names_of(origin.host) if origin.is_address else [origin.host]]
        ]
        verdicts = [judge(run.grants(writer.call), use) for use in uses]
        verdict, call = worst(verdicts), run.calls.get(writer.call)
        outcome: Outcome = "ok" if verdict.allowed or run.audit else "denied"
        place = _place(origin, uses[verdicts.index(verdict)].address)
        if reused:
            place["reused"] = True
        if outcome == "denied":
            spared = pid == self._engine.runs[run.slot].main_pid or bool(call and call.pid == pid)
            if killing.respond(
                self._engine, run, writer.call, pid, verdict.forbidden, True, spared
            ):
                outcome = "killed"
        if call and not verdict.allowed:
            call.note_breach("connect", origin.target, verdict.rule, outcome)
        self._keep(tunnels.record, _who(writer), place, verdict, outcome)
        if outcome != "ok":
            why = "forbidden by" if verdict.forbidden else "not granted at"
            raise _Refusal(f"connecting to {origin.target} is {why} {verdict.rule}")

    def _flow(
        self, writer: SocketWriter, origin: Origin, addresses: list[str], message: Message
    ) -> Message:
        """What the proxy is to count the connection's bytes under, and from where on."""
        flow = {"host": None, "address": "", **_place(origin, next(iter(addresses), None))}
        flow |= {"call": writer.call, "pid": writer.pid, "program": writer.program}
        return {"flow": flow, "from": max(writer.start, message["span"][0])}

    def _count(self, message: Message) -> None:
        flow, run = message["of"], self._run
        fields = {
            "run": run.no,
            "call": 0 if flow["call"] == abi.NO_SUCH_CALL else flow["call"],
            **{name: flow[name] for name in ("pid", "program", "host", "address", "port")},
            **{name: message[name] for name in ("first", "last_sent")},
            "flow": message["flow"] | traffic.BY_PROXY,
            "protocol": "tcp",
            "inbound": 0,
            "connections": int(message["opens"]),
            "reused": int(not message["opens"]),
            "bytes_sent": message["sent"],
            "bytes_received": message["received"],
            "time": time.time_ns(),
        }
        with contextlib.suppress(AgentwatchError):  # the next reading has the totals too
            after = self._engine.feeds.place(run.no)
            self._journal.add(traffic.KIND, fields, must=True, after=after)

    def _begun(self, message: Message) -> None:
        self._under_way[message["ticket"]["no"]] = message["ticket"]

    def _done(self, ticket: Message, status: int | None) -> None:
        self._under_way.pop(ticket["no"], None)
        use = requests.request(ticket["method"], ticket["url"], *ticket["addresses"][:1])
        who, verdict = RequestSender(*ticket["who"]), Verdict(*ticket["verdict"])
        outcome: Outcome = "ok" if status else "failed"
        self._record(who, use, verdict, outcome, status, ticket["secrets"], when=ticket["when"])

    def _record(self, *arguments: object, **more: object) -> None:
        self._keep(recording.record, *arguments, **more)

    def _keep(self, record: Callable[..., None], *arguments: object, **more: object) -> None:
        try:
            record(self._journal, self._run, *arguments, **more)
        except AgentwatchError as error:
            self._engine.runs[self._run.slot].lost += 1
            raise _Refusal(str(error), 503) from None


def _who(writer: SocketWriter) -> RequestSender:
    return RequestSender(writer.call, writer.pid, writer.tid, writer.ppid, writer.program)


def _cleared(socket: DivertedSocket, message: Message) -> Message:
    """How far the last of the span's writers has written, and its turn if that still lasts."""
    later = [turn.start for turn in socket.turns if turn.start >= message["span"][1]]
    return {
        "cleared": min(later, default=socket.settled),
        "turn": 0 if later else socket.turn_count,
    }


def _place(origin: Origin, address: str | None) -> Extra:
    place: Extra = {"port": origin.port}
    if address:
        place["address"] = address
    if not origin.is_address:
        place["host"] = origin.host
    return place
