"""The code that attached runs get mounted. It is a copy in the state folder, as they may outlive
the daemon's own files: a container's go with it."""

import functools
import hashlib
import os
import shutil
import tempfile
import threading

import click

from agentwatch.core.layout import PACKAGE
from agentwatch.core.linux import cgroups

_SOURCES = {"agentwatch": PACKAGE, "click": os.path.dirname(click.__file__)}
_lock = threading.Lock()


def folder(copies: str) -> str:
    """It holds both packages. Copies from before the last boot are in no use, and are removed."""
    path = f"{copies}/{cgroups.boot_id()}-{_digest()}"
    with _lock:
        if not os.path.isdir(path):
            os.makedirs(copies, 0o700, exist_ok=True)
            for name in os.listdir(copies):
                if not name.startswith(cgroups.boot_id()):
                    shutil.rmtree(f"{copies}/{name}")
            draft = tempfile.mkdtemp(dir=copies)
            for name, source in _SOURCES.items():
                shutil.copytree(source, f"{draft}/{name}", ignore=shutil.ignore_patterns("objects"))
            os.rename(draft, path)
    return path


@functools.cache
def _digest() -> str:
    digest = hashlib.sha256()
    for source in _SOURCES.values():
        for above, _, names in sorted(os.walk(source)):
            for path in sorted(f"{above}/{name}" for name in names if name.endswith(".py")):
                status = os.stat(path)
                digest.update(repr((path, status.st_size, status.st_mtime_ns)).encode())
    return digest.hexdigest()[:16]
