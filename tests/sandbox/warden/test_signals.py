"""A signal that comes before a hold is received must not fail an honest program with EINTR."""

import sys

import pytest

from tests.sandbox.warden.conftest import PROGRAMS

pytestmark = [pytest.mark.kernel, pytest.mark.slow]

COMMANDS = {
    "python": [sys.executable, PROGRAMS / "churn.py"],
    "dash": ["dash", PROGRAMS / "churn.sh"],
    "bash": ["bash", PROGRAMS / "churn.sh"],
    "make": ["make", "-s", "-j8", "-f", PROGRAMS / "churn.mk"],
    "node": ["node", PROGRAMS / "churn.js"],
    "go": ["go", "run", PROGRAMS / "churn.go"],
    "java": ["java", "-XX:-UsePerfData", PROGRAMS / "Churn.java"],
}


@pytest.mark.parametrize("name", COMMANDS)
def test_a_program_under_signals_meets_no_error(aw, work, name):
    done = aw.run(None, *COMMANDS[name], env={"HOME": str(work), "GOTELEMETRY": "off"})
    assert done.returncode == 0, done.stderr
    assert "Interrupted" not in done.stderr
    assert int(done.stdout) >= 50  # signals that it got
