"""From a policy file to a run's tables in the kernel, at the start and on a reload."""

import functools
import os
import stat
from typing import TYPE_CHECKING, Any

from agentwatch.core import landlock
from agentwatch.core.errors import AgentwatchError
from agentwatch.core.paths import beneath
from agentwatch.daemon.state.live import Generation, LiveRun
from agentwatch.kernel import abi, upload
from agentwatch.kernel.engine import Engine
from agentwatch.policy.binding.machine import Machine
from agentwatch.policy.bound import Bound
from agentwatch.policy.compile import trees
from agentwatch.policy.compile.compiler import (
    Compiled,
    CompiledProfile,
    alert_targets,
    compile_policy,
)
from agentwatch.policy.tables import KnownFile, PathLiteral, Tables
from agentwatch.sandbox.agent_view import AgentView

if TYPE_CHECKING:
    from agentwatch.policy.binding.scan import Scan
    from agentwatch.policy.language.load import Document


def warm_up() -> None:
    """Imports and parses what the first run will need, while the kernel verifies the programs."""
    _built_in("builtin:default")


@functools.lru_cache(8)
def _built_in(name: str) -> "Document":
    """Its text takes a while to spell out. No file has a say in it, so it cannot go stale."""
    from agentwatch.policy.language import load

    return load.load(name, "/")


def prepare(path: str, cwd: str, machine: dict[str, Any]) -> tuple[Compiled, str]:
    """The policy for this machine, and its expanded text. Each run's is bound afresh."""
    from agentwatch.policy.binding import bind
    from agentwatch.policy.language import load

    document = _built_in(path) if path.startswith(load.BUILTIN) else load.load(path, cwd)
    bound = bind.bind(document, Machine.from_json(machine))
    return compile_policy(bound), document.text


def load_attached(path: str, cwd: str) -> "Document":
    """Only a policy that says so kills in an attached run. It can have no proxy."""
    from agentwatch.policy.language import load

    document = load.load(path, cwd, on_forbidden="deny")
    policy = document.policy
    needs = [each.where for each in policy.secrets.values() if each.enabled is not False]
    for scope in policy.scopes():
        needs += (rule.where for rules in (scope.allow, scope.forbid) for rule in rules.http)
    if needs:
        raise AgentwatchError(
            f"{needs[0]}: `secrets` and `http` rules need the egress proxy, which only a run "
            "that agentwatch starts can have. Take them out, or use `agentwatch run`"
        )
    return document


def prepare_attached(
    document: "Document", machine: dict[str, Any], view: AgentView
) -> tuple[Compiled, "Scan"]:
    """The policy for the files as the run sees them, and the forbidden ones near the top."""
    from agentwatch.policy.binding import bind, scan

    bound = view.visit(lambda: bind.bind(document, Machine.from_json(machine)))
    return compile_policy(bound), view.visit(lambda: scan.glance(bound))._replace(masks=[])


def generation(
    no: int, compiled: Compiled, known: list[KnownFile], is_partial: bool = False
) -> Generation:
    return Generation(no, compiled, compiled.bound.to_json(), by_inode(known), is_partial)


def by_inode(known: list[KnownFile]) -> dict[tuple[int, int], KnownFile]:
    return {(abi.device_number(file.device), file.inode): file for file in known}


def put_known(
    engine: Engine, run: LiveRun, policy: Generation, files: dict[tuple[int, int], KnownFile]
) -> None:
    for (device, inode), file in files.items():
        value = file.read, file.write, file.exec, file.generation
        engine.known.put((run.no, policy.no, device, inode), value)


def covered_name(policy: Generation, path: str) -> str:
    """The name under which a rule forbids a masked file: it may be another hard link."""
    try:
        status = os.lstat(path)
    except OSError:
        return path
    known = policy.known.get((abi.device_number(status.st_dev), status.st_ino))
    return known.path if known else path


def profile_offset(
    engine: Engine, run: LiveRun, policy: Generation, profile: CompiledProfile
) -> int:
    if profile.key not in policy.profiles:
        if run.names:
            run.names.expect(profile.tables.targets)
        policy.profiles[profile.key] = _put_profile(engine, run, policy, profile.tables)
    return policy.profiles[profile.key]


def _put_profile(engine: Engine, run: LiveRun, policy: Generation, tables: Tables) -> int:
    inodes = range(abi.SIEVE_BITS) if policy.is_partial else [inode for _, inode in policy.known]
    return upload.put_profile(engine.arena, (run.no, policy.no), policy.no, tables, inodes)


def install(engine: Engine, run: LiveRun, policy: Generation) -> int:
    """Puts the policy into the kernel, where nothing points to it yet."""
    try:
        put_known(engine, run, policy, policy.known)
        return put_entry(engine, run, policy)
    except (OSError, AgentwatchError) as error:
        remove(engine, run, policy)
        raise AgentwatchError(f"the kernel has no room for this policy: {error}") from None


def put_entry(engine: Engine, run: LiveRun, policy: Generation) -> int:
    compiled = policy.compiled
    owner, narrowing = (run.no, policy.no), 0
    if run.warden and compiled.narrowing:
        narrowing = _put_profile(engine, run, policy, compiled.narrowing)
    if run.names:  # for an alert on `public` or `self`, the run must know the machine's addresses
        run.names.expect(each for each in alert_targets(compiled.bound) if each.host is None)
    asks = compiled.on_ungranted == "ask"
    refuses = any(tool.refuses for tool in compiled.bound.tools.values())
    temporary = compiled.bound.temporary if run.holds_changes else ()
    folders = [PathLiteral(0, path, True) for path in sorted(temporary, key=len, reverse=True)]
    entry = upload.PolicyEntry(
        run.audit,
        abi.RESPONSES.index(compiled.on_forbidden),
        abi.RESPONSES.index("deny" if asks else compiled.on_ungranted),
        profile_offset(engine, run, policy, compiled.orchestrator),
        profile_offset(engine, run, policy, compiled.residual),
        narrowing,
        asks,
        refuses,
        by_inode=refuses or policy.is_partial or any(file.read for file in policy.known.values()),
        temporary=engine.arena.put(upload.pack_literals(folders), owner),
        temporary_count=len(folders),
        keeps=bool(run.warden and compiled.bound.undo),
        direct_dns=bool(run.attachment) and (run.audit or has_open_network(compiled.bound)),
    )
    return upload.put_policy(engine.arena, owner, entry)


def has_open_network(bound: Bound) -> bool:
    """Whether it may connect anywhere, but for what built-ins forbid. Then names decide nothing."""
    rules = [rule for _, scope in bound.scopes() for rule in scope.network]
    if any(rule.forbid and not rule.rule.startswith("builtin:") for rule in rules):
        return False
    everywhere = ((rule.verb, rule.forbid, rule.text) for rule in bound.everywhere.network)
    return ("connect", False, "any") in everywhere


def remove(engine: Engine, run: LiveRun, policy: Generation) -> None:
    engine.arena.release((run.no, policy.no))
    for device, inode in policy.known:
        engine.known.discard(run.no, policy.no, device, inode)


def landlock_layer(engine: Engine, compiled: Compiled) -> list[landlock.Tree] | None:
    """What binds the whole run. The lsm engine refuses sockets exactly, and needs no help."""
    if not landlock.abi():
        return None
    if engine.name == "lsm" or landlock.abi() < landlock.SOCKETS_ABI:
        return compiled.run_trees
    return compiled.run_trees + trees.of_sockets(compiled.bound)


def why_not_reloadable(
    run: LiveRun, compiled: Compiled, masks: list[tuple[str, str]]
) -> str | None:
    """Landlock and the masks were set up at the start, and cannot be taken off."""
    if compiled.mode != run.policy.compiled.mode:
        return f"a run cannot change its mode from {run.policy.compiled.mode} to {compiled.mode}"
    if compiled.on_ungranted == "ask" and not (run.warden and "reads" in run.warden["holds"]):
        return "only a run that has started under `on_ungranted: ask`, with a warden, can ask"
    if uncovered := set(compiled.bound.private) - set(run.policy.compiled.bound.private):
        return f"it needs a {min(uncovered)} of the run's own, which is made only at the start"
    drifted = trees.roots_of_kept_rules(run.policy.compiled.bound, compiled.bound)
    for path, rights in compiled.run_trees if run.trees is not None else ():
        held = 0
        for tree, given in run.trees or ():
            held |= given if beneath(path, tree) else 0
        if not held & ~landlock.LIST and path in drifted:
            continue  # a kept rule now covers a new file, such as a module; it stays refused
        if not os.path.isdir(path):
            rights &= ~landlock.LIST
        if rights & ~held and (rights & landlock.WRITE or os.path.lexists(path)):
            return f"it grants more of {path} than the run had at its start, and Landlock stays"
    if folders := [tree for tree, given in run.trees or () if given & landlock.CONNECT]:
        for path in sorted(trees.socket_roots(compiled.bound)):
            if not any(beneath(path, folder) for folder in folders):
                return f"it grants the socket {path}, which Landlock has refused since the start"
    for path in run.masks.values():
        if os.path.lexists(path) and not any(beneath(path, mask) for mask, _ in masks):
            return f"it no longer forbids {path} everywhere, which is masked for the run's life"
    for _, root, _ in _lifted(compiled) - _lifted(run.policy.compiled):
        for path in run.masks.values():
            if beneath(root, path) or beneath(path, root):
                return f"it lifts a forbid at {path}, which is masked for the run's life"
    return None


def _lifted(compiled: Compiled) -> set[tuple[str, str, tuple[str, ...]]]:
    lifts = (lift for _, scope in compiled.bound.scopes() for lift in scope.lifted_files)
    return {(lift.verb, root, lift.patterns) for lift in lifts for root in lift.roots}


def ungranted_sockets(compiled: Compiled, state_dir: str) -> list[str]:
    """The tracepoint engine cannot refuse every Unix socket, so those that exist are hidden."""
    with open("/proc/net/unix", "rb") as table:
        names = {os.fsdecode(line.rstrip(b"\n").split(None, 7)[-1]) for line in table}
    found = []
    for path in {os.path.realpath(name) for name in names if name.startswith("/")}:
        try:
            is_socket = stat.S_ISSOCK(os.lstat(path).st_mode)
        except OSError:
            continue
        if is_socket and not beneath(path, state_dir) and not compiled.allows_unix(path):
            found.append(path)
    return sorted(found)
