"""agentwatch as users get it: built, installed away from the checkout, and running its demo."""

import json
import os
import platform
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests.support import pythons
from tests.support.installation import Installation, until

CHECKOUT = Path(__file__).parents[2]
UV = Path(sys.executable).parent / "uv"
EM_BPF = 247
HELD = "no tool got the key, and the download never ran"


def succeed(*command: str | Path, cwd: Path, **variables: str) -> str:
    done = subprocess.run(
        command, cwd=cwd, env=os.environ | variables, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def install(
    requirement: str | Path, folder: Path, python: str = sys.executable, **variables: str
) -> Path:
    """The `agentwatch` command of a new environment that has only what the package asks for."""
    succeed(UV, "venv", "--python", python, "venv", cwd=folder)
    options = ["--python", "venv", "--compile-bytecode"]
    succeed(UV, "pip", "install", *options, requirement, cwd=folder, **variables)
    return folder / "venv/bin/agentwatch"


@pytest.fixture(scope="module")
def repository(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """A git repository of the working tree, so without the objects that were built in it."""
    folder = tmp_path_factory.mktemp("repository")
    for name in ("agentwatch", "ebpf", "native"):
        built = shutil.ignore_patterns("__pycache__", "objects")
        shutil.copytree(CHECKOUT / name, folder / name, ignore=built)
    for name in ("pyproject.toml", "hatch_build.py", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(CHECKOUT / name, folder)
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    for step in (["init"], ["add", "."], [*identity, "commit", "--no-gpg-sign", "-m", "all"]):
        succeed("git", *step, cwd=folder)
    return folder


@pytest.fixture(scope="module")
def wheel(repository: Path, tmp_path_factory: pytest.TempPathFactory) -> Path:
    """Built from the source distribution, which must therefore be complete."""
    folder = tmp_path_factory.mktemp("dist")
    succeed(UV, "build", "--python", sys.executable, "--out-dir", folder, cwd=repository)
    return next(folder.glob("*.whl"))


@pytest.fixture(scope="module")
def built_without_clang(repository: Path, tmp_path_factory: pytest.TempPathFactory) -> Path:
    folder = tmp_path_factory.mktemp("from-git")
    (folder / "path").mkdir()
    for program in Path("/usr/bin").iterdir():
        if program.name != "clang":
            (folder / "path" / program.name).symlink_to(program)
    command = install(f"git+file://{repository}", folder, PATH=str(folder / "path"))
    # The objects name their compiler, which must not have been the system's after all.
    system = succeed("clang", "--version", cwd=folder).splitlines()[0]
    image = next(folder.glob("venv/**/objects/agentwatch.x86_64.bpf.o")).read_bytes()
    assert b"clang version" in image and system.encode() not in image
    return command


def test_the_wheel_has_every_file_and_every_object(wheel: Path, repository: Path) -> None:
    with zipfile.ZipFile(wheel) as archive:
        names = set(archive.namelist())
        assert set(succeed("git", "ls-files", "agentwatch", cwd=repository).split()) <= names
        assert any(name.endswith("/LICENSE") for name in names)
        for variant in ("x86_64", "x86_64-nobtf", "aarch64", "aarch64-nobtf"):
            image = archive.read(f"agentwatch/kernel/objects/agentwatch.{variant}.bpf.o")
            assert image[:4] == b"\x7fELF" and image[18] == EM_BPF
            assert (b"orig_x0" in image) == variant.startswith("aarch64")
        assert f"agentwatch/kernel/objects/warden.{platform.machine()}.so" in names
        assert f"agentwatch/kernel/objects/link.{platform.machine()}.so" in names
        assert f"agentwatch/kernel/objects/call.{platform.machine()}.so" in names


@pytest.mark.kernel
def test_the_demo_runs_from_the_wheel(wheel: Path, tmp_path: Path) -> None:
    assert HELD in succeed(install(wheel, tmp_path), "demo", cwd=tmp_path)


@pytest.mark.kernel
def test_the_demo_runs_from_git_without_clang(built_without_clang: Path, tmp_path: Path) -> None:
    assert HELD in succeed(built_without_clang, "demo", cwd=tmp_path)


@pytest.mark.kernel
@pytest.mark.skipif(platform.machine() != "x86_64", reason="engine: the guest is x86_64 only")
def test_the_oldest_kernel_accepts_what_ziglang_built(built_without_clang: Path) -> None:
    guest = [CHECKOUT / "scripts/guest", "--timeout", "280", "--", built_without_clang]
    found = succeed(*guest, "doctor", "--json", cwd=built_without_clang.parents[2])
    # This engine has every program of the others, and is chosen only if it passes its self-test.
    assert json.loads(found)["engine"] == "lsm"


@pytest.mark.kernel
@pytest.mark.parametrize("version", [pythons.VERSIONS[0], pythons.NEWEST])
def test_it_runs_on_the_oldest_and_newest_python(wheel: Path, tmp_path: Path, version: str) -> None:
    """Those are conda-forge's builds, which lack what an old C library lacks."""
    aw = Installation(tmp_path, str(install(wheel, tmp_path, pythons.interpreter(version))))
    aw.work = tmp_path / "work"
    aw.work.mkdir()
    for name in ("a", ".env"):
        (aw.work / name).write_text("text")
    try:
        done = aw.run(None, aw.program, "call", "shell", "--", "sh", "-c", "rm a; cat .env")
        assert "cat: .env: " in done.stderr and not (aw.work / "a").exists()
        aw.cli("undo", "--yes", check=True)
        assert (aw.work / "a").read_text() == "text"
        run = aw.spawn(*aw.run_args(None, "sh", "-c", "touch up; sleep 60"))
        until((aw.work / "up").exists, "the run")
        aw.cli("stop", aw.runs()[-1]["id"], check=True)
        assert run.wait() != 0
    finally:
        aw.close()
    assert "Traceback" not in aw.log() and not os.path.ismount(aw.layout.pins)
