"""Audit, learn and enforce, with the agent that does what a list of steps says."""

import pytest
import yaml

from tests.authoring.agent import OPEN, perform


class Lesson:
    def __init__(self, aw, command, home):
        self.aw, self.command, self.home = aw, command, home
        self.env = {"HOME": str(home)}

    def learn(self, steps, policy=OPEN, flags=("--audit",)):
        self.steps = steps
        perform(self.aw, policy, steps, *flags, env=self.env)
        return self.read()

    def read(self, *flags):
        done = self.command("--state-dir", self.aw.state, "policy", "learn", *flags)
        assert done.exit_code == 0
        self.text, self.stderr = done.stdout, done.stderr
        self.review = self.text.partition("# REVIEW")[2]
        return yaml.safe_load(self.text)

    def enforce(self, steps=None):
        """What was stopped, as blocked tools and as breaches."""
        perform(self.aw, self.text, steps or self.steps, env=self.env, check=False)
        blocked = [each["tool"] for each in self.aw.calls(decision="block")]
        return blocked + [each.get("path") or each["port"] for each in self.aw.breaches()]


@pytest.fixture
def lesson(aw, command, tmp_path):
    (tmp_path / "home").mkdir()
    return Lesson(aw, command, tmp_path / "home")
