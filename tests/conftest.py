import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import pytest
from click.testing import CliRunner

from agentwatch.cli.main import cli
from agentwatch.core.layout import Layout
from agentwatch.store.query.reader import Reader
from agentwatch.store.write.writer import Writer
from tests.support import records
from tests.support.installation import Installation
from tests.support.policies import Bench
from tests.support.story import Story
from tests.support.undoing import project  # noqa: F401


def pytest_runtest_setup(item):
    if item.get_closest_marker("kernel") and os.geteuid() != 0:
        pytest.skip("needs root")


@pytest.fixture
def work(tmp_path):
    """The agent's working folder. `tmp_path` itself lies outside it."""
    folder = tmp_path / "work"
    folder.mkdir()
    return folder


@pytest.fixture(scope="session")
def shared_installation(tmp_path_factory):
    installation = Installation(tmp_path_factory.mktemp("shared"))
    try:
        yield installation.start()
    finally:
        installation.close()


@pytest.fixture
def aw(shared_installation, work):
    """An installation with its daemon up. Tests share it, so each looks only at its own runs."""
    installation = shared_installation
    installation.work = work
    if not installation.is_up():
        installation.start()
    seen = len(installation.log())
    yield installation
    installation.end_started()
    assert "Traceback" not in installation.log()[seen:]


@pytest.fixture
def own(tmp_path, work):
    """An installation of the test's own, with no daemon until `start()`."""
    folder = tmp_path / "installation"
    folder.mkdir()
    installation = Installation(folder)
    installation.work = work
    yield installation
    installation.close()
    assert "Traceback" not in installation.log()


@pytest.fixture
def bench(tmp_path, monkeypatch):
    """A made-up machine, on which commands in this process also find themselves."""
    (tmp_path / "bench").mkdir()
    bench = Bench(tmp_path / "bench")
    monkeypatch.chdir(bench.work)
    monkeypatch.setenv("HOME", str(bench.home))
    monkeypatch.setenv("PATH", "/usr/bin:/bin")
    monkeypatch.setenv("AGENTWATCH_STATE_DIR", str(bench.root / "state"))
    return bench


@pytest.fixture
def command():
    """Runs `agentwatch WORDS` in this process, which saves a start-up each time."""
    return lambda *words: CliRunner().invoke(cli, list(map(str, words)), catch_exceptions=False)


@pytest.fixture
def launcher(aw):
    """The start of a command line for `agentwatch run` on the test's installation."""
    return [sys.executable, "-m", "agentwatch", "--state-dir", aw.layout.root, "run"]


@pytest.fixture
def run(launcher, work):
    """`run("--audit", "--", "true")`, in the working folder, with subprocess.run's options."""

    def run(*args, **options):
        options = {"cwd": work, "capture_output": True, "text": True} | options
        if "input" not in options:
            options.setdefault("stdin", subprocess.DEVNULL)
        return subprocess.run([*launcher, *map(os.fspath, args)], **options)

    return run


@pytest.fixture
def layout(tmp_path: Path) -> Layout:
    """An installation with nothing in it."""
    return Layout(tmp_path / "state")


@pytest.fixture
def filled(layout: Layout) -> Layout:
    """Two whole runs, a day apart."""
    records.fill(layout, runs=2)
    return layout


@pytest.fixture
def writer(layout: Layout) -> Iterator[Writer]:
    writer = Writer(layout)
    yield writer
    writer.close()


@pytest.fixture
def reader(layout: Layout, writer: Writer) -> Iterator[Reader]:
    with Reader(layout) as reader:
        yield reader


@pytest.fixture
def story(tmp_path: Path) -> Iterator[Story]:
    story = Story(tmp_path)
    yield story
    story.close()
