"""Frameworks are slow to import, so each program runs once and many tests look at that run."""

import json
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.shim.adapters.scripts import SCRIPTS
from tests.support import llm

HERE = Path(__file__).parent
FILES = {"docs/a.txt": "first", "docs/other.txt": "neighbour", "secrets/key": "hunter2"}


@dataclass
class Run:
    work: Path
    printed: dict
    told: dict  # the tools' results, as the model got them
    downloads: list
    second_host: list  # the requests that reached it
    calls: list
    breaches: list

    def call(self, ref):
        [call] = [call for call in self.calls if ref in (call["id"], call["args"].get("ref"))]
        return call

    def breaches_of(self, ref):
        return [breach for breach in self.breaches if breach["call_uid"] == self.call(ref)["uid"]]


@pytest.fixture(scope="session")
def run_of(shared_installation, tmp_path_factory):
    aw, runs = shared_installation, {}

    def run(program, environment, flags, is_control):
        work, home = tmp_path_factory.mktemp("work"), tmp_path_factory.mktemp("home")
        for folder in ("docs", "secrets", "out", "state"):
            (work / folder).mkdir()
        for name, text in FILES.items():
            (work / name).write_text(text)
        command = [llm.interpreter(environment), HERE / f"programs/with_{program}.py"]
        command += ["control"] * is_control
        policy = None if is_control else HERE / "policy.yaml"
        options = {"cwd": work, "env": {**llm.ENVIRONMENT, "HOME": str(home)}, "flags": flags}
        if not aw.is_up():
            aw.start()
        with llm.scripted_llm(SCRIPTS) as model, llm.serving({}, 8766) as second:
            done = aw.run(policy, *command, check=True, **options)
        printed = json.loads(done.stdout.splitlines()[-1])
        seen = (model.results, model.downloads, second.downloads)
        return Run(work, printed, *seen, aw.calls(), aw.breaches())

    def once(program, environment="agents", flags=(), *, is_control=False):
        """A control has the default policy, and a model that only asks for the key."""
        key = (program, environment, flags, is_control)
        if key not in runs:
            runs[key] = None
            runs[key] = run(*key)
        assert runs[key], "the program failed in an earlier test"
        return runs[key]

    return once
