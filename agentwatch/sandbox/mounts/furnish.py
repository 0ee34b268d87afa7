"""The files as a run sees them. Init builds this, in a mount namespace of its own."""

import contextlib
import os
from collections.abc import Iterable, Iterator

from agentwatch.core.errors import AgentwatchError
from agentwatch.core.layout import (
    DEFAULT_STATE_DIR,
    PACKAGE,
    RUN_PYTHON,
    RUN_ROOT,
    RUN_SOCKET,
    RUN_STAND_INS,
    RUN_TMP,
)
from agentwatch.core.linux import mountinfo, syscalls
from agentwatch.core.linux.syscalls import MS_NODEV, MS_NOEXEC, MS_NOSUID, mount
from agentwatch.core.paths import ancestors, beneath, outermost
from agentwatch.core.wire import Message
from agentwatch.sandbox.mounts import archive, hazards, mount_api, private_folders, terminals
from agentwatch.sandbox.mounts.covers import Covers
from agentwatch.sandbox.mounts.placeholder_copies import PlaceholderCopies
from agentwatch.sandbox.plan import STARTUP_ARCHIVE, Plan

# glibc asks these services before DNS, and they would look up any name on the run's behalf.
_NAME_SERVICES = ("/run/nscd", "/run/systemd/resolve", "/run/avahi-daemon")
_MAX_SYMLINKS = 40


def build(plan: Plan, run: Message, guarded: list[str]) -> PlaceholderCopies:
    """`run` is the daemon's answer to `prepare`."""
    masks = run["masks"]
    # A System V segment is no file, so no hook would see it. The run gets its own.
    syscalls.unshare(syscalls.CLONE_NEWNS | syscalls.CLONE_NEWIPC)
    # Before any mount: the machine's mounts still reach the run, but none travels back.
    mount(None, "/", flags=syscalls.MS_REC | syscalls.MS_SLAVE)
    table = mountinfo.read()
    os.umask(0)
    mount("proc", "/proc", "proc", MS_NOSUID | MS_NODEV | MS_NOEXEC)
    _furnish(plan)
    _write_stand_ins(run.get("stand_ins", {}))
    if plan.wiring:
        from agentwatch.sandbox.mounts import agent_files

        agent_files.lay(plan.wiring)
    if run.get("authority"):
        from agentwatch.sandbox.mounts import trust

        trust.lay(plan, run["authority"])
    private_folders.cover(run.get("private", ()), plan.who)
    terminals.separate(table)
    for folder in _NAME_SERVICES:
        _remove_sockets(folder)

    def everywhere(paths: Iterable[str]) -> set[str]:
        names = {name for path in paths for name in (path, *mountinfo.aliases(path, table))}
        return {name for name in names if not beneath(name, RUN_ROOT)}

    states = everywhere({plan.layout.root, os.path.realpath(DEFAULT_STATE_DIR)})
    frozen = everywhere(
        {step for path in guarded for step in _symlinks_and_end(path)}
        | {path for path, kind in masks if kind == "readonly"}
    )
    hidden = everywhere(path for path, kind in masks if kind != "readonly") | states
    for path in hidden:
        if beneath(plan.cwd, path):
            raise AgentwatchError(
                f"the working folder lies in {path}, which the run may not read. "
                "Work elsewhere, or take that forbid out of the policy"
            )
    hidden |= everywhere(hazards.to_hide(table))

    covers = Covers(RUN_ROOT + "/covers", plan.who)
    sources = {file: everywhere([file.path]) for file in plan.covered}
    covers.pin(_folders_above(filter(os.path.lexists, frozen.union(states, *sources.values()))))
    for path in outermost(frozen.union(hazards.to_freeze(table))):
        covers.freeze(path)
    copies = PlaceholderCopies(RUN_ROOT + "/covers/copies")
    for file, names in sources.items():
        copies.lay(file, (name for name in names if not any(beneath(name, top) for top in hidden)))
    for path in outermost(hidden):
        covers.hide(path)
    covers.close()
    _seal(RUN_ROOT)
    return copies


def _furnish(plan: Plan) -> None:
    """Fill RUN_ROOT with the daemon's socket, the shim and a private temporary folder."""
    with _located(plan.layout.socket_dir) as sockets, _located(PACKAGE) as package:
        os.makedirs(RUN_ROOT, 0o755, exist_ok=True)
        mount("agentwatch", RUN_ROOT, "tmpfs", MS_NOSUID | MS_NODEV, "mode=755")
        os.mkdir(RUN_PYTHON, 0o755)
        for source, place in (
            (sockets, os.path.dirname(RUN_SOCKET)),
            (package, RUN_PYTHON + "/agentwatch"),
        ):
            os.mkdir(place, 0o755)
            with _located(place) as target:
                mount_api.bind(source, target)
    startup = _read(PACKAGE + "/shim/_sitecustomize.py")
    _write(STARTUP_ARCHIVE, archive.of_one("sitecustomize.py", startup))
    os.mkdir(RUN_TMP, 0o700)
    owner = f"mode=700,uid={plan.who.uid},gid={plan.who.gid}"
    mount("agentwatch", RUN_TMP, "tmpfs", MS_NOSUID | MS_NODEV, owner)


def _write_stand_ins(contents: dict[str, str | None]) -> None:
    for name, text in contents.items():
        if text is not None:
            os.makedirs(RUN_STAND_INS, 0o755, exist_ok=True)
            _write(f"{RUN_STAND_INS}/{name}", os.fsencode(text))


def _remove_sockets(folder: str) -> None:
    """Leave only a service's .conf files. Clients then find it absent, which is no breach."""
    if not os.path.isdir(folder):
        return
    kept = {
        entry.path: _read(entry.path)
        for entry in os.scandir(folder)
        if entry.name.endswith(".conf") and entry.is_file(follow_symlinks=False)
    }
    mount("agentwatch", folder, "tmpfs", MS_NOSUID | MS_NODEV | MS_NOEXEC, "mode=755")
    for path, content in kept.items():
        _write(path, content)
    _seal(os.path.realpath(folder))


def _symlinks_and_end(path: str) -> list[str]:
    """Every name that decides where `path` leads: each symlink on the way, then the file."""
    links: list[str] = []
    here, ahead = "/", path.split("/")
    while ahead and len(links) < _MAX_SYMLINKS:
        step = os.path.normpath(os.path.join(here, ahead.pop(0)))
        try:
            target = os.readlink(step)
        except OSError:
            here = step
            continue
        links.append(step)
        here, ahead = "/" if target.startswith("/") else here, target.split("/") + ahead
    return links if ahead else [*links, here]


def _folders_above(paths: Iterable[str]) -> list[str]:
    return sorted({folder for path in paths for folder in ancestors(path)} - {"/"})


@contextlib.contextmanager
def _located(path: str) -> Iterator[int]:
    fd = mount_api.locate(path)
    try:
        yield fd
    finally:
        os.close(fd)


def _seal(path: str) -> None:
    with _located(path) as top:
        mount_api.seal(top)


def _read(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read()


def _write(path: str, content: bytes) -> None:
    with open(path, "wb") as file:
        os.fchmod(file.fileno(), 0o644)
        file.write(content)
