"""Which of a run's connections the kernel is to lead to its proxy."""

import contextlib
import os
from collections.abc import Collection

from agentwatch.core.errors import AgentwatchError
from agentwatch.core.linux import cgroups
from agentwatch.daemon.state import killing
from agentwatch.daemon.state.live import LiveRun, ProxyOrder
from agentwatch.kernel import upload
from agentwatch.kernel.egress.diversion import ProxyEntry
from agentwatch.kernel.engine import Engine
from agentwatch.policy.bound import Bound
from agentwatch.policy.judge import requests
from agentwatch.policy.matching import targets, urls
from agentwatch.policy.matching.urls import Origin
from agentwatch.policy.tables import Bit, Target

_MAX_TARGETS = 4096  # as in ebpf/abi.h


def order(
    engine: Engine, bound: Bound, held: Collection[str], company: list[str] | None
) -> ProxyOrder | None:
    """None for a run that needs no proxy. `company` is None if its supervisor can start none."""
    origins = requests.redirected(bound, held)
    if not origins and not company:
        return None
    if company is None or not engine.diversions:
        raise AgentwatchError(
            "`secrets`, `http` rules and proxy variables need the egress proxy, but a part of an "
            "earlier release is in use. Let its runs end, then `agentwatch unload`"
        )
    found = ProxyOrder(origins=[tuple(each) for each in origins], company=company)
    if len(targets_of(found)) > _MAX_TARGETS:
        raise AgentwatchError(f"`secrets` and `http` name more than {_MAX_TARGETS} origins")
    return found


def targets_of(proxy: ProxyOrder) -> list[Target]:
    """With a forbid's bits, which outlast a name's addresses. See `struct proxy`."""
    places = [(Origin(*each).target, Bit.FORBID_CONNECT) for each in proxy["origins"]]
    places += [(place, Bit.FORBID_LISTEN) for place in proxy["company"]]
    return [target for place, bit in places for target in targets.parse(place, bit)]


def to_guard(run: LiveRun) -> list[str]:
    """Hosts that no other grant may lead to directly: a company's proxies, and those of forbids."""
    scopes = (scope for _, scope in run.policy.compiled.bound.scopes())
    places = [urls.of_rule(r.text).origin.target for s in scopes for r in s.http if r.forbid]
    places += run.proxy["company"] if run.proxy else []
    hosts = {target.host for place in places for target in targets.parse(place)}
    return sorted(host for host in hosts if host and "*" not in host and host != "localhost")


def install(engine: Engine, run: LiveRun) -> None:
    """Until the proxy's ports are known, these connections are refused."""
    if run.proxy and engine.diversions:
        found = targets_of(run.proxy)
        offset = engine.arena.put(upload.pack_targets(found), _owner(run))
        engine.diversions.proxies[run.slot] = ProxyEntry(run.no, offset, len(found))
        engine.divert(run.cgroup)


def welcome(engine: Engine, run: LiveRun, pid: int, ports: list[int]) -> None:
    """The supervisor has started the proxy."""
    if run.proxy and engine.diversions:
        cgroup = cgroups.create(*os.path.split(killing.proxy_cgroup(run.cgroup.path).path))
        with open(cgroup.path + "/cgroup.procs", "w", encoding="ascii") as members:
            members.write(str(pid))
        entry = engine.diversions.proxies[run.slot]
        entry.port4, entry.port6 = [*ports, 0][:2]
        entry.front = ports[0] if run.proxy["company"] else 0


def adopt(engine: Engine, run: LiveRun) -> None:
    if engine.diversions and (entry := engine.diversions.proxies[run.slot]).run == run.no:
        engine.arena.adopt(entry.targets, _owner(run))


def release(engine: Engine, run: LiveRun) -> None:
    engine.arena.release(_owner(run))
    if run.proxy:
        with contextlib.suppress(OSError):  # as for the run's own, if a process is stuck
            killing.proxy_cgroup(run.cgroup.path).remove()


def cgroup_ids(run: LiveRun) -> list[int]:
    """Those from which connections are made for the run."""
    found = [run.cgroup.id]
    with contextlib.suppress(OSError):  # not there yet, or no longer
        found += [killing.proxy_cgroup(run.cgroup.path).id] if run.proxy else []
    return found


def why_not_reloadable(run: LiveRun, bound: Bound) -> str | None:
    """The run may have connections to a new origin already, which no proxy would see."""
    had = [Origin(*each) for each in run.proxy["origins"]] if run.proxy else []
    for origin in requests.redirected(bound, run.secrets.names):
        if not any(each.holds(origin) for each in had):
            return (
                f"it names {origin} in `secrets` or `http`, and origins are fixed at a run's start"
            )
    return None


def _owner(run: LiveRun) -> tuple[int, str]:
    return run.no, "proxy"
