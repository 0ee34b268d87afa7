"""A run's life in the daemon: prepared, started, reloaded, finished, forgotten."""

import itertools
import logging
import os
import signal
import socket
import threading
import time
from collections.abc import Callable

from agentwatch.core import landlock
from agentwatch.core.errors import AgentwatchError
from agentwatch.core.layout import Layout
from agentwatch.core.linux import cgroups
from agentwatch.core.wire import Message
from agentwatch.daemon.calls.open_calls import Calls
from agentwatch.daemon.network.egress import diverting
from agentwatch.daemon.network.host_names import HostNames
from agentwatch.daemon.recording.journal import Journal
from agentwatch.daemon.runs import late_search, secret_needs, stopping, unwatched, wardens, wired
from agentwatch.daemon.sessions import spans
from agentwatch.daemon.state import generations, killing, saved
from agentwatch.daemon.state.live import Attachment, Duties, Generation, LiveRun
from agentwatch.daemon.state.secret_values import SecretTable
from agentwatch.kernel import abi, abilities
from agentwatch.kernel.engine import Engine
from agentwatch.policy import temporary
from agentwatch.policy.binding import scan
from agentwatch.policy.binding.tools import stand_ins
from agentwatch.policy.compile.compiler import Compiled
from agentwatch.policy.compile.confinement import SandboxLimits
from agentwatch.policy.kill_only import kill_only
from agentwatch.sandbox.agent_view import AgentView

_log = logging.getLogger(__name__)

_MAX_SANDBOXES = 256
KILLED_EXIT_CODE = 128 + signal.SIGKILL  # as a shell reports it


class Runs:
    def __init__(
        self, layout: Layout, engine: Engine, journal: Journal, calls: Calls, last_no: int
    ) -> None:
        self._layout, self._engine, self._journal, self._calls = layout, engine, journal, calls
        self._numbers = itertools.count(last_no + 1)
        self.lock = threading.RLock()  # take it before any run's own lock
        self.live: dict[int, LiveRun] = {}
        calls.histories.runs = self.live
        self.lost = 0  # events lost by runs that have ended
        self.idle_since = time.monotonic()
        self.on_finish: list[Callable[[int], None]] = []  # before the end is journalled
        self.on_reload: list[Callable[[LiveRun, Compiled], None]] = []  # each may refuse it
        self.on_forget: list[Callable[[str], None]] = []

    def find(self, run_id: str | None) -> LiveRun | None:
        return next((run for run in list(self.live.values()) if run.id == run_id), None)

    def prepare(self, request: Message) -> Message:
        engine, machine = self._engine, request["machine"]
        compiled, text = generations.prepare(request["policy"], machine["cwd"], machine)
        if (wanted := secret_needs.unmet(compiled.bound, request)) is not None:
            return {"wanted": wanted}
        audit = bool(request["audit"]) or compiled.mode == "audit"
        if request["require_prevention"] and audit:
            raise AgentwatchError("--require-prevention: audit mode prevents nothing")
        lacks = request.get("lacks", {"holds": "its supervisor is of an earlier release"})
        warden, why_none = wardens.duties(engine, compiled, lacks, audit)
        # A warden refuses by name, so the start need not wait for the whole search.
        glances = bool(warden) and not request["require_prevention"]
        found = scan.glance(compiled.bound) if glances else scan.scan(compiled.bound)
        if request["require_prevention"] and engine.name != "lsm":
            gaps = kill_only(compiled, found, warden=True)
            if why_none:
                gaps = [abilities.without_warden(engine.name, why_none)]
            if gaps:
                raise AgentwatchError(f"--require-prevention: {gaps[0]}")
        if not audit and not landlock.abi() and engine.name != "lsm":
            raise AgentwatchError(abilities.NO_LANDLOCK)
        of_agent = wired.check(compiled, request.get("agent"), audit, bool(warden))
        masks = [] if audit else list(found.masks)
        self._journal.add("policy", {"sha256": compiled.sha256, "text": text}, must=True)
        policy = generations.generation(1, compiled, found.known, glances and found.exhausted)
        run = self._add(request, audit, policy, masks, warden)
        if not audit and engine.name != "lsm":
            masks += [
                (path, "hide")
                for path in generations.ungranted_sockets(compiled, self._layout.root)
            ]
        warnings = [*compiled.bound.warnings, *of_agent]
        if why_none and not audit:
            warnings.append(abilities.without_warden(engine.name, why_none))
        if why_none and not audit and compiled.on_ungranted == "ask":
            warnings.append("only a warden can ask, so what is ungranted is denied")
        if found.exhausted and not warden:
            warnings.append(scan.EXHAUSTED)
        return {
            "run": run.id,
            "cgroup": run.cgroup.path,
            "mode": "audit" if audit else "enforce",
            "engine": engine.name,
            "slot": run.slot,
            "spooled": run.no if run.is_spooled else None,
            "agent": run.agent,
            "warden": warden,
            "proxy": run.proxy,
            "private_tmp": not run.holds_changes or temporary.needs_private_folder(compiled.bound),
            "undo": compiled.bound.undo and compiled.bound.undo.to_json(),
            "trees": None if run.trees is None else run.loosened(run.trees),
            "scope_abstract": not compiled.allows_abstract,
            "masks": masks,
            "guarded": compiled.bound.guarded,
            "folders": compiled.folders,
            "private": compiled.bound.private,
            "stand_ins": {} if audit else stand_ins.by_variable(compiled.bound, masks),
            "warnings": warnings,
        }

    def add_attached(
        self, request: Message, audit: bool, policy: Generation, attachment: Attachment
    ) -> LiveRun:
        """It is on record, and the kernel has its policy, but does not watch its cgroup yet."""
        return self._add(request | {"spools": True}, audit, policy, [], None, attachment)

    def _add(
        self,
        request: Message,
        audit: bool,
        policy: Generation,
        masks: list[tuple[str, str]],
        warden: Duties | None,
        attachment: Attachment | None = None,
    ) -> LiveRun:
        engine, compiled, machine = self._engine, policy.compiled, request["machine"]
        run_id = os.urandom(6).hex()
        if attachment:
            attachment["home"] = killing.spooler_cgroup(run_id).path
            cgroup: cgroups.Cgroup = cgroups.BorrowedCgroup.of(attachment)
        else:
            cgroup = cgroups.Cgroup(f"{request['cgroup']}/{killing.CGROUP_PREFIX}{run_id}")
        with self.lock:
            slots = set(range(abi.MAX_RUNS)) - {run.slot for run in self.live.values()}
            if not slots:
                raise AgentwatchError(f"this installation has {abi.MAX_RUNS} runs already")
            run = LiveRun(
                no=next(self._numbers),
                id=run_id,
                slot=min(slots),
                cgroup=cgroup,
                attachment=attachment,
                machine=machine,
                gids=request["gids"],
                audit=audit,
                trees=None if audit or attachment else generations.landlock_layer(engine, compiled),
                masks={path: generations.covered_name(policy, path) for path, _ in masks},
                warden=warden,
                is_spooled=bool(request.get("spools")) and not engine.feeds.shared,
                agent=request.get("agent"),
                is_exact=bool(warden) or engine.name == "lsm",
                generations={1: policy},
                secrets=SecretTable.fetched(request.get("holder")),
            )
            company = request.get("company_proxies")
            run.proxy = diverting.order(engine, compiled.bound, run.secrets.names, company)
            run.names = HostNames(self._layout, engine, self._journal, run)
            run.start = {
                "no": run.no,
                "id": run.id,
                "name": request["name"],
                "machine": socket.gethostname(),
                "user": request["user"],
                "session": request.get("session"),
                "traceparent": spans.normalised(request.get("traceparent")),
                "command": compiled.redact(list(machine["command"])),
                "cwd": machine["cwd"],
                "policy_sha256": compiled.sha256,
                "engine": engine.name,
                "mode": "audit" if audit else "enforce",
                "started": time.time_ns(),
            } | ({"attached": cgroup.path} if attachment else {})
            self.live[run.no] = run
            try:
                saved.save(self._layout, run)
                offset = generations.install(engine, run, policy)
                engine.runs[run.slot] = abi.RunEntry(no=run.no, policy=offset, nested=1)
                engine.feeds.create(run.no, run.spool(self._layout))
                cgroups.create(*os.path.split(run.own_cgroup.path))
                if not attachment:
                    engine.watch(run.slot, run.cgroup)
                diverting.install(engine, run)
                self._journal.add("run_start", run.start | {"bound": policy.bound}, must=True)
            except BaseException:
                self.forget(run)
                raise
        return run

    def start(self, run: LiveRun, init: int, proxy: Message | None = None) -> None:
        """Opens the run's mounts and starts its resolver. Both end with the daemon, so the next
        one calls this again when it adopts the run."""
        with run.lock:
            if run.view or not run.names:
                return
            run.view = AgentView(init, run.machine["uid"], run.machine["gid"], run.gids)
            if proxy:
                diverting.welcome(self._engine, run, proxy["pid"], proxy["ports"])
            run.names.start(init, run.view.root)
            if run.init != init:
                run.init = init
                saved.save(self._layout, run)
            for policy in run.generations.values():
                if policy.is_partial:
                    late_search.start(self._layout, self._engine, run, policy)

    def reload(self, run: LiveRun, path: str, cwd: str) -> Message:
        try:
            compiled, text, found = _prepare_again(run, path, cwd)
            for check in self.on_reload:
                check(run, compiled)
        except (AgentwatchError, OSError) as error:
            return {"ok": False, "reason": str(error)}
        in_force = run.policy.compiled.bound
        if reason := secret_needs.why_not_reloadable(in_force, compiled.bound, run.secrets.names):
            return {"ok": False, "reason": reason}
        if reason := unwatched.why_not_reloadable(run, compiled.bound):
            return {"ok": False, "reason": reason}
        if reason := diverting.why_not_reloadable(run, compiled.bound):
            return {"ok": False, "reason": reason}
        if reason := generations.why_not_reloadable(run, compiled, found.masks):
            return {"ok": False, "reason": reason}
        self._journal.add("policy", {"sha256": compiled.sha256, "text": text}, must=True)
        with run.lock, wardens.marks_asking_again(self._layout, run):
            if run.ending:
                return {"ok": False, "reason": "the run has ended"}
            policy = generations.generation(run.policy.no + 1, compiled, found.known)
            offset = generations.install(self._engine, run, policy)
            before = run.generations
            # The previous policy stays too: events that it judged may not be stored yet.
            used = {run.policy.no, *(call.generation.no for call in run.calls.values())}
            run.generations = {no: before[no] for no in before if no in used} | {policy.no: policy}
            try:
                saved.save(self._layout, run)
                record = {"run": run.no, "policy_sha256": compiled.sha256, "bound": policy.bound}
                self._journal.add("run_reload", record | {"time": time.time_ns()}, must=True)
            except AgentwatchError:
                run.generations = before
                generations.remove(self._engine, run, policy)
                raise
            self._engine.runs[run.slot].policy = offset
            for no in before.keys() - used:
                generations.remove(self._engine, run, before[no])
        return {"ok": True, "reason": None, "warnings": compiled.bound.warnings}

    def expect_sandbox(self, run: LiveRun, limits: SandboxLimits) -> None:
        """So that the warden no longer takes what it hides for files that every scope may read."""
        if limits in run.policy.compiled.sandboxes:
            return
        with run.lock, wardens.marks_asking_again(self._layout, run):
            if run.ending or len(run.policy.compiled.sandboxes) >= _MAX_SANDBOXES:
                raise AgentwatchError(
                    f"a run keeps the limits of at most {_MAX_SANDBOXES} sandboxes"
                )
            compiled, earlier = run.policy.compiled, run.policy.compiled.sandboxes
            compiled.set_sandboxes(earlier | {limits})
            try:
                offset = generations.put_entry(self._engine, run, run.policy)
            except BaseException:
                compiled.set_sandboxes(earlier)
                raise
            self._engine.runs[run.slot].policy = offset

    def finish(self, run: LiveRun, exit_code: int | None) -> None:
        """Kills what is left of the run, or sets it free if it is attached, and records its end.

        Once that is stored, see `forget`.
        """
        with run.lock:
            if run.ending:
                return
            run.ending = True
        stopping.put_on_record(self._journal, run)
        self._remove_cgroup(run)
        if run.names:
            run.names.settle()
        for finish in self.on_finish:
            finish(run.no)
        self._calls.close_all(run)
        lost = self.lost_by(run)
        record = {"no": run.no, "ended": time.time_ns(), "exit_code": exit_code, "lost": lost}
        self._journal.add("run_end", record, after=self._engine.feeds.place(run.no))
        run.finished.set()

    def lost_by(self, run: LiveRun) -> int:
        return int(self._engine.runs[run.slot].lost)

    def forget(self, run: LiveRun) -> None:
        self._remove_cgroup(run)
        for part in (run.names, run.view):
            if part:
                part.close()
        with self.lock, run.lock:
            run.names = run.view = None
            self.lost += self.lost_by(run)
            for call in list(run.calls.values()):
                self._calls.slots.release(run, call, force=True)
            self._engine.forget(run.slot)
            diverting.release(self._engine, run)
            for no in run.generations:
                self._engine.arena.release((run.no, no))
            saved.discard(self._layout, run.id)
            self.live.pop(run.no, None)
            self.idle_since = time.monotonic()
        for forget in self.on_forget:
            forget(run.id)
        run.gone.set()

    def _remove_cgroup(self, run: LiveRun) -> None:
        if run.attachment:
            self._engine.release(run.slot)
        else:
            self._engine.runs[run.slot].state = abi.KILLED
        try:
            run.own_cgroup.remove()
        except OSError as error:  # a process stuck in the kernel; it cannot run again
            _log.error("cannot remove %s: %s", run.own_cgroup.path, error)


def _prepare_again(run: LiveRun, path: str, cwd: str) -> tuple[Compiled, str, scan.Scan]:
    if not run.attachment:
        compiled, text = generations.prepare(path, cwd, run.machine)
        return compiled, text, scan.scan(compiled.bound)
    if not run.view:
        raise AgentwatchError("the run's files are out of reach")
    document = generations.load_attached(path, cwd)
    compiled, found = generations.prepare_attached(document, run.machine, run.view)
    return compiled, document.text, found
