"""Grants that amount to far more than they name."""

import os
import re
from collections.abc import Iterator

from agentwatch.core.paths import beneath
from agentwatch.policy.binding.machine import Machine
from agentwatch.policy.bound import BoundScope, FileRule, NetworkRule
from agentwatch.policy.compile.compiler import Compiled
from agentwatch.policy.matching import patterns, targets
from agentwatch.policy.matching.index import path_matcher
from agentwatch.policy.mistakes import quote
from agentwatch.policy.pitfalls.rules import is_own, with_wider

_INTERPRETER = re.compile(
    r"(ba|da|a|z|k|c|tc|fi)?sh|busybox|env|xargs|(python|pypy|perl|ruby|node|php|lua)[0-9.]*"
)
_PROXY_PORTS = {1080, 3128, 8118, 9050}
_RUNTIME_PORTS = {2375, 2376, 6443, 10250}
_RUNTIME_SOCKETS = (
    "/run/docker.sock",
    "/run/containerd/containerd.sock",
    "/run/podman/podman.sock",
    "/run/crio/crio.sock",
    "/run/systemd/private",
    "/run/dbus/system_bus_socket",
)
_RUNTIME_NAME = re.compile(r"(docker|containerd|podman|crio|buildkitd)\.sock$|(lxd|incus)/unix")
_OUTSIDE = "which starts programs outside the run, under no policy"


def find(compiled: Compiled, machine: Machine) -> Iterator[str]:
    home = os.path.realpath(machine.home)
    search = [os.path.realpath(p) for p in machine.path.split(":") if p.startswith("/")]
    for scope, wider in with_wider(compiled.bound):
        grants = [rule for each in wider for rule in each.files if not rule.forbid]
        shell = next((r for r in grants if is_own(r) and _is_interpreter(r)), None)
        for rule in (rule for rule in scope.files if not rule.forbid):
            at_home = rule.text == "." and rule.verb == "write"  # a built-in's, if started there
            for problem in _of_file(rule, home, search) if is_own(rule) or at_home else ():
                yield f"{rule.rule}: {quote(rule.text)} {problem}"
        for target in (rule for rule in scope.network if is_own(rule) and not rule.forbid):
            for problem in _of_target(target, shell):
                yield f"{target.rule}: {quote(target.text)} {problem}"
        for grant in scope.arguments:
            if any(beneath(home, root) for root in grant.roots):
                yield (
                    f"{grant.rule}: `{{{grant.argument}}}` may name anything in the home folder;"
                    " narrow its `within`"
                )
        yield from _written_and_run(scope, wider, grants)


def _is_interpreter(rule: FileRule) -> bool:
    named = (os.path.basename(path) for path in (rule.text, *rule.roots))
    return rule.verb == "exec" and rule.args is None and any(map(_INTERPRETER.fullmatch, named))


def _of_file(rule: FileRule, home: str, search: list[str]) -> Iterator[str]:
    matcher = path_matcher(rule.patterns, rule.excepts)

    def holds(folder: str) -> bool:
        return matcher.matches(folder.rstrip("/") + "/any-name")

    if rule.verb == "connect":
        if _RUNTIME_NAME.search(rule.text) or any(map(matcher.matches, _RUNTIME_SOCKETS)):
            yield f"reaches a container runtime or the service manager, {_OUTSIDE}"
    elif rule.verb == "exec":
        if rule.children and _is_interpreter(rule):
            yield "runs whatever it is told, so with `children: any` every program is granted"
        elif rule.args is None and holds("/usr/bin"):
            yield "grants every program on the machine; list those that are needed"
    elif holds("/") and holds("/etc"):
        yield f"grants `{rule.verb}` on everything; name the folders that are needed"
    elif holds(home) and holds(home + "/.config"):
        yield f"grants `{rule.verb}` on the whole home folder, with its keys and start-up files"
    elif rule.verb == "write" and is_own(rule) and (folder := next(filter(holds, search), None)):
        yield f"lets the agent put programs in {folder}, which is on PATH outside the run too"


def _of_target(rule: NetworkRule, shell: FileRule | None) -> Iterator[str]:
    found = targets.parse(rule.text)
    ports = {
        port for target in found if target.ports[0] == target.ports[1] for port in target.ports
    }
    if rule.verb != "connect":
        return
    if targets.split_port(rule.text)[0].lower() in ("any", "0.0.0.0/0", "::/0"):
        extra = f", and {quote(shell.text)} can send it all that it reads" if shell else ""
        yield f"grants every host, private and metadata addresses too{extra}; name the hosts"
    elif ports & _RUNTIME_PORTS:
        yield f"is the usual port of a container runtime, {_OUTSIDE}"
    elif ports & _PROXY_PORTS or any("proxy" in (target.host or "") for target in found):
        yield "looks like a proxy, through which every host that it serves can be reached"


def _written_and_run(
    scope: BoundScope, wider: tuple[BoundScope, ...], grants: list[FileRule]
) -> Iterator[str]:
    """Reported with the narrower of the two scopes, where both rules first apply."""
    writes = [(r.rule, r.text, r.roots, is_own(r)) for r in grants if r.verb == "write"]
    writes += [
        (grant.rule, f"{{{grant.argument}}}", grant.roots, True)
        for grant in scope.arguments
        if grant.verb == "write"
    ]
    here = {rule.rule for rule in scope.files} | {grant.rule for grant in scope.arguments}
    kept = [
        patterns.split(pattern)[0]
        for each in wider
        for rule in each.files
        if rule.forbid and rule.verb in ("write", "exec") and not rule.excepts and not rule.args
        for pattern in rule.patterns
        if patterns.split(pattern)[1] == "**"
    ]
    for run in (rule for rule in grants if rule.verb == "exec" and is_own(rule)):
        for where, text, roots, own in writes:
            shared = [max(a, b) for a in roots for b in run.roots if beneath(a, b) or beneath(b, a)]
            open_ = [path for path in shared if not any(beneath(path, root) for root in kept)]
            if open_ and (own or text == ".") and {where, run.rule} & here:
                yield (
                    f"{run.rule}: {quote(run.text)} may be run and, by {quote(text)} at {where},"
                    " written, so any program can be put there and started"
                )
                break
