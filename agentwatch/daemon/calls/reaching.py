"""Judges what a call's arguments name, for a tool that the kernel cannot hold to its scopes."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import replace

from agentwatch.agents.base import Reach
from agentwatch.daemon.state.live import LiveRun
from agentwatch.kernel import abi
from agentwatch.policy import temporary
from agentwatch.policy.judge.actions import Action, AddressUse, FileUse
from agentwatch.policy.judge.admission import Admission
from agentwatch.policy.judge.scopes import Grant
from agentwatch.policy.judge.verdicts import judge
from agentwatch.policy.matching import targets


def checked(run: LiveRun, admission: Admission, grants: Sequence[Grant], reach: Reach) -> Admission:
    try:
        actions = list(_actions(run, reach))
    except ValueError as error:
        return admission.refused(f"its URL is not a plain one: {error}")
    verdicts = [(judge(grants, action), what, action) for what, action in actions]
    compiled = run.policy.compiled
    for verdict, what, action in sorted(verdicts, key=lambda each: not each[0].forbidden):
        if verdict.allowed:
            continue
        state = "forbidden" if verdict.forbidden else "not granted"
        reason = compiled.redact(f"{what} is {state} (rule {verdict.rule})")
        if verdict.forbidden or compiled.on_ungranted != "ask" or not isinstance(action, FileUse):
            return admission.refused(reason)
        if judge(run.grants(0), action).allowed:  # or the warden will ask
            gate = admission.gate._replace(approval=compiled.bound.ask_timeout)
            admission = replace(admission, gate=gate, reason=reason)
    return admission


def _actions(run: LiveRun, reach: Reach) -> Iterator[tuple[str, Action]]:
    for verb, paths in (("read", reach.reads), ("write", reach.writes)):
        yield from ((f"{verb} of {path}", file_use(run, verb, path)) for path in paths)
    for url in reach.urls:
        target = targets.of_url(url, 0)
        port, names, address = target.ports[0], [target.host] if target.host else [], None
        if target.network:
            found = target.network.network_address
            address = str(found.ipv4_mapped or found)
        elif target.host == "localhost":
            address = "127.0.0.1"
        own = bool(run.names and address in run.names.own)
        use = AddressUse("connect", address, port, names, own)
        yield f"connect of {target.host or address}:{port}", use


def file_use(run: LiveRun, verb: str, path: str) -> FileUse:
    """Whether a temporary file is the run's own is left to the kernel."""
    policy, known, is_folder = run.policy, None, False
    with contextlib.suppress(OSError):
        if run.view:
            device, inode, is_folder = run.view.identity(path)
            known = policy.known.get((abi.device_number(device), inode))
    alias = temporary.alias(path, temporary.folder_of(path, policy.compiled.bound.temporary))
    return FileUse(verb, path, known.path if known else None, alias, is_folder)
