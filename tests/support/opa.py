"""A real OPA server, on loopback. `scripts/setup` takes it from conda-forge."""

import contextlib
import shutil
import socket
import subprocess
from pathlib import Path

import httpx
import pytest

from tests.support.installation import PATIENCE, until

PROGRAM = shutil.which("opa", path=Path(__file__).parents[2] / ".cache/opa/bin") or shutil.which(
    "opa"
)
needs_opa = pytest.mark.skipif(not PROGRAM, reason="needs `opa`, or micromamba to install it")


@contextlib.contextmanager
def serving(*files):
    """Gives its URL."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    options = ["--server", "--skip-version-check", "--log-level=error", f"--addr={address}"]
    with subprocess.Popen([PROGRAM, "run", *options, *files], env={}) as server:

        def is_up():
            assert server.poll() is None
            with contextlib.suppress(httpx.TransportError):
                return httpx.get(f"http://{address}/health", trust_env=False).is_success

        try:
            until(is_up, "OPA")
            yield f"http://{address}"
        finally:
            server.kill()
            server.wait(PATIENCE)
