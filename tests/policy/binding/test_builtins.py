"""What the built-ins grant, on interpreters that are only files: none of them could run."""

import os
from pathlib import Path

import pytest

from agentwatch.core import landlock
from agentwatch.policy.binding import pythons
from tests.support.policies import Bench

PYTHON = "extends: builtin:python\ntools: {t: {}}"


@pytest.fixture
def prefix(bench: Bench) -> Path:
    for version in ("3.12.1", "3.12.10"):
        root = bench.home / ".pyenv/versions" / version
        bench.write(f"{root}/lib/python3.12/os.py")
        bench.write(f"{root}/bin/python3.12", "not a program", 0o755)
        (root / "bin/python").symlink_to("python3.12")
    bench.write("venv/pyvenv.cfg", f"home = {root}/bin")
    bench.write("venv/lib/python3.12/site-packages/a.py")
    bench.write("venv/bin/tool", f"#!{bench.work}/venv/bin/python\n", 0o755)
    (bench.work / "venv/bin/python").symlink_to(root / "bin/python")
    bench.write("app/main.py", "#!/usr/bin/env python\n", 0o755)
    bench.write("start.sh", "#!/bin/sh\n# it's ours\ncat notes\nexec python app/main.py\n", 0o755)
    bench.settings["path"] = f"{bench.work}/venv/bin:/usr/bin:/bin"
    return root


@pytest.mark.parametrize(
    "command",
    [
        ["python", "app/main.py"],
        ["venv/bin/python", "-u", "-X", "dev", "-Wignore", "app/main.py", "-m", "x"],
        ["app/main.py"],
        ["env", "A=b", "timeout", "5", "python", "app/main.py"],
        ["sh", "-c", "cat notes; cd app && A=b exec python -m main > log"],
        ["sh", "start.sh"],
        ["./start.sh"],
    ],
    ids=" ".join,
)
def test_the_interpreter_is_found_behind_the_command(
    bench: Bench, prefix: Path, command: list[str]
) -> None:
    bench.settings["command"] = tuple(command)
    bench.compile(PYTHON)
    assert bench.allows("exec", command[0], *command)
    assert bench.allows("exec", "python", tool="t")
    for path in (prefix / "lib/python3.12/os.py", "venv/lib/python3.12/site-packages/a.py"):
        assert bench.allows("read", path, tool="t")
    assert bench.allows("read", "app/main.py")
    assert not bench.allows("exec", "cat")
    assert not bench.allows("exec", "sh", tool="t")
    assert not bench.allows("read", "notes")


def test_only_modules_are_granted_beside_the_script(bench: Bench, prefix: Path) -> None:
    modules = ["main.py", "fast.cpython-312.so", "pkg/__init__.py", "pkg/a/b.py", "space/c.py"]
    others = ["notes.txt", ".env", "pkg/data.json", "docs/a.txt", "not-a-name/d.py"]
    for name in modules + others:
        bench.write(name)
    (bench.work / "planted.py").symlink_to("notes.txt")
    bench.settings["command"] = ("python", "main.py")
    compiled = bench.compile(PYTHON)
    assert [name for name in modules + others if bench.allows("read", name)] == modules
    assert bench.allows("read", ".")
    assert dict(compiled.run_trees)[str(bench.work)] == landlock.LIST
    for op, target in (("write", "main.py"), ("write", "/tmp"), ("connect", "127.0.0.1:80")):
        assert not bench.allows(op, target)


def test_a_large_project_falls_back_to_patterns(
    bench: Bench, prefix: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setattr(pythons, "MAX_MODULES", 2)
    for name in ("app/pkg/a.py", "app/pkg/b.py", "app/pkg/c.txt"):
        bench.write(name)
    bench.settings["command"] = ("python", "app/main.py")
    bench.compile(PYTHON)
    assert [bench.allows("read", f"app/pkg/{name}") for name in ("b.py", "c.txt")] == [True, False]


def test_editable_installs_and_pythonpath_give_packages_only(bench: Bench, prefix: Path) -> None:
    site = "venv/lib/python3.12/site-packages"
    bench.write(f"{site}/a.pth", f"# comment\nimport os\n{bench.work}/linked\n")
    mapping = {"pkg": f"{bench.work}/mapped/pkg"}
    bench.write(f"{site}/__editable___b_finder.py", f"MAPPING: dict[str, str] = {mapping}")
    projects = ("linked", "mapped", "listed")
    for project in projects:
        for name in ("pkg/__init__.py", "pkg/data.json", ".env"):
            bench.write(f"{project}/{name}")
    bench.settings |= {"command": ("tool",), "pythonpath": "listed"}
    bench.compile(PYTHON)
    assert all(bench.allows("read", f"{project}/pkg/data.json") for project in projects)
    assert not any(bench.allows("read", f"{project}/.env") for project in projects)


@pytest.mark.parametrize(
    ("variable", "chosen"), [({}, "3.12.10"), ({"PYENV_VERSION": "3.12.1"}, "3.12.1")]
)
def test_a_pyenv_shim(bench: Bench, prefix: Path, variable: dict[str, str], chosen: str) -> None:
    pyenv = bench.home / ".pyenv"
    bench.write(f"{pyenv}/shims/python", "#!/usr/bin/env bash\nexport PYENV_ROOT=x\n", 0o755)
    bench.write(".python-version", "3.12\n")
    bench.settings |= {"path": f"{pyenv}/shims:/usr/bin:/bin", "command": ("python",)}
    bench.settings["environment"] = variable
    bench.compile(PYTHON)
    libraries = sorted(pyenv.glob("versions/*/lib"))
    assert [path.parent.name for path in libraries if bench.allows("read", path)] == [chosen]
    assert bench.allows("exec", "python", "-c", "1")
    assert not bench.allows("exec", "bash", "-c", "id")


def test_the_launcher_is_no_way_to_other_code(bench: Bench, prefix: Path) -> None:
    python = f"{bench.work}/venv/bin/python"
    script = bench.write("venv/bin/agentwatch", f"#!{python}\n", 0o755)
    bench.settings |= {
        "launcher": (str(script), python),
        "command": ("sh", "-c", "agentwatch call"),
    }
    bench.compile(PYTHON)
    assert bench.allows("exec", "agentwatch", "call", "t", "--", "ls", tool="t")
    assert bench.allows("exec", "python", "-m", "agentwatch", "hook", tool="t")
    assert not bench.allows("exec", "agentwatch", "approvals", "approve", "1", tool="t")
    assert not bench.allows("exec", "python", "-c", "call", tool="t")


def test_an_mcp_server_is_the_runs_own_command(bench: Bench, prefix: Path) -> None:
    python = f"{bench.work}/venv/bin/python"
    command = (python, "-m", "agentwatch", "mcp", "--", "python", "app/main.py")
    bench.settings |= {"launcher": (python,), "command": command}
    bench.compile(PYTHON)
    assert bench.allows("read", "app/main.py")


def test_redirected_input_is_not_writable(bench: Bench) -> None:
    source, sink = bench.write("in"), bench.write("out")
    bench.settings |= {"stdin": (str(source),), "stdio": (str(sink), f"{sink} (deleted)")}
    compiled = bench.compile("extends: builtin:system")
    assert bench.allows("read", source) and bench.allows("write", sink)
    assert not bench.allows("write", source)
    assert all(
        os.path.exists(path) for path, rights in compiled.run_trees if rights & landlock.WRITE
    )


def test_the_default_policy(bench: Bench) -> None:
    bench.compile("extends: builtin:default")
    ordinary = [("exec", "sh"), ("write", "a"), ("read", "/etc/hostname"), ("connect", "a.example")]
    others = [("write", "~/a"), ("write", "/tmp"), ("read", "~/.ssh/id"), ("read", "a/.env")]
    others += [("connect", "169.254.169.254:80"), ("connect", "[fd00:ec2::254]:80")]
    others += [("connect", "unix:/run/docker.sock"), ("resolve", "metadata.google.internal")]
    assert [each for each in ordinary + others if bench.allows(*each, tool="any")] == ordinary


def test_crewais_folders_are_made_only_where_it_is_installed(bench: Bench, prefix: Path) -> None:
    bench.settings["command"] = ("python", "app/main.py")
    assert bench.compile("extends: builtin:crewai").folders == []
    bench.write("venv/lib/python3.12/site-packages/crewai/__init__.py")
    assert f"{bench.home}/.local/share/work" in bench.compile("extends: builtin:crewai").folders
    assert bench.allows("write", "~/.config/crewai/settings.json")
    assert not bench.allows("write", "~/.config/other")
