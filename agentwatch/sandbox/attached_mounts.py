"""Puts the shim and the daemon's socket among the mounts of a process that is already there.

That process may be hostile and at work, so all goes by descriptor and no symlink leaves its root.
"""

import contextlib
import errno
import os
from collections.abc import Callable

from agentwatch.core.layout import (
    PACKAGE,
    RUN_COMMAND,
    RUN_PYTHON,
    RUN_ROOT,
    RUN_SOCKET,
    Layout,
)
from agentwatch.core.linux import credentials, syscalls
from agentwatch.core.threads import on_new_thread
from agentwatch.sandbox.agent_view import AgentView
from agentwatch.sandbox.mounts import archive, mount_api
from agentwatch.sandbox.plan import STARTUP_ARCHIVE

_TIME_LIMIT = 20.0
_UMOUNT_NOFOLLOW = 0x8
_FOLDER = os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW
_PYTHON = os.path.relpath(RUN_PYTHON, RUN_ROOT)
_SOCKETS = os.path.relpath(os.path.dirname(RUN_SOCKET), RUN_ROOT)
_BIN = os.path.relpath(os.path.dirname(RUN_COMMAND), RUN_PYTHON)
# click lies beside it, where it hides no other program's copy.
_COMMAND = f"""
import sys

sys.dont_write_bytecode = True
sys.path.insert(1, {RUN_PYTHON!r})
from agentwatch.cli.main import main

main()
"""


def lay_code(view: AgentView, packages: str, python: str | None) -> bool:
    """`packages` is a folder with agentwatch and click. False if they are there already.

    They stay after a `detach`, as imports may still need them.
    """
    if _has_code(view):
        return False
    with contextlib.ExitStack() as stack:
        keep = _keeper(stack)
        top, code = keep(mount_api.new_tmpfs()), keep(mount_api.new_tmpfs())
        sources = {"agentwatch": f"{packages}/agentwatch", f"{_BIN}/click": f"{packages}/click"}
        trees = {name: keep(_copy_of(path)) for name, path in sources.items()}
        _mkdir(_PYTHON, top)
        for name in (_BIN, *trees):
            _mkdir(name, code)
        _write(STARTUP_ARCHIVE, _startup(), 0o644, code)
        _write(
            RUN_COMMAND, os.fsencode(f"#!{python or '/usr/bin/env python3'}{_COMMAND}"), 0o755, code
        )
        mount_api.seal(code)
        place = keep(make_folder(view.root, RUN_ROOT))

        def lay() -> None:
            mount_api.put(top, place)
            mount_api.put(code, keep(os.open(_PYTHON, _FOLDER, dir_fd=top)))
            for name, tree in trees.items():
                mount_api.put(tree, keep(os.open(name, _FOLDER, dir_fd=code)))

        _among_its_mounts(view, lay)
        if os.path.exists(RUN_ROOT) and os.path.samestat(os.stat(RUN_ROOT), os.fstat(top)):
            remove_code(view)
            raise OSError(errno.EBUSY, "mounts in its /run also appear in the machine's")
    return True


def remove_code(view: AgentView) -> None:
    _unmount(view, *os.path.split(RUN_ROOT))


def lay_socket(view: AgentView, layout: Layout) -> None:
    if not _has_code(view):  # then that folder may be the machine's own
        raise OSError(errno.ENOENT, f"{RUN_ROOT} is not mounted")
    with contextlib.ExitStack() as stack:
        keep = _keeper(stack)
        tree, top = keep(_copy_of(layout.socket_dir)), keep(_locate(view.root, RUN_ROOT))
        with contextlib.suppress(FileExistsError):
            os.mkdir(_SOCKETS, dir_fd=top)
        place = keep(os.open(_SOCKETS, _FOLDER, dir_fd=top))
        if not os.path.samestat(os.fstat(place), os.fstat(tree)):
            _among_its_mounts(view, lambda: mount_api.put(tree, place))


def remove_socket(view: AgentView) -> None:
    _unmount(view, RUN_ROOT, _SOCKETS)
    with contextlib.ExitStack() as stack:
        os.rmdir(_SOCKETS, dir_fd=_keeper(stack)(_locate(view.root, RUN_ROOT)))


def lay_startup(root: int) -> None:
    """As a plain file, for the machine's own mounts. It loads whichever agentwatch a Python has."""
    with contextlib.ExitStack() as stack:
        folder = _keeper(stack)(make_folder(root, RUN_PYTHON))
        draft = f"{STARTUP_ARCHIVE}.{os.urandom(6).hex()}"
        _write(draft, _startup(), 0o644, folder)
        names = map(os.path.basename, (draft, STARTUP_ARCHIVE))
        os.rename(*names, src_dir_fd=folder, dst_dir_fd=folder)


def make_folder(root: int, path: str) -> int:
    """A descriptor of it. Those above are made too."""
    with contextlib.suppress(FileNotFoundError):
        return _locate(root, path)
    above, name = os.path.split(path)
    with contextlib.ExitStack() as stack:
        folder = _keeper(stack)(make_folder(root, above))

        def make() -> None:
            """As the owner of the folder above, as a user namespace may not know root."""
            syscalls.unshare(syscalls.CLONE_FS)
            os.umask(0)
            credentials.own_files_as(os.fstat(folder).st_uid, os.fstat(folder).st_gid)
            os.mkdir(name, 0o755, dir_fd=folder)

        with contextlib.suppress(FileExistsError):
            on_new_thread(make, _TIME_LIMIT)
    return _locate(root, path)


def remove_files(root: int, socket: str) -> None:
    """Of a run in the machine's own mounts. What such runs share goes with the last.

    Before that, this raises OSError once the run's own are gone.
    """
    folder = os.path.dirname(socket)
    steps = (socket, folder, os.path.dirname(folder), STARTUP_ARCHIVE, RUN_PYTHON)
    with contextlib.ExitStack() as stack:
        for path in steps:
            above, name = os.path.split(path)
            remove = os.unlink if path in (socket, STARTUP_ARCHIVE) else os.rmdir
            with contextlib.suppress(FileNotFoundError):
                remove(name, dir_fd=_keeper(stack)(_locate(root, above)))


def _has_code(view: AgentView) -> bool:
    return view.visit(lambda: os.path.lexists(RUN_COMMAND))


def _startup() -> bytes:
    with open(PACKAGE + "/shim/_sitecustomize.py", "rb") as source:
        return archive.of_one("sitecustomize.py", source.read())


def _keeper(stack: contextlib.ExitStack) -> Callable[[int], int]:
    def keep(fd: int) -> int:
        stack.callback(os.close, fd)
        return fd

    return keep


def _locate(root: int, path: str) -> int:
    resolve = mount_api.RESOLVE_IN_ROOT | mount_api.RESOLVE_NO_MAGICLINKS
    return mount_api.open_resolving(path, os.O_PATH | os.O_DIRECTORY, resolve, root)


def _copy_of(path: str) -> int:
    with contextlib.ExitStack() as stack:
        return mount_api.copy(_keeper(stack)(os.open(path, os.O_PATH)))


def _mkdir(name: str, folder: int) -> None:
    os.mkdir(name, dir_fd=folder)
    os.chmod(name, 0o755, dir_fd=folder)


def _write(path: str, content: bytes, mode: int, code: int) -> None:
    name = os.path.relpath(path, RUN_PYTHON)
    with open(os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, dir_fd=code), "wb") as file:
        os.fchmod(file.fileno(), mode)
        file.write(content)


def _unmount(view: AgentView, above: str, name: str) -> None:
    with contextlib.ExitStack() as stack:
        folder = _keeper(stack)(_locate(view.root, above))

        def unmount() -> None:
            os.fchdir(folder)
            syscalls.umount(name, syscalls.MNT_DETACH | _UMOUNT_NOFOLLOW)

        _among_its_mounts(view, unmount)


def _among_its_mounts(view: AgentView, action: Callable[[], None]) -> None:
    def visit() -> None:
        syscalls.unshare(syscalls.CLONE_FS)
        syscalls.setns(view.namespace, syscalls.CLONE_NEWNS)
        action()

    on_new_thread(visit, _TIME_LIMIT)
