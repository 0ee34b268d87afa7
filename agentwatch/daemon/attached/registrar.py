"""Makes an existing cgroup a run, looks after it in place of a supervisor, and lets it go."""

import contextlib
import logging
import os
import socket
import struct
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from agentwatch.core.errors import AgentwatchError
from agentwatch.core.layout import Layout
from agentwatch.core.linux import cgroups
from agentwatch.core.linux.credentials import Credentials
from agentwatch.core.wire import Message
from agentwatch.daemon.attached import code_copy, guards, machine, resident, spoolers, terms
from agentwatch.daemon.attached.doors import Door, Listen
from agentwatch.daemon.attached.resident import Resident
from agentwatch.daemon.recording import gaps
from agentwatch.daemon.recording.journal import Journal
from agentwatch.daemon.runs.registry import KILLED_EXIT_CODE, Runs
from agentwatch.daemon.state import generations, saved
from agentwatch.daemon.state.live import Attachment, LiveRun
from agentwatch.kernel import abi, abilities
from agentwatch.kernel.engine import Engine
from agentwatch.policy.compile.compiler import Compiled
from agentwatch.records.operator import OperatorVerb
from agentwatch.sandbox import attached_mounts, namespaces, stop_note
from agentwatch.sandbox.agent_view import AgentView
from agentwatch.store.write.incidents.actions import action_record

_log = logging.getLogger(__name__)

_EMPTY_GRACE = 1.0  # seconds; a service's cgroup is empty between two of its commands
_END_WAIT = 15.0
_SO_NETNS_COOKIE = 71
_ENDED_MEANWHILE = "the run was ended while it was being attached"
_NO_CALLS = "its tool calls cannot reach the daemon"


@dataclass
class _Charge:
    """What this daemon holds for an attached run."""

    spooler: spoolers.SpoolerProcess
    door: Door
    is_open: bool = False
    empty_since: float | None = None


class Registrar:
    def __init__(self, layout: Layout, engine: Engine, journal: Journal, runs: Runs) -> None:
        self._layout, self._engine, self._journal, self._runs = layout, engine, journal, runs
        self._charges: dict[int, _Charge] = {}
        self._under_way: list[cgroups.Cgroup] = []
        self.listen: Listen | None = None  # once the daemon serves
        self.catch_up: Callable[[LiveRun], None] = lambda run: None  # with the kernel's events
        runs.on_finish.append(self._let_go)
        runs.on_reload.append(self._check_reload)

    def attach(self, request: Message, caller: int) -> Message:
        if not self._engine.attachments or self._engine.settings.pid_level == abi.UNKNOWN_LEVEL:
            raise AgentwatchError(
                "the kernel still has the programs of another daemon. Let their runs end, then "
                "restart this one"
            )
        self._end_namesakes(path := os.path.realpath(request["cgroup"]))
        with self._reserved(path) as cgroup:
            try:
                return self._attach(cgroup, request, caller)
            except OSError as error:
                why = error if cgroup.populated() else "its processes have ended"
                raise AgentwatchError(f"cannot attach to {cgroup.path}: {why}") from None

    def _end_namesakes(self, path: str) -> None:
        """After a service's restart, its last run must not take the new one's socket with it."""
        for run in list(self._runs.live.values()):
            if run.attachment and run.cgroup.path == path and not run.cgroup.exists():
                self.tend(run)
                run.finished.wait(_END_WAIT)

    @contextlib.contextmanager
    def _reserved(self, path: str) -> Iterator[cgroups.BorrowedCgroup]:
        with self._runs.lock:
            live = [run for run in self._runs.live.values() if not run.finished.is_set()]
            taken = [(run.cgroup, f"run {run.id}") for run in live if run.cgroup.exists()]
            taken += [(each, "a run that is being attached") for each in self._under_way]
            guards.check(found := cgroups.Cgroup(path), taken)
            cgroup = cgroups.BorrowedCgroup(found.path, found.id, cgroups.boot_id())
            self._under_way.append(cgroup)
        try:
            yield cgroup
        finally:
            self._under_way.remove(cgroup)

    def _attach(self, cgroup: cgroups.BorrowedCgroup, request: Message, caller: int) -> Message:
        engine = self._engine
        main = request.get("pid") or resident.eldest(cgroup, but=caller)
        if main and not cgroup.holds(main):
            raise AgentwatchError(f"process {main} is not in {cgroup.path}")
        one = _resident(main, request, caller)
        document = generations.load_attached(request["policy"], request["cwd"])
        has_own_mounts = bool(main) and not resident.shares_mounts(main, {os.getpid(), 1, caller})
        notes = []
        with contextlib.ExitStack() as on_failure:
            view = AgentView(one.pid, *one.who, root=one.root)
            on_failure.callback(view.close)
            try:
                if has_own_mounts and self._lay_code(one, view):
                    on_failure.callback(attached_mounts.remove_code, view)
            except OSError as error:
                notes.append(f"{_NO_CALLS}, as /run/agentwatch cannot be mounted: {error.strerror}")
            seen, user = machine.describe(self._layout, one, view, cgroup)
            compiled, found = generations.prepare_attached(document, seen.to_json(), view)
            audit = bool(request["audit"]) or compiled.mode == "audit"
            terms.check_host_names(compiled.bound, view, engine.name, audit)
            notes += terms.warnings(compiled.bound, one, cgroup, caller)
            entry = abi.AttachmentEntry(network=_network_cookie(one.pid))
            attachment = Attachment(
                cgroup=cgroup.path,
                id=cgroup.id,
                boot=cgroups.boot_id(),
                home="",
                main=main,
                has_own_mounts=has_own_mounts,
                programs=[],
            )
            self._journal.add(
                "policy", {"sha256": compiled.sha256, "text": document.text}, must=True
            )
            about = {"machine": seen.to_json(), "gids": one.who.groups, "user": user}
            run = self._runs.add_attached(
                request | about, audit, generations.generation(1, compiled, found.known), attachment
            )
            run.view = view
            on_failure.pop_all()
        try:
            self._start(run, one.pid, entry, is_starting="process" in request)
        except BaseException:
            self._runs.finish(run, None)
            raise
        self._note("attach", run, request)
        kills = {compiled.on_forbidden, compiled.on_ungranted} - {"deny", "ask"}
        return {
            "run": run.id,
            "cgroup": cgroup.path,
            "processes": len(set(cgroup.pids()) - {caller}),
            "engine": engine.name,
            "audit": audit,
            "forbidden": abilities.of_attached(engine.name, compiled.on_forbidden in kills),
            "ungranted": abilities.of_attached(engine.name, compiled.on_ungranted in kills),
            "warnings": notes,
        }

    def _lay_code(self, one: Resident, view: AgentView) -> bool:
        packages = code_copy.folder(self._layout.code)
        return attached_mounts.lay_code(view, packages, machine.python_of(one, view))

    def _start(self, run: LiveRun, pid: int, entry: abi.AttachmentEntry, is_starting: bool) -> None:
        """All that the hooks rely on comes first, as the processes are at work meanwhile."""
        assert run.attachment and run.names and run.view and self._engine.attachments
        if run.ending:
            raise AgentwatchError(_ENDED_MEANWHILE)
        charge = self._charge(run)
        run.names.start(pid, run.view.root)
        if not is_starting:
            # They may know their hosts' addresses already, and never ask again.
            granted = terms.named_hosts(run.policy.compiled.bound, granted=True)
            run.names.look_ahead([host for host in granted if "*" not in host])
            entry.since = time.clock_gettime_ns(time.CLOCK_BOOTTIME)
        entry.run, watched = run.no, self._engine.runs[run.slot]
        watched.state, watched.main_pid = abi.RUNNING, run.attachment["main"]
        watched.pid_level = self._engine.settings.pid_level
        run.programs.update(resident.programs(run.cgroup))
        with self._runs.lock, run.lock:
            if run.ending:
                raise AgentwatchError(_ENDED_MEANWHILE)
            self._engine.attachments[run.slot] = entry
            self._engine.watch(run.slot, run.cgroup)
            run.programs.update(programs := resident.programs(run.cgroup))
            run.attachment["programs"] = programs
            saved.save(self._layout, run)
            charge.spooler.keep_up()
            self._open(run, charge)

    def resume(self, run: LiveRun) -> None:
        """For a run that an earlier daemon has left."""
        assert run.attachment
        run.programs.update(run.attachment["programs"])
        if run.ending or not self._engine.cgroups.get(run.cgroup.id):  # it died in an `attach`
            return self._runs.finish(run, None)
        self._charge(run)
        try:
            pid = _any_member(run)
            run.view = AgentView(pid, run.machine["uid"], run.machine["gid"], run.gids)
            if run.names:
                run.names.start(pid, run.view.root)
        except OSError as error:
            if run.cgroup.populated():
                _log.error("run %s cannot look up names, or open calls: %s", run.id, error)

    def detach(self, run: LiveRun, request: Message) -> None:
        if not run.attachment:
            raise AgentwatchError(
                f"run {run.id} was started by `agentwatch run`, and its processes cannot be set "
                "free. End it with `agentwatch stop`"
            )
        if not run.ending and not stop_note.find(run.own_cgroup.path):
            self._note("detach", run, request)
        self._runs.finish(run, None)

    def detach_all(self, request: Message) -> None:
        for run in list(self._runs.live.values()):
            if run.attachment:
                self.detach(run, request)

    def tend(self, run: LiveRun) -> None:
        """At each tick of the daemon."""
        charge = self._charges.get(run.no)
        if not charge or any(each.id == run.cgroup.id for each in list(self._under_way)):
            return
        self._note_unseen(run)
        if self._is_over(run, charge):
            self.catch_up(run)
            is_stopped = stop_note.find(run.own_cgroup.path)
            return self._runs.finish(run, KILLED_EXIT_CODE if is_stopped else run.main_status)
        with run.lock:
            if not run.ending:
                self._open(run, charge)
                try:
                    charge.spooler.keep_up()
                except OSError as error:
                    _log.error("run %s has no spooler: %s", run.id, error)

    def stop_listening(self) -> None:
        self.listen = None
        for charge in list(self._charges.values()):
            charge.door.stop_listening()

    def _check_reload(self, run: LiveRun, compiled: Compiled) -> None:
        if run.attachment and run.view:
            terms.check_host_names(compiled.bound, run.view, self._engine.name, run.audit)

    def _is_over(self, run: LiveRun, charge: _Charge) -> bool:
        """One that was empty at the start waits for processes for as long as it exists."""
        if run.cgroup.populated():
            charge.empty_since = None
            return False
        is_killed = self._engine.runs[run.slot].state == abi.KILLED
        if is_killed or not run.cgroup.exists() or stop_note.find(run.own_cgroup.path):
            return True
        charge.empty_since = charge.empty_since or time.monotonic()
        has_had_any = bool(run.attachment and run.attachment["main"])
        return has_had_any and time.monotonic() - charge.empty_since > _EMPTY_GRACE

    def _charge(self, run: LiveRun) -> _Charge:
        charge = _Charge(spoolers.SpoolerProcess(self._layout, run), Door(self._layout, run))
        return self._charges.setdefault(run.no, charge)

    def _open(self, run: LiveRun, charge: _Charge) -> None:
        if self.listen and run.view and not charge.is_open:
            charge.is_open = True
            try:
                charge.door.open(run.view, self.listen)
            except OSError as error:
                _log.warning("run %s: %s: %s", run.id, _NO_CALLS, error)

    def _note_unseen(self, run: LiveRun) -> None:
        if self._engine.attachments and self._engine.attachments[run.slot].foreign:
            gaps.mark(self._journal, run, "a process made 32-bit syscalls, which are not seen")

    def _let_go(self, no: int) -> None:
        if (run := self._runs.live.get(no)) and run.attachment:
            self._note_unseen(run)
            charge = self._charge(run)
            del self._charges[no]
            charge.spooler.reap()
            _set_free(self._layout, run, charge.door)

    def _note(self, action: OperatorVerb, run: LiveRun, request: Message) -> None:
        who = request.get("operator", "root"), request.get("why")
        self._journal.add(*action_record(action, run.id, *who, run=run.no))


def abandon_all(layout: Layout) -> None:
    """With no daemon, before the programs are unloaded: leaves no process waiting for one."""
    for kept in saved.saved_runs(layout):
        if kept.get("attachment"):
            run = saved.restore(kept)
            run.own_cgroup.remove()
            _set_free(layout, run, Door(layout, run))


def _set_free(layout: Layout, run: LiveRun, door: Door) -> None:
    spoolers.lift_pauses(layout, run.no, run.cgroup)
    door.stop_listening()
    with contextlib.suppress(OSError), contextlib.ExitStack() as stack:  # its mounts may be gone
        view = run.view or stack.enter_context(
            contextlib.closing(AgentView(_any_member(run), 0, 0, []))
        )
        door.close(view)


def _any_member(run: LiveRun) -> int:
    """A process that has the run's namespaces."""
    assert run.attachment
    main = run.attachment["main"]
    if main in run.cgroup.pids():
        return main
    if found := main and resident.eldest(run.cgroup):
        return found
    if run.attachment["has_own_mounts"]:
        raise ProcessLookupError
    return os.getpid()


def _resident(main: int, request: Message, caller: int) -> Resident:
    if "process" in request:
        return resident.starting(main, request["process"], request["root"])
    if main:
        return resident.running(main)
    # For an empty cgroup, whoever asks is the best guess at who will enter it.
    asker = resident.running(caller)._replace(command=tuple(request.get("command") or ()))
    who = Credentials(*request["who"]) if request.get("who") else asker.who
    return asker._replace(who=who, own_uid=who.uid)


def _network_cookie(pid: int) -> int:
    with open(f"/proc/{pid}/ns/net", "rb") as network:
        sock = namespaces.in_network(network.fileno(), socket.socket)
    with sock:
        return int(*struct.unpack("Q", sock.getsockopt(socket.SOL_SOCKET, _SO_NETNS_COOKIE, 8)))
