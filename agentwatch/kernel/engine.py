"""A loaded engine, reached through its pins. It is the same whether fresh or adopted."""

import contextlib
import os

from agentwatch.core.errors import AgentwatchError
from agentwatch.core.linux.cgroups import Cgroup
from agentwatch.kernel import abi, libbpf, loader, questions, traffic, upload
from agentwatch.kernel.arena import Arena
from agentwatch.kernel.egress import diversion
from agentwatch.kernel.events.feeds import Feeds
from agentwatch.kernel.hooks import perf
from agentwatch.kernel.hooks.preemption import SPARE
from agentwatch.kernel.maps import HashMap, shared_array
from agentwatch.policy.tables import NOT_PUBLIC, Bit, Target, TargetKind

_CGROUP_ATTACH_TYPES = {
    "bind4": 8,
    "bind6": 9,
    "connect4": 10,
    "connect6": 11,
    "sendmsg4": 14,
    "sendmsg6": 15,
    "recvmsg4": 19,
    "recvmsg6": 20,
    "getpeername4": 29,
    "getpeername6": 30,
    "sock_release": 34,
}
_MAX_CGROUP_LEVEL = 31


class Engine:
    def __init__(self, pins: str) -> None:
        self._pins = pins
        fds = {name: libbpf.pinned(f"{pins}/maps/{name}") for name in loader.MAPS}
        self.programs = loader.programs(pins)
        self._fds = [*fds.values(), *self.programs.values()]
        self.settings = shared_array(fds["settings"], abi.EngineSettings, 1)[0]
        self.runs = shared_array(fds["runs"], abi.RunEntry, abi.MAX_RUNS)
        self.calls = shared_array(fds["calls"], abi.CallEntry, abi.MAX_CALLS)
        self.arena = Arena(fds["arena"])
        self.feeds = Feeds(pins)
        self.cgroups = HashMap(fds["cgroups"], "Q", "I")
        self.tasks = HashMap(fds["tasks"], "Q", abi.TASK)
        self.threads = HashMap(fds["threads"], "II", "Q")
        self.servers = HashMap(fds["servers"], "II", "II")
        self.braked = HashMap(fds["braked"], "I", "I")
        self.known = HashMap(fds["known"], abi.FILE_KEY, abi.KNOWN_FILE)
        self.labels = HashMap(fds["labels"], abi.FILE_KEY, abi.FILE_LABELS)
        self.hosts = HashMap(fds["hosts"], abi.HOST_KEY, "Q")
        self.own = HashMap(fds["own"], abi.HOST_KEY, "Q")
        self.askers = HashMap(fds["askers"], "II", abi.ASKER)
        self._connections = HashMap(fds["connections"], "Q", abi.CONNECTION)
        self.attachments = None  # which the first release's programs lack
        if os.path.exists(path := f"{pins}/maps/attachments"):
            self._fds.append(libbpf.pinned(path))
            self.attachments = shared_array(self._fds[-1], abi.AttachmentEntry, abi.MAX_RUNS)
        self.flows: traffic.FlowTable | None = None
        self._hooks = _CGROUP_ATTACH_TYPES
        if (flows := traffic.open_map(pins)) is not None:
            self._fds.append(flows)
            self.flows = traffic.FlowTable(flows)
            self._hooks = _CGROUP_ATTACH_TYPES | traffic.ATTACH_TYPES
        of_proxies = diversion.open_maps(pins)
        self._fds += of_proxies
        self.diversions = diversion.Diversions(*of_proxies) if of_proxies else None
        self._levels: dict[int, int] = {}
        self.has_judge = questions.is_pinned(pins)
        self.pending = questions.pending_entries(pins) if self.has_judge else None
        self._of_wardens: list[HashMap] = []
        for name in loader.WARDEN_MAPS if self.has_judge else ():
            self._fds.append(libbpf.pinned(f"{pins}/{questions.PIN_FOLDER}/{name}"))
            self._of_wardens.append(HashMap(self._fds[-1], abi.FILE_KEY, ""))
        self.attached = bool(os.listdir(f"{pins}/links"))
        if self.settings.not_public:
            self.arena.adopt(self.settings.not_public, "engine")
        else:
            ranges = [Target(TargetKind.NETWORK, Bit.ALLOW_CONNECT, network=n) for n in NOT_PUBLIC]
            self.settings.not_public = self.arena.put(upload.pack_targets(ranges), "engine")
            self.settings.not_public_count = len(ranges)

    @property
    def variant(self) -> str:
        """One of `abi.ENGINES`."""
        return abi.ENGINES[int(self.settings.engine)]

    @property
    def name(self) -> str:
        return "lsm" if self.variant == "fmod_ret" else self.variant

    def attach(self) -> None:
        """Only while a run exists: every process on the machine pays a little for these hooks."""
        for name, fd in sorted(self.programs.items(), key=lambda p: p[0].endswith(SPARE)):
            kind, _, hook = name.partition("-")
            path = f"{self._pins}/links/{name}"
            if kind != "cgroup" and not os.path.exists(path):
                if kind == "tp":
                    link = perf.attach(fd, "raw_syscalls/sys_exit")
                else:
                    tracepoint = hook.removesuffix(SPARE) if kind == "raw_tp" else None
                    link = libbpf.attach_tracing(fd, tracepoint)
                try:
                    libbpf.pin(link, path)
                finally:
                    os.close(link)
        self.attached = True

    def detach(self) -> None:
        for name in os.listdir(f"{self._pins}/links"):
            os.unlink(f"{self._pins}/links/{name}")
        self.attached = False

    def watch(self, slot: int, cgroup: Cgroup) -> None:
        """The first task to enter the cgroup becomes the main process of the run in `slot`.

        If the slot has an attachment, every task there becomes the run's, until `release`.
        """
        if cgroup.level > _MAX_CGROUP_LEVEL:
            raise AgentwatchError(f"{cgroup.path} lies deeper than {_MAX_CGROUP_LEVEL} cgroups")
        self.attach()
        self._hook(cgroup, self._hooks, _links_of(slot) if self._is_attached(slot) else None)
        self.cgroups.put((cgroup.id,), (slot,))
        self.keep_watching(slot, cgroup.level)
        self.settings.cgroup_levels |= 1 << cgroup.level

    def divert(self, cgroup: Cgroup) -> None:
        """After `watch`, so that the real destination is judged before it is replaced."""
        self._hook(cgroup, diversion.ATTACH_TYPES)

    def _hook(self, cgroup: Cgroup, hooks: dict[str, int], links: str | None = None) -> None:
        """For as long as the cgroup lasts, or else the pins whose names begin with `links`."""
        with contextlib.ExitStack() as stack:
            folder = os.open(cgroup.path, os.O_RDONLY | os.O_DIRECTORY)
            stack.callback(os.close, folder)
            for hook, attach_type in hooks.items():
                program = self.programs[f"cgroup-{hook}"]
                if links is None:
                    libbpf.attach_cgroup(program, folder, attach_type)
                else:
                    link = libbpf.link_cgroup(program, folder, attach_type)
                    stack.callback(os.close, link)
                    libbpf.pin(link, f"{self._pins}/links/{links}{hook}")

    def _is_attached(self, slot: int) -> bool:
        return bool(self.attachments and self.attachments[slot].run)

    def release(self, slot: int) -> None:
        """Lets go of an attached run's processes and sockets, which may live on."""
        run = self.runs[slot]
        run.state = abi.RELEASED
        self._unwatch(slot)
        for name in os.listdir(f"{self._pins}/links"):
            if name.startswith(_links_of(slot)):
                libbpf.unlink(f"{self._pins}/links/{name}")
        # Again, as a walk may miss an entry, and a fork that was under way may add one.
        while self._drop_tasks(run.no) or self._drop_tasks(run.no):
            pass
        run.tasks = 0
        for key in [key for key in self._connections if self._connections.get(*key) == (run.no,)]:
            self._connections.discard(*key)

    def _drop_tasks(self, run_no: int) -> bool:
        found = {key: task for key, task in self._tasks_by_key() if task.run == run_no}
        for key, task in found.items():
            self.tasks.discard(*key)
            self.threads.discard(task.pid, task.inner_tid)
            self.threads.discard(~run_no & 0xFFFFFFFF, task.tid)  # as `by_tid` in ebpf/scope.h
        return bool(found)

    def _unwatch(self, slot: int) -> None:
        for (cgroup,) in list(self.cgroups):
            if self.cgroups.get(cgroup) == (slot,):
                self.cgroups.discard(cgroup)

    def keep_watching(self, slot: int, level: int) -> None:
        self._levels[slot] = level

    def forget(self, slot: int) -> None:
        """Drops all that the kernel holds of a run whose processes are gone."""
        run = self.runs[slot]
        if self.attachments and self.attachments[slot].run:
            self.release(slot)
            self.attachments[slot] = abi.AttachmentEntry()
        self._unwatch(slot)
        for table in (self.known, self.labels, self.hosts, self.own, self.servers, self.askers):
            table.discard_all(run.no)
        for table in self._of_wardens:
            table.discard_all(run.no)
        self.feeds.drop(run.no)
        if self.diversions:
            self.diversions.forget(slot)
        if self.pending:
            self.pending[slot] = questions.PendingEntry()
        self._levels.pop(slot, None)
        self.settings.cgroup_levels = sum(1 << level for level in set(self._levels.values()))
        self.runs[slot] = abi.RunEntry()

    def task(self, pid: int, inner_tid: int) -> abi.Task | None:
        key = self.threads.get(pid, inner_tid)
        found = self.tasks.get(*key) if key else None
        return abi.Task._make(found) if found else None

    def all_tasks(self) -> list[abi.Task]:
        return [task for _, task in self._tasks_by_key()]

    def _tasks_by_key(self) -> list[tuple[tuple[int, ...], abi.Task]]:
        found = ((key, self.tasks.get(*key)) for key in self.tasks)
        return [(key, abi.Task._make(task)) for key, task in found if task]

    def close(self) -> None:
        for fd in self._fds:
            with contextlib.suppress(OSError):
                os.close(fd)
        self._fds.clear()
        self.feeds.close()


def _links_of(slot: int) -> str:
    return f"run-{slot}-"
