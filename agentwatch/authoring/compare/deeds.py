"""The different things that one run did, under names that another run would give them too."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from agentwatch.analysis.alerts.sightings import Sighting
from agentwatch.analysis.alerts.steps import StepMatcher
from agentwatch.analysis.loading import is_loading
from agentwatch.authoring.history import History
from agentwatch.authoring.learn import anchors, leftovers, requests
from agentwatch.authoring.learn.anchors import Namer
from agentwatch.authoring.learn.needs import Evidence
from agentwatch.core.paths import beneath
from agentwatch.policy import verbs
from agentwatch.policy.binding.bind import bind
from agentwatch.policy.judge.actions import FileUse
from agentwatch.policy.judge.from_records import rule_paths
from agentwatch.policy.judge.rulebook import rulebook_of
from agentwatch.policy.judge.scopes import Grant
from agentwatch.policy.judge.verdicts import judge
from agentwatch.policy.language import load
from agentwatch.records.call import Call
from agentwatch.records.event import Event
from agentwatch.store.write.event_row import Actor

FILE_VERBS = ("read", "write")

_NOBODY = Actor(0, 0, 0, 0, 0, None)
# What is in these differs from run to run, and says nothing. A hook or a setting of git's does.
_WHOLE = re.compile(
    r".*?/(node_modules|site-packages|dist-packages|\.\w+_cache|\.git(?!/(hooks/[^.]+|config)$))(?=/|$)"
)
_REFRESHED = re.compile(r"/__pycache__(/|$)|/\.git/index(\.lock)?$")  # even by `git status`
_MACHINE = ("/proc", "/sys", "/dev")
_TELLING = re.compile(r"/proc/.*/(environ|mem)|/dev/shm/.*")
_CREDENTIAL = re.compile(r"/\.(env|netrc|pypirc|npmrc)[^/]*$|/(secrets?|credentials?)\b")


class RunDeed(NamedTuple):
    tool: str | None  # None outside calls
    verb: str  # a policy's, or `resolve`, `tamper` or `call`
    name: str
    port: int | None = None  # set for a host, and 0 for a request


@dataclass
class DeedRecord:
    event: Event | None  # the first; a call has none
    count: int = 0
    is_breach: bool = False
    is_deletion: bool = True  # nothing else was done to it
    is_telling: bool = False  # it looks like a credential, so its folder does not stand for it
    is_argument: bool = False  # an argument of its call names it


class RunDeeds:
    """It adds to `evidence` what tells a name that varies from one that was chosen."""

    def __init__(self, history: History, evidence: Evidence) -> None:
        self._history = history = leftovers.by_real_paths(history)
        self._evidence, self._namer = evidence, Namer(history)
        usual = bind(load.load("builtin:system+alerts", "/"), history.machine)
        self._system = [Grant(rulebook_of(usual).residual)]
        self._keys = [StepMatcher(alert.after) for alert in usual.alerts if alert.after]
        own = next(iter(history.policies.values())).undo or usual.undo
        kept = (*usual.temporary, "/tmp", "/var/tmp", *_MACHINE)
        self._caches = [each for each in (own.scratch if own else ()) if each not in kept]
        self._arguments: dict[str, set[str]] = {}
        self.found: dict[RunDeed, DeedRecord] = {}
        self.made: set[tuple[str | None, str]] = set()  # in temporary folders, by real name
        evidence.closed |= self._namer.wide | set(map(self._namer.name, usual.temporary)) - {"."}
        for call in history.calls.values():
            deed = RunDeed(call.tool, "call", call.tool)
            self.found.setdefault(deed, DeedRecord(None)).count += 1
        for event in history.events():
            for deed, path in self._deeds(event):
                self._note(deed, event, path)

    def _deeds(self, event: Event) -> Iterator[tuple[RunDeed, str | None]]:
        op, tool = event.tried, event.tool
        if op == "exit" or is_loading(event):
            return
        if op == "tamper":
            yield RunDeed(tool, op, event.syscall or ""), None
        elif op == "http":
            rule = requests.exact(event)
            name = requests.general(rule) if rule else f"{event.method} {event.url}"
            yield RunDeed(tool, op, " with ".join([name, *event.secrets]), 0), None
        elif event.path is None:
            if op == "resolve" or event.port:  # port 0 only asks for a route
                yield RunDeed(tool, op, self._host(event), event.port or 0), None
        elif op == "exec" and (event.took_effect or event.is_breach):
            yield RunDeed(tool, op, self._namer.program_name(event)), None
        elif event.took_effect or event.is_breach:
            for real, path in zip(event.paths, rule_paths(event), strict=False):
                if event.is_breach or not self._is_noise(event, real):
                    yield from self._of_file(event, real, self._namer.name(path))

    def _of_file(self, event: Event, path: str, name: str) -> Iterator[tuple[RunDeed, str]]:
        if whole := None if event.is_breach else _WHOLE.match(name):
            name = whole[0]
        is_import = name == "." and event.op == "read"  # Python lists it whenever it has changed
        if name.startswith(anchors.TMP):
            self.made.add((event.tool, self._namer.name(path)))
        elif not is_import:
            yield RunDeed(event.tool, verbs.OF_OP[event.tried], name), path

    def _host(self, event: Event) -> str:
        try:
            return self._namer.host(event)
        except ValueError:  # a look-up of what no host is called
            return event.host or event.address or ""

    def _is_noise(self, event: Event, path: str) -> bool:
        """A cache is written by one run and read by the next. Any program reads the system's."""
        if not path.startswith(("/", "@")) or _REFRESHED.search(path):
            return True
        if event.op == "read" and judge(self._system, FileUse("read", path)).allowed:
            return True
        if beneath(path, self._history.disk.cwd) and self._history.disk.cwd != "/":
            return False
        is_machines = any(beneath(path, each) for each in _MACHINE) and not _TELLING.fullmatch(path)
        return is_machines or any(beneath(path, each) for each in self._caches)

    def _note(self, deed: RunDeed, event: Event, path: str | None) -> None:
        evidence, known = self._evidence, self.found.get(deed)
        if known is None:
            known = self.found[deed] = DeedRecord(event, is_telling=self._is_telling(path))
        known.count += event.count
        known.is_breach |= event.is_breach
        if path and event.op in ("delete", "rename") and path == event.path:
            if not known.is_deletion:
                evidence.passing.add(deed.name)
        elif path and deed.verb in ("write", "listen"):
            evidence.written.add(deed.name)
        known.is_deletion &= event.op == "delete"
        if path and (call := self._history.calls.get(event.call_uid or "")):
            known.is_argument |= path in self._named_by(call)
        if deed.port:
            evidence.ports[deed.port].add(self._history.run.id)
            evidence.served.update([deed.port] if deed.verb == "listen" else ())

    def _is_telling(self, path: str | None) -> bool:
        if path is None:
            return False
        seen = Sighting(0, _NOBODY, "read", path)
        is_key = any(step.names(seen, None, lambda address: ((), False)) for step in self._keys)
        return is_key or bool(_CREDENTIAL.search(self._namer.name(path)))

    def _named_by(self, call: Call) -> set[str]:
        if call.uid not in self._arguments:
            texts = (each for each in call.args.values() if isinstance(each, str))
            cwd = self._history.disk.cwd
            self._arguments[call.uid] = {os.path.normpath(os.path.join(cwd, t)) for t in texts}
        return self._arguments[call.uid]
