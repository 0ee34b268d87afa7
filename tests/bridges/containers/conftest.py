import contextlib
import tempfile
from pathlib import Path

import pytest

from tests.support.attaching import Podman
from tests.support.installation import Installation


@pytest.fixture(scope="module")
def site():
    """In a folder with a short name, as podman wants that."""
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        folder.chmod(0o755)
        installation = Installation(folder)
        stack.callback(installation.close)
        podman = stack.enter_context(contextlib.closing(Podman(folder / "p", installation)))
        yield installation.start(), podman


@pytest.fixture
def aw(site):
    installation, _ = site
    yield installation
    assert "Traceback" not in installation.log()


@pytest.fixture
def podman(site):
    _, podman = site
    yield podman
    podman.clear()
