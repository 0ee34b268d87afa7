import contextlib

import pytest

from tests.support.attaching import Plots
from tests.support.listeners import Listener


@pytest.fixture
def plots():
    with contextlib.closing(Plots()) as plots:
        yield plots


@pytest.fixture
def ports():
    """One that the policies grant, and one that they forbid."""
    with contextlib.closing(Listener()) as good, contextlib.closing(Listener()) as bad:
        yield good.port, bad.port
