"""The interpreters that the shim supports. `scripts/pythons` installs them, without agentwatch."""

import sysconfig
from pathlib import Path

import pytest

VERSIONS = ("3.10", "3.11", "3.12", "3.13", "3.14")
NEWEST = VERSIONS[-1]
# As parameters: every version, and those that pytest itself is not running on.
ALL = [pytest.param(version, marks=pytest.mark.framework) for version in VERSIONS]
OTHERS = [each for each in ALL if each.values != (sysconfig.get_python_version(),)]


def interpreter(version):
    path = Path(__file__).parents[2] / f".venv-{version}/bin/python"
    if not path.exists():
        pytest.skip(f"{path} is missing; run scripts/pythons")
    return str(path.parent.resolve() / path.name)
