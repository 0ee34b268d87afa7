"""The verdict on an action that nobody has taken, as the gate and the kernel would give it."""

import os
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from agentwatch.core.paths import absolute
from agentwatch.policy import verbs
from agentwatch.policy.binding.disk import Disk, shebang
from agentwatch.policy.binding.machine import Machine
from agentwatch.policy.compile.compiler import Compiled
from agentwatch.policy.judge import gate
from agentwatch.policy.judge.profile import Literals, Profile, Verdict
from agentwatch.policy.matching import targets
from agentwatch.policy.mistakes import PolicyError, quote, suggest

OPS = (*verbs.OF_OP, "resolve")

_MAX_SCRIPTS = 5  # as in the kernel: a script's interpreter may be a script


class Explanation(NamedTuple):
    verdict: str  # allow, breach, or block where the call does not begin
    rule: str | None
    reason: str
    op: str
    target: str  # as it was judged
    decision: str | None  # the gate's, within a call
    response: str | None  # to a breach


def decide(compiled: Compiled, tool: str, role: str | None, args: dict[str, Any]) -> gate.Decision:
    """The gate's decision on this machine, for a tool whose source is the pinned one."""
    known = compiled.bound.tools.get(tool)
    return gate.decide(
        compiled,
        tool,
        role,
        args,
        resolve=lambda path: os.path.realpath(os.path.join(compiled.bound.cwd, path)),
        source_sha256=known.sha256 if known else None,
    )


def explain(
    compiled: Compiled,
    machine: Machine,
    op: str,
    target: str,
    argv: Sequence[str] = (),
    *,
    tool: str | None = None,
    role: str | None = None,
    args: dict[str, Any] | None = None,
) -> Explanation:
    """Looks up paths and programs, but no host name, and contacts nothing."""
    op = op.lower()
    if op not in OPS:
        raise PolicyError(f"{quote(op)} is not an operation; {suggest(op, OPS)}")
    if not target or "\0" in target:
        raise PolicyError(f"{quote(target)} is not a target")
    if argv and op != "exec":
        raise PolicyError(f"only `exec` takes arguments; `{op}` takes one target")
    decision = None if tool is None else decide(compiled, tool, role, args or {})
    profile = decision.profile if decision else compiled.orchestrator
    asker = _Asker(profile, decision.literals if decision else (), machine)
    steps = list(asker.ask(op, target, argv))
    subject, verdict = min(steps, key=lambda step: (step[1].allowed, not step[1].forbidden))
    word = decision.decision if decision else None
    if decision and word == "block":
        return Explanation("block", None, decision.reason, op, subject, word, None)
    if verdict.allowed:
        reason = f"granted by {verdict.rule}"
        return Explanation("allow", verdict.rule, reason, op, subject, word, None)
    if verdict.forbidden:
        reason, response = f"forbidden by {verdict.rule}", compiled.on_forbidden
    else:
        scope = "the orchestrator" if tool is None else f"the tool {quote(tool)}"
        reason, response = f"not granted to {scope} ({verdict.rule})", compiled.on_ungranted
    response = "record" if compiled.mode == "audit" else response
    return Explanation("breach", verdict.rule, reason, op, subject, word, response)


class _Asker:
    """Yields each thing that the kernel would judge for one action, with its verdict."""

    def __init__(self, profile: Profile, literals: Literals, machine: Machine) -> None:
        self._profile = profile
        self._literals = literals
        self._home = machine.home
        self._disk = Disk(machine)

    def ask(self, op: str, target: str, argv: Sequence[str]) -> Iterator[tuple[str, Verdict]]:
        if op == "exec":
            yield from self._program(target, list(argv))
        elif op == "resolve":
            yield target, self._profile.judge_name(self._name(target), self._literals)
        elif op in ("connect", "listen") and not target.startswith(("unix:", "/", ".", "~")):
            yield target, self._address(op, target)
        elif op in ("connect", "listen"):
            name = target.removeprefix("unix:")
            name = name if name.startswith("@") else self._disk.resolve(self._typed(name))
            yield "unix:" + name, self._profile.judge_path(op, name, self._literals)
        else:
            folder, name = os.path.split(self._typed(target))
            if op in ("delete", "rename", "link"):  # these act on a symlink itself
                path = absolute(name, self._disk.resolve(folder))
            else:
                path = self._disk.resolve(f"{folder}/{name}")
            path = path.replace("/proc/self", "/proc/2", 1) if path[:10] == "/proc/self" else path
            yield path, self._profile.judge_path(verbs.OF_OP[op], path, self._literals)

    def _typed(self, path: str) -> str:
        path = self._home + path[1:] if path == "~" or path.startswith("~/") else path
        return os.path.join(self._disk.cwd, path)

    def _program(self, target: str, args: list[str]) -> Iterator[tuple[str, Verdict]]:
        path = self._typed(target) if "/" in target else self._disk.which(target)
        path = path or "/usr/bin/" + target  # not installed here; judge it where it would be
        if args and os.path.basename(args[0]) == os.path.basename(target):
            args = args[1:]
        free = False
        if shebang(path):
            script = absolute(path, "/")
            verdict = self._profile.judge_exec(script, args, self._literals)
            free = verdict.children
            yield script, verdict
        for _ in range(_MAX_SCRIPTS):
            if line := shebang(path):
                path, args = self._typed(line[0]), [*line[1:], path, *args]
        path = self._disk.resolve(path)
        yield path, self._profile.judge_exec(path, args, self._literals, free)

    def _name(self, text: str) -> str:
        try:
            return targets.host_name(text)
        except ValueError as error:
            raise PolicyError(str(error)) from None

    def _address(self, verb: str, target: str) -> Verdict:
        place, port = self._endpoint(target)
        names: list[str] = []
        try:
            address: str | None = str(targets.address(place))
        except ValueError:
            names = [self._name(place)]
            address = "127.0.0.1" if names == ["localhost"] else None
        own = address is not None and is_own(address)
        return self._profile.judge_address(verb, address, port, names, own, self._literals)

    def _endpoint(self, target: str) -> tuple[str, int]:
        if "://" in target:
            try:
                url = targets.of_url(target, 0)
            except ValueError as error:
                raise PolicyError(f"{quote(target)} is not a plain URL: {error}") from None
            return url.host or str(url.network).partition("/")[0], url.ports[0]
        place, port = targets.split_port(target)
        if port is None:
            return place, 443
        if not port.isascii() or not port.isdigit() or int(port[:6]) > 65535:
            raise PolicyError(f"{quote(target)} has no valid port; write HOST:PORT or [IPV6]:PORT")
        return place, int(port)


def is_own(address: str) -> bool:
    """From the kernel's own lists of this machine's addresses."""
    found = targets.address(address)
    if found.ipv4_mapped is None:
        return f"{int(found):032x}" in _listed("if_inet6")
    return f"|-- {found.ipv4_mapped} /32 host LOCAL" in _listed("fib_trie")


def _listed(name: str) -> str:
    try:
        with open(f"/proc/net/{name}", encoding="ascii") as file:
            return " ".join(file.read().split())
    except OSError:
        return ""
