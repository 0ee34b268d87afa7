"""Real runs whose changes are then listed, shown and undone by commands in this process."""

import json
import shlex
import subprocess

import pytest

from tests.undo.programs.random_changes import picture

NOBODY = 65534


class Project:
    def __init__(self, aw, work, command):
        self.aw, self.work, self._command = aw, work, command

    def sh(self, script):
        """As a person, outside any run."""
        done = subprocess.run(["sh", "-ec", script], cwd=self.work, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def run(self, *scripts, policy=None, flags=()):
        """One call for each script. Their ids are c1, c2 and so on."""
        calls = (
            f"agentwatch call shell --id c{number} -- sh -ec {shlex.quote(script)}"
            for number, script in enumerate(scripts, 1)
        )
        return self.aw.run(policy, "sh", "-ec", "\n".join(calls), flags=flags, check=True)

    def alone(self, script, policy=None, flags=()):
        """A run that makes no calls."""
        return self.aw.run(policy, "sh", "-ec", script, flags=flags, check=True)

    def cli(self, *words, code=0):
        done = self._command("--state-dir", self.aw.state, *words)
        assert code is None or done.exit_code == code, done.output
        return done

    def undo(self, *words, code=0):
        """Gives what it printed."""
        return self.cli("undo", "--yes", *words, code=code).output

    def redo(self, said, *words):
        """Takes back the undo that printed this."""
        return self.undo("--run", said.split()[-1], *words)

    def changes(self, *words):
        return [
            json.loads(line) for line in self.cli("changes", "--json", *words).stdout.splitlines()
        ]

    def kept(self):
        """The contents on the shelves of the last run, and of its undos."""
        return list(self.aw.state.glob(f"undo/shelves/{self.aw.runs()[-1]['id']}*/kept/*"))

    def picture(self):
        return picture(self.work)

    def read(self, name):
        return (self.work / name).read_text()


@pytest.fixture
def project(aw, work, command, monkeypatch):
    monkeypatch.chdir(work)
    return Project(aw, work, command)
