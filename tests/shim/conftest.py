import os
import sys
from pathlib import Path

import pytest

from tests.support import llm, pythons


@pytest.fixture
def programs():
    return Path(__file__).with_name("programs")


@pytest.fixture(params=["own", *pythons.OTHERS])
def python(request):
    """Each supported Python, with no agentwatch installed in it."""
    if request.param == "own":
        return os.path.realpath(sys.executable)
    return pythons.interpreter(request.param)


@pytest.fixture(params=pythons.ALL)
def stocked_python(request):
    """The same, with the packages of tests/requirements/pythons.txt."""
    return pythons.interpreter(request.param)


@pytest.fixture
def on_loop(programs):
    """The command that runs a program on `asyncio`, on `uvloop`, or on a version's asyncio."""

    def command(program, loop):
        if loop in pythons.VERSIONS:
            return [pythons.interpreter(loop), programs / program, "asyncio"]
        python = llm.interpreter() if loop == "uvloop" else os.path.realpath(sys.executable)
        return [python, programs / program, loop]

    return command
