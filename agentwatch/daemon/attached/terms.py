"""What a policy can mean for an attached run, and what that run's operator should know."""

import contextlib
import os
import stat

from agentwatch.core.errors import AgentwatchError
from agentwatch.core.linux import cgroups
from agentwatch.daemon.attached.resident import Resident
from agentwatch.policy.binding.disk import head
from agentwatch.policy.bound import Bound
from agentwatch.policy.language.models import BUILTIN
from agentwatch.policy.matching import targets
from agentwatch.policy.matching.index import path_matcher
from agentwatch.sandbox.agent_view import AgentView

_NSCD = "/var/run/nscd/socket"
_RESOLVED = "/run/systemd/resolve/io.systemd.Resolve"
_PROXY_VARIABLES = ("http_proxy", "https_proxy", "all_proxy")


def named_hosts(bound: Bound, *, granted: bool = False) -> list[str]:
    """The names and wildcards in the policy's rules, but for the forbids of built-ins."""
    rules = (rule for _, scope in bound.scopes() for rule in scope.network)
    own = (r for r in rules if not (r.forbid and (granted or r.rule.startswith(BUILTIN))))
    hosts = {target.host for rule in own for target in targets.parse(rule.text)}
    return sorted(host for host in hosts if host and host != "localhost")


def check_host_names(bound: Bound, view: AgentView, engine: str, audit: bool) -> None:
    """A name that the C library gets from a local service never reaches the run's resolver."""
    if not (hosts := named_hosts(bound)) or audit:
        return
    for service in view.visit(_name_services):
        if engine != "lsm" or _grants_socket(bound, service):
            raise AgentwatchError(
                f"the policy names hosts, such as {hosts[0]}, but these processes look names up "
                f"through {service}, where agentwatch cannot see them. Hide that socket from them "
                f"(in a unit: InaccessiblePaths=-{service}), or name addresses"
            )


def warnings(bound: Bound, resident: Resident, members: cgroups.Cgroup, caller: int) -> list[str]:
    found = list(bound.warnings)
    if bound.on_ungranted == "ask":
        found.append("only a warden can ask, so what is ungranted is treated as under `deny`")
    if named_hosts(bound):
        given = {name.lower() for name, value in resident.environment.items() if value}
        if proxies := [name for name in _PROXY_VARIABLES if name in given]:
            found.append(f"behind {proxies[0]}, host rules see only that proxy")
        if len(_networks(members)) > 1:
            found.append(
                f"host names work only in the network namespace of process {resident.pid}. "
                "In the cgroup's others, only rules on addresses do"
            )
    if members.holds(caller) and resident.pid != caller:
        found.append("this command is in that cgroup, so give `detach` and the like from elsewhere")
    return found


def _name_services() -> list[str]:
    lines = (line.partition("#")[0].split() for line in head("/etc/nsswitch.conf").splitlines())
    asks_resolved = any(words[:1] == ["hosts:"] and "resolve" in words for words in lines)
    found = []
    for path in (_NSCD, _RESOLVED) if asks_resolved else (_NSCD,):
        with contextlib.suppress(OSError):
            status = os.stat(path)
            if stat.S_ISSOCK(status.st_mode) and stat.S_IMODE(status.st_mode):
                found.append(os.path.realpath(path))
    return found


def _grants_socket(bound: Bound, path: str) -> bool:
    grants = (rule for rule in bound.file_grants() if rule.verb == "connect")
    return any(path_matcher(rule.patterns, rule.excepts).matches(path) for rule in grants)


def _networks(members: cgroups.Cgroup) -> set[int]:
    found = set()
    for pid in members.pids():
        with contextlib.suppress(OSError):
            found.add(os.stat(f"/proc/{pid}/ns/net").st_ino)
    return found
