"""The task behind a DNS query, and the verdict on its look-up."""

import socket
import struct
import time

from agentwatch.core.errors import AgentwatchError
from agentwatch.core.linux import name_files
from agentwatch.daemon.network.address_table import covering
from agentwatch.daemon.network.resolver.owner import NameGrant
from agentwatch.daemon.network.settings.follower import environment_of
from agentwatch.daemon.recording.journal import Journal
from agentwatch.daemon.state import killing
from agentwatch.daemon.state.live import LiveRun
from agentwatch.kernel import abi
from agentwatch.kernel.engine import Engine
from agentwatch.policy.judge.actions import Lookup
from agentwatch.policy.judge.verdicts import judge
from agentwatch.policy.tables import TargetLiteral

_SERVER_ASKED = 1 << 31  # as in ebpf/inet.bpf.c
_MAX_OWN_DOMAINS = 16


class AskingTask:
    """A `DnsClient`. KeyError if no task of the run has that port."""

    def __init__(
        self, engine: Engine, journal: Journal, run: LiveRun, protocol: int, port: int
    ) -> None:
        self._engine, self._journal, self._run = engine, journal, run
        kind = socket.SOCK_STREAM if protocol == socket.IPPROTO_TCP else socket.SOCK_DGRAM
        key = kind << 16 | port
        if not (asker := engine.askers.get(run.no, key)):
            raise KeyError(port)
        self._program, self._call, self._pid, self._tid, self._ppid = asker
        _, *words = engine.askers.get(run.no, _SERVER_ASKED | key) or (0,)
        self.server = abi.unpack_address(struct.pack("4I", *words)) if any(words) else None
        self.audited = run.audit
        self._grants = run.grants(self._call)  # its call may end before its turn comes

    def grant(self, name: str) -> NameGrant:
        grants = self._grants
        verdict = judge(grants, Lookup(name))
        if not verdict.allowed:
            return NameGrant.FORBIDDEN if verdict.forbidden else NameGrant.NONE
        targets = [target for grant in grants for target in grant.profile.targets()]
        targets += [
            each.target
            for grant in grants
            for each in grant.literals
            if type(each) is TargetLiteral
        ]
        hosts = {target.host for target in targets}
        if name in hosts:
            return NameGrant.EXACT
        return NameGrant.ANY_NAME if hosts.isdisjoint(covering(name)) else NameGrant.WILDCARD

    def own_search(self) -> tuple[str, ...]:
        domains = environment_of(self._pid).get("LOCALDOMAIN", "")
        return name_files.search_list(domains)[:_MAX_OWN_DOMAINS]

    def judge(self, name: str) -> bool:
        run, call_no, pid = self._run, self._call, self._pid
        verdict = judge(self._grants, Lookup(name))
        call = run.calls.get(call_no)
        refused = not verdict.allowed and not run.audit
        outcome = "denied" if refused else "ok"
        if refused:
            spared = pid == self._engine.runs[run.slot].main_pid or bool(call and call.pid == pid)
            if killing.respond(self._engine, run, call_no, pid, verdict.forbidden, True, spared):
                outcome = "killed"
        if call and not verdict.allowed:
            call.note_breach("resolve", name, verdict.rule, outcome)
        fields = {
            "time": time.time_ns(),
            "run": run.no,
            "call": 0 if call_no == abi.NO_SUCH_CALL else call_no,
            "pid": pid,
            "tid": self._tid,
            "ppid": self._ppid,
            "program": self._program,
            "allowed": verdict.allowed,
            "rule": verdict.rule,
            "outcome": outcome,
            "host": name,
        }
        try:  # an answer needs its record, and a flood of refusals must not fill the memory
            self._journal.add("resolve", fields, must=True)
        except AgentwatchError:
            self._engine.runs[run.slot].lost += 1
            return False
        return not refused
