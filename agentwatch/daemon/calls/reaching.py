"""Judges what a call's arguments name, for a tool that the kernel cannot hold to its scopes."""

import contextlib
from collections.abc import Iterator, Sequence

from agentwatch.agents.base import Reach
from agentwatch.daemon.state.live import LiveRun
from agentwatch.kernel import abi
from agentwatch.policy import temporary
from agentwatch.policy.judge import requests
from agentwatch.policy.judge.actions import Action, AddressUse, FileUse
from agentwatch.policy.judge.admission import Admission
from agentwatch.policy.judge.scopes import Grant
from agentwatch.policy.judge.verdicts import judge
from agentwatch.policy.matching import targets
from agentwatch.policy.matching.urls import Origin
from agentwatch.records.call import Named
from agentwatch.sandbox.agent_view import OF_A_PROCESS


def checked(
    run: LiveRun, admission: Admission, grants: Sequence[Grant], reach: Reach
) -> tuple[Admission, list[Named]]:
    """Also gives what was judged, for the record."""
    ruled = requests.redirected(run.policy.compiled.bound, ())
    try:
        named = list(_named(reach, ruled))
        # An agent may turn http:// into https://.
        secure = ["https" + url[4:] for url in reach.urls if url.lower().startswith("http:")]
        upgraded = [each for each in _named(Reach(urls=secure), ruled) if "url" in each]
    except ValueError as error:
        return admission.refused(f"its URL is not a plain one: {error}"), []
    for path in (*reach.reads, *reach.writes, *(path for _, path in reach.guesses)):
        if OF_A_PROCESS.fullmatch(path):
            why = "it names a process's folder in /proc, where it could find the model's key"
            return admission.refused(why), []
    likely: list[Named] = [{"op": verb, "path": path} for verb, path in reach.guesses]
    likely += upgraded
    named += [each for each in likely if judge(grants, _action(run, each)).forbidden]
    compiled = run.policy.compiled
    verdicts = [(judge(grants, _action(run, each)), each) for each in named]
    for verdict, each in sorted(verdicts, key=lambda pair: not pair[0].forbidden):
        if verdict.allowed or admission.decision == "block":
            continue
        target = each.get("path") or each.get("url")
        target = target or f"{each.get('host') or each['address']}:{each['port']}"
        state = "forbidden" if verdict.forbidden else "not granted"
        reason = compiled.redact(f"{each['op']} of {target} is {state} (rule {verdict.rule})")
        if verdict.forbidden or compiled.on_ungranted != "ask" or "path" not in each:
            admission = admission.refused(reason)
        elif judge(run.grants(0), _action(run, each)).allowed:  # or the warden will ask
            admission = admission.asking(reason, compiled.bound.ask_timeout)
    return admission, compiled.redact(named)


def _named(reach: Reach, ruled: Sequence[Origin]) -> Iterator[Named]:
    yield from (Named(op="read", path=path) for path in reach.reads)
    yield from (Named(op="write", path=path) for path in reach.writes)
    for url in reach.urls:
        target = targets.of_url(url, 0)
        named: Named = {"op": "connect", "port": target.ports[0]}
        if target.network:
            found = target.network.network_address
            named["address"] = str(found.ipv4_mapped or found)
        else:
            named["host"] = str(target.host)
        host = str(target.host or named["address"])
        if any(each.holds(each._replace(host=host, port=named["port"])) for each in ruled):
            use = requests.request("GET", url.partition("#")[0].replace(" ", "%20"))
            named |= {"op": "http", "method": "GET", "url": f"{use.origin}{use.path}"}
        yield named | {"address": "127.0.0.1"} if target.host == "localhost" else named


def _action(run: LiveRun, named: Named) -> Action:
    """Whether a temporary file is the run's own is left to the kernel."""
    if "path" not in named:
        address, names = named.get("address"), [named["host"]] if "host" in named else []
        own = bool(run.names and address in run.names.own)
        if "url" in named:
            return requests.request(named["method"], named["url"], address, names, own)
        return AddressUse("connect", address, named["port"], names, own)
    policy, path, known, is_folder = run.policy, named["path"], None, False
    with contextlib.suppress(OSError):
        if run.view:
            device, inode, is_folder = run.view.identity(path)
            known = policy.known.get((abi.device_number(device), inode))
    alias = temporary.alias(path, temporary.folder_of(path, policy.compiled.bound.temporary))
    return FileUse(named["op"], path, known.path if known else None, alias, is_folder)
