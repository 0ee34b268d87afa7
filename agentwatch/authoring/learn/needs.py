"""What each call did beyond the built-ins' grants, and what a person must review first."""

import contextlib
import errno
import os
import stat
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from agentwatch.authoring.history import History
from agentwatch.authoring.learn import anchors, bases, leftovers, requests
from agentwatch.authoring.learn.anchors import Namer
from agentwatch.authoring.replay import Judgement, Level, Replay, failed_by_itself
from agentwatch.policy import verbs
from agentwatch.policy.binding.bind import bind
from agentwatch.policy.binding.disk import entries
from agentwatch.policy.binding.temporary_folders import temporary_folders
from agentwatch.policy.bound import GUARD, Bound
from agentwatch.policy.judge.from_records import is_settled, outlives, rule_paths
from agentwatch.policy.judge.redact import is_masked
from agentwatch.policy.judge.rulebook import rulebook_of
from agentwatch.policy.judge.scopes import Grant
from agentwatch.policy.language import load
from agentwatch.records import outcomes
from agentwatch.records.call import Call
from agentwatch.records.event import Event

_SECRETS = """
extends: [builtin:credentials, builtin:no-secrets]
every_tool:
  forbid:
    read: ["**/*.key", "**/*.pem", "**/*.p12", "**/*.pfx", "**/.netrc", "**/.pypirc",
           "**/credentials", "**/credentials.json", "**/secrets/**"]
"""
_MAX_NAME = 256
_ORCHESTRATOR = "the orchestrator"
# libc then gets the terminal's other end by an ioctl, which is not on record.
_NEW_TERMINAL = ("/dev/ptmx", "/dev/pts/ptmx")
_SQLITE = b"SQLite format 3\0"

Endpoint = tuple[str, int]  # port 0 for a name that was only looked up


@dataclass
class Usage:
    """Of one call, or of one run's orchestrator. Paths are names, as in `names`."""

    run: str
    call: Call | None = None
    named: dict[str, list[str]] = field(default_factory=dict)  # what arguments name, as paths
    files: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))  # by verb
    listed: set[str] = field(default_factory=set)  # the folders among those
    endpoints: dict[str, set[Endpoint]] = field(default_factory=lambda: defaultdict(set))
    requests: set[str] = field(default_factory=set)  # as `http` rules
    secrets: set[str] = field(default_factory=set)
    proxied: set[Endpoint] = field(default_factory=set)  # where each of its requests is on record
    programs: set[str] = field(default_factory=set)
    abstract: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))  # sockets
    ensured: set[str] = field(default_factory=set)  # folders that it made, or found made
    replaced: set[str] = field(default_factory=set)  # removed or renamed, so their folders change
    passing: set[str] = field(default_factory=set)  # written and then removed
    outlived: bool = False
    suspect: bool = False  # something that it did is under review


@dataclass
class Evidence:
    bases: list[str]
    usages: list[Usage] = field(default_factory=list)
    policies: list[Bound] = field(default_factory=list)  # those that the runs were under
    closed: set[str] = field(default_factory=set)  # folders that must not be granted whole
    plain_files: set[str] = field(default_factory=set)  # their paths look like shared folders'
    written: set[str] = field(default_factory=set)  # by any scope
    passing: set[str] = field(default_factory=set)  # of those, what did not last
    withheld: set[str] = field(default_factory=set)  # the names under review
    ports: dict[int, set[str]] = field(default_factory=lambda: defaultdict(set))  # and their runs
    served: set[int] = field(default_factory=set)  # the ports that a run listened on
    namers: list[Namer] = field(default_factory=list)  # one for each run
    generalised: dict[str, str] = field(default_factory=dict)  # why a rule is wider than the record
    review: Counter[tuple[str, str, str]] = field(default_factory=Counter)  # who, what, why

    def is_closed(self, folder: str) -> bool:
        return folder in self.closed or anchors.is_shared(folder)

    def is_closed_folder(self, name: str) -> bool:
        return self.is_closed(name) and name not in self.plain_files

    def names_in(self, folder: str) -> set[str]:
        """What it holds now, and what is under review there."""
        found = {entry.name for path in self._paths(folder) for entry in entries(path)}
        kept = (name for name in self.withheld | self.closed if anchors.parent(name) == folder)
        return found | {name.rpartition("/")[2] for name in kept}

    def is_database(self, name: str) -> bool:
        return any(head_of(path, len(_SQLITE)) == _SQLITE for path in self._paths(name))

    def _paths(self, name: str) -> set[str]:
        return {path for namer in self.namers if (path := namer.path(name))}


def gather(histories: Sequence[History]) -> Evidence:
    outlines = list(map(bases.outline, histories))
    histories = list(map(leftovers.by_real_paths, histories, outlines))
    if agents := bases.agents(histories):
        return _gather(histories, agents)
    framework = bases.framework(outlines)
    why = bases.coding(outlines)
    # That built-in opens the working folder, which must not hold anything under review.
    if not why or "." in _gather(list(map(_nearby, histories)), [framework], False).closed:
        return _gather(histories, [framework])
    evidence = _gather(histories, [*{framework} - {bases.PYTHON}, bases.CODING])
    evidence.generalised[bases.CODING] = why
    return evidence


def _nearby(history: History) -> History:
    """Without the reads outside the working folder, but for each process's first event."""

    def events() -> Iterator[Event]:
        cwd, pid = history.disk.cwd, None
        for event in history.events():
            if event.op != "read" or event.pid != pid or (event.path or cwd).startswith(cwd):
                yield event
            pid = event.pid if event.op != "exit" else None

    return replace(history, events=events)


def _gather(histories: Sequence[History], builtins: list[str], needs: bool = True) -> Evidence:
    """Without `needs`, it only finds what is under review."""
    evidence = Evidence([*builtins, "builtin:credentials", *bases.model_keys(histories, builtins)])
    for history in histories:
        _Gatherer(history, evidence, needs).run()
    return evidence


def head_of(path: str, length: int) -> bytes:
    """Empty unless it is a plain file: an agent may have left a FIFO or a symlink in its place."""
    try:
        if not stat.S_ISREG(os.lstat(path).st_mode):
            return b""
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW), "rb") as file:
            return file.read(length) or b""
    except OSError:
        return b""


def is_key(text: object) -> bool:
    """Whether a policy can hold it as the name of a tool, role or argument."""
    if not isinstance(text, str) or not 0 < len(text) <= _MAX_NAME or text == "<<":
        return False
    odd = [char for char in text if not char.isprintable()]
    return len(odd) < 32 and not any("\ud800" <= char <= "\udfff" for char in odd)


class _Gatherer:
    def __init__(self, history: History, evidence: Evidence, needs: bool) -> None:
        self._needs = needs
        self._history, self._evidence, self._namer = history, evidence, Namer(history)
        self._enforced = history.run.mode == "enforce"
        self._secrets = self._replay(_SECRETS)
        self._recorded = [Replay(history, rulebook_of(b)) for b in history.policies.values()]
        self._usages: dict[str | None, Usage] = {None: self._usage()}

    def _usage(self, call: Call | None = None) -> Usage:
        return Usage(self._history.run.id, call, dict(self._named(call.args)) if call else {})

    def run(self) -> None:
        evidence = self._evidence
        evidence.namers.append(self._namer)
        evidence.closed |= self._namer.wide
        evidence.policies += self._history.policies.values()
        temporary = temporary_folders(self._history.machine, self._history.disk)
        evidence.closed |= set(map(self._namer.name, temporary)) - {"."}
        for uid, call in self._history.calls.items():
            if why := self._against_call(call):
                evidence.review[call.tool, f"the call {call.id}", why] += 1
            else:
                self._usages[uid] = self._usage(call)
        for judgement in self._replay(f"extends: [{', '.join(evidence.bases)}]").judgements():
            self._take(judgement)
        evidence.usages += self._usages.values()
        for usage in self._usages.values():
            usage.endpoints["connect"] -= usage.proxied  # that grant would allow any request
            evidence.written |= usage.files["write"]
            evidence.passing |= usage.passing

    def _replay(self, text: str) -> Replay:
        document = load.load_text(text, "learn", self._history.machine.cwd)
        return Replay(self._history, rulebook_of(bind(document, self._history.machine)))

    def _against_call(self, call: Call) -> str | None:
        """In audit mode a tool that is merely unknown runs, and is what there is to learn."""
        if not is_key(call.tool):
            return "no policy can hold this tool's name"
        bound = self._history.policies.get(call.policy_sha256 or "")
        known = bound is not None and call.tool in bound.tools
        if call.decision == "block" and (self._enforced or known):
            return f"blocked: {call.reason}"
        return None

    def _named(self, args: dict[str, Any]) -> Iterator[tuple[str, list[str]]]:
        for key, value in args.items():
            items = value if isinstance(value, list) else [value]
            if all(isinstance(item, str) and item and anchors.fits(item) for item in items):
                home = self._history.machine.home
                typed = (home + p[1:] if (p + "/").startswith("~/") else p for p in items)
                yield key, [self._namer.name(self._history.resolve(path)) for path in typed]

    def _take(self, judgement: Judgement) -> None:
        event = judgement.event
        usages = [self._usages.get(level.uid) for level in judgement.levels]
        if usages[0] and event.op == "mkdir" and event.errno in (None, errno.EEXIST):
            usages[0].ensured.add(self._namer.name(rule_paths(event)[0]))
        if event.op == "http" and event.port:
            for usage in filter(None, usages):
                usage.proxied |= self._endpoints_of(event)
        if not judgement.breach and event.verdict == "allow":
            return
        why = self._against(judgement)
        if why is None and judgement.breach and usages[0] is None:
            why = "its call is under review"
        if why is not None:
            self._withhold(event, why)
        for usage in filter(None, usages):
            if why is not None:
                usage.suspect = True
            elif judgement.breach and self._needs:
                usage.outlived |= bool(usage.call and outlives(event, usage.call))
                self._note(event, usage)

    def _endpoints_of(self, request: Event) -> set[Endpoint]:
        """Under each name that its connection and its look-up may have."""
        hosts = {request.host, request.address}
        if request.host == "localhost":
            hosts |= {"127.0.0.1", "::1"}
        names = set()
        with contextlib.suppress(ValueError):
            names = {self._namer.host(request), *map(anchors.host, filter(None, hosts))}
        return {(name, port) for name in names for port in (request.port or 0, 0)}

    def _against(self, judgement: Judgement) -> str | None:
        event = judgement.event
        if is_settled(event):
            return "no policy can allow it"
        for replay in self._recorded:
            for level in replay.levels(event):
                if (verdict := replay.judge(event, level)).forbidden:
                    return f"forbidden by {verdict.rule}"
        if not judgement.breach:
            return None
        secret = self._secrets.judge(event, Level(None, Grant(self._secrets.rulebook.residual)))
        if secret.forbidden:
            return f"forbidden by {GUARD}" if secret.guard else "a credential, or it looks like one"
        if self._enforced and event.verdict == "breach":
            return "the run's policy stopped it"
        if event.withheld:
            return "its secret may not go there"
        if is_masked([*map(self._namer.name, event.paths), event.host]):
            return "a part of its name is masked, as it looks like a secret"
        return None if self._can_spell(event) else "no rule can name it"

    def _can_spell(self, event: Event) -> bool:
        if event.op == "http":
            return requests.exact(event) is not None
        if event.path is not None:
            starts = ("/", "@") if event.tried in ("connect", "listen") else ("/",)
            paths = event.paths
            whole = "/" in paths and event.tried != "read"
            return not whole and all(
                path.startswith(starts) and anchors.fits(path) for path in paths
            )
        try:
            return bool(self._namer.host(event))
        except ValueError:
            return False

    def _withhold(self, event: Event, why: str) -> None:
        paths = [self._namer.name(path) for path in rule_paths(event)]
        self._evidence.withheld.update(paths)
        if not failed_by_itself(event):
            self._evidence.closed.update(folder for path in paths for folder in anchors.above(path))
        place = event.host or event.address or event.syscall or ""
        target = " -> ".join(paths) or (place if event.port is None else f"{place}:{event.port}")
        if event.url:
            request = outcomes.short_target(event).partition("?")[0]
            target = " with ".join([request, *event.secrets])
        what = f"{event.tried} {target}"
        self._evidence.review[event.tool or _ORCHESTRATOR, what, why] += event.count

    def _note(self, event: Event, usage: Usage) -> None:
        op, paths = event.tried, [self._namer.name(path) for path in rule_paths(event)]
        if op == "http":
            usage.requests.add(str(requests.exact(event)))
            usage.secrets.update(event.secrets)
        elif op == "resolve":
            usage.endpoints["connect"].add((self._namer.host(event), 0))
        elif not paths:
            usage.endpoints[op].add((self._namer.host(event), event.port or 0))
            self._evidence.ports[event.port or 0].add(usage.run)
            if op == "listen":
                self._evidence.served.add(event.port or 0)
        elif op == "exec":
            usage.programs.add(self._namer.program_name(event))
            usage.files[op].update(paths)
        elif op in ("connect", "listen") and paths[0].startswith("@"):
            usage.abstract[op].add(paths[0])
        elif op in ("connect", "listen"):
            usage.files[op].add(paths[0])
            if op == "listen":
                self._evidence.written.add(paths[0])
        else:
            written = op in ("delete", "rename") and paths[0] in usage.files["write"]
            if written and not os.path.lexists(event.paths[0]):
                usage.passing.add(paths[0])
            if op in ("delete", "rename", "link"):
                usage.replaced.update(paths)
            if anchors.is_shared(paths[0]) and os.path.isfile(event.paths[0]):
                self._evidence.plain_files.add(paths[0])
            if op == "read" and paths[0] not in usage.files[op] and os.path.isdir(event.paths[0]):
                usage.listed.add(paths[0])
            usage.files[verbs.OF_OP[op]].update(paths)
            if op == "write" and paths[0] in _NEW_TERMINAL:
                usage.files[op].add("/dev/pts")
