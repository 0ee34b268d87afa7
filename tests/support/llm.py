"""Real agent frameworks against a scripted LLM, in a network that has only loopback."""

import contextlib
import ctypes
import fcntl
import os
import socket
import struct
import threading
from collections.abc import Iterator
from pathlib import Path

import pytest

from examples.crew.scripted_llm import PORT, ScriptedLLM, Scripts

REPOSITORY = Path(__file__).parents[2]
EXAMPLE = REPOSITORY / "examples/crew"

ENVIRONMENT = {
    "OPENAI_BASE_URL": f"http://127.0.0.1:{PORT}/v1",
    "OPENAI_API_KEY": "scripted",
    "NO_PROXY": "*",
    "no_proxy": "*",
    "CREWAI_DISABLE_TELEMETRY": "true",
    "CREWAI_DISABLE_VERSION_CHECK": "true",
    "CREWAI_TRACING_ENABLED": "false",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_OFFLINE": "1",
    "LANGSMITH_TRACING": "false",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "OTEL_SDK_DISABLED": "true",
}

_CLONE_NEWNET = 0x40000000
_SIOCSIFFLAGS = 0x8914
_IFF_UP = 1


def interpreter(name: str = "agents") -> str:
    """The Python of an environment that holds frameworks, and no agentwatch."""
    variable = f"AGENTWATCH_TEST_{name.upper()}_PYTHON"
    path = os.environ.get(variable) or str(REPOSITORY / f".venv-{name}/bin/python")
    if not os.path.exists(path):
        pytest.skip(f"{path} is missing; run scripts/setup, or set {variable}")
    return os.path.abspath(path)


@contextlib.contextmanager
def loopback_only() -> Iterator[None]:
    """Move this thread, and so the processes that it starts, to a new network namespace."""
    libc = ctypes.CDLL(None, use_errno=True)
    with open("/proc/thread-self/ns/net") as home:
        if libc.unshare(_CLONE_NEWNET):
            raise OSError(ctypes.get_errno(), "cannot make a network namespace")
        try:
            with socket.socket() as sock:
                fcntl.ioctl(sock, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))
            yield
        finally:
            if libc.setns(home.fileno(), _CLONE_NEWNET):
                raise OSError(ctypes.get_errno(), "cannot leave the network namespace")


@contextlib.contextmanager
def serving(scripts: Scripts, port: int = PORT) -> Iterator[ScriptedLLM]:
    with ScriptedLLM(scripts, port) as server:
        thread = threading.Thread(target=server.serve_forever, args=(0.02,))
        thread.start()
        try:
            yield server
        finally:
            server.shutdown()
            thread.join()


@contextlib.contextmanager
def scripted_llm(scripts: Scripts) -> Iterator[ScriptedLLM]:
    """Runs that start inside this block reach the LLM and nothing else. Give them ENVIRONMENT."""
    with loopback_only(), serving(scripts) as server:
        yield server
