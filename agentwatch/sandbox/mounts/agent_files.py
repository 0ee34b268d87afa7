"""Lays a coding agent's wiring into the run's own folder."""

import os
import shutil

from agentwatch.core.errors import AgentwatchError
from agentwatch.core.layout import RUN_AGENTS, RUN_LINK
from agentwatch.sandbox.mounts import mount_api
from agentwatch.sandbox.plan import Wiring


def lay(wiring: Wiring) -> None:
    folder = f"{RUN_AGENTS}/{wiring.agent}"
    _make(folder + "/bin")
    try:
        shutil.copyfile(wiring.link, RUN_LINK)
    except FileNotFoundError:
        raise AgentwatchError(
            f"{wiring.link} is missing, so no coding agent can be wired. This agentwatch was built "
            "on another kind of machine; install it from its source here"
        ) from None
    os.chmod(RUN_LINK, 0o755)
    for name in wiring.names:  # no symlinks, which agents resolve
        os.link(RUN_LINK, f"{folder}/{name}")
    for name, text in wiring.files.items():
        _write(f"{folder}/{name}", text)
    for path, name in wiring.covers.items():
        _write(f"{folder}/{name}/program", "")
        _show(path, f"{folder}/{name}/program")
        _show(f"{folder}/{name}/cover", path)


def _make(folder: str) -> None:
    """`os.makedirs` would leave the folders above it open to all, as there is no umask here."""
    if not os.path.isdir(folder):
        _make(os.path.dirname(folder))
        os.mkdir(folder, 0o755)


def _write(path: str, text: str) -> None:
    _make(os.path.dirname(path))
    with open(path, "wb") as file:
        os.fchmod(file.fileno(), 0o755 if text.startswith("#!") else 0o644)
        file.write(os.fsencode(text))


def _show(source: str, place: str) -> None:
    fds = [mount_api.locate(source), mount_api.locate(place)]
    try:
        mount_api.bind(*fds)
    finally:
        for fd in fds:
            os.close(fd)
