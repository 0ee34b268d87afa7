"""Everyday commands give in a run what they give alone, and log no breach and no alert."""

import os
import re
from pathlib import Path
from typing import NamedTuple

import pytest

pytestmark = [pytest.mark.kernel, pytest.mark.slow]

_HEADING = re.compile(r"(.+?)(?: in (~\S+))?(?: with (\w+)=(\S+))?(, cold)?")


class Everyday(NamedTuple):
    script: str
    folder: str
    cold: bool
    env: dict


def _read(name):
    _, *sections = re.split(r"(?m)^## ", Path(__file__).with_name(name).read_text())
    for section in sections:
        heading, script = section.split("\n", 1)
        name, folder, variable, value, cold = _HEADING.fullmatch(heading).groups()
        env = {variable: value} if variable else {}
        yield name, Everyday(script, folder or "~/src/app", bool(cold), env)


COMMANDS = dict(_read("commands.txt"))


def results(station, command, restored):
    """By where it ran: the exit status, the output, and breaches and alerts. Also all of stderr."""
    found, complaints = {}, ""
    for where in ("alone", "default", "coding"):
        station.restore(restored)
        given = command.script, command.folder, {"MARK": os.urandom(4).hex(), **command.env}
        done = station.alone(*given) if where == "alone" else station.in_a_call(where, *given)
        found[where] = (
            done.returncode,
            done.stdout,
            set() if where == "alone" else {*station.breaches(), *station.aw.alerts()},
        )
        complaints += f"\n{where}: {done.stderr}"
    return found, complaints


def test_there_are_enough():
    assert len(COMMANDS) >= 80


@pytest.mark.parametrize("name", COMMANDS)
def test_it_agrees_with_its_control(station, name):
    command = COMMANDS[name]
    found, complaints = results(station, command, "" if command.cold else "src")
    status, output, _ = found["alone"]
    assert status == 0 and output, complaints
    assert found == dict.fromkeys(found, found["alone"]), f"{found}{complaints}"
