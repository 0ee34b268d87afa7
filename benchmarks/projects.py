"""Real work. Each function lays out a project in the working folder, and gives its command.

The packages are those that `scripts/setup tests` has fetched for the MCP servers' tests.
"""

import base64
import json
import shutil
import subprocess
import sys
from pathlib import Path

_PACKAGES = (Path(__file__).parents[1] / ".cache/mcp-servers").resolve()
_WHEELS = ("anyio", "attrs", "click", "h11", "starlette")
_MADE = ("c/out", "tests/out", "npm/node_modules", "pip", "new/.git")
_C_FILES, _TEST_FILES, _TRACKED_FILES, _NEW_FILES, _NPM_PACKAGES = 10, 10, 10_000, 500, 20
_C_FILE = """
#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
double sum{0}(const char *text) {{
	double total = 0;
	for (size_t i = 0; i < strlen(text); i++)
		total += sqrt(text[i] * {0}.5) + printf("%zu", i);
	return total;
}}
"""
_MAKEFILE = """
out/all.so: $(patsubst %.c,out/%.o,$(wildcard *.c))
\t$(CC) -shared -o $@ $^
out/%.o: %.c
\t$(CC) -O2 -fPIC -c -o $@ $<
"""
_TEST_FILE = """
import json, pytest
@pytest.mark.parametrize("number", range(10))
def test_round_trip(tmp_path, number):
    (tmp_path / "data.json").write_text(json.dumps(list(range(number))))
    assert len(json.loads((tmp_path / "data.json").read_text())) == number
"""


def tidy(work: Path) -> None:
    """Removes what the commands have made."""
    for name in _MADE:
        shutil.rmtree(work / name, ignore_errors=True)


def _c_build(work: Path) -> str:
    (work / "c").mkdir()
    for number in range(_C_FILES):
        (work / f"c/part{number}.c").write_text(_C_FILE.format(number))
    (work / "c/Makefile").write_text(_MAKEFILE)
    return "mkdir c/out && make -C c"


def _pytest(work: Path) -> str:
    (work / "tests").mkdir()
    for number in range(_TEST_FILES):
        (work / f"tests/test_part{number}.py").write_text(_TEST_FILE)
    plain = "PYTEST_DISABLE_PLUGIN_AUTOLOAD=1"
    return f"cd tests && {plain} {sys.executable} -m pytest -q -o cache_dir=out"


def _commit(folder: Path, files: int) -> str:
    """Folders of 20 different files, each of about 2 kB. Gives the command that commits them."""
    for number in range(files):
        below = folder / f"d{number // 1000}/d{number // 20}"
        below.mkdir(parents=True, exist_ok=True)
        (below / f"f{number}.c").write_text(_C_FILE.format(number % 100) * 7 + f"// {number}\n")
    commit = "git -c user.name=A -c user.email=a@example.org -c gc.auto=0 commit -qm First"
    return f"cd {folder.name} && git init -qb main && git add -A && {commit}"


def _repository(work: Path) -> None:
    if not (work / "repository").exists():
        script = _commit(work / "repository", _TRACKED_FILES)
        subprocess.run(script, shell=True, cwd=work, check=True)


def _git_status(work: Path) -> str:
    _repository(work)
    return "git -C repository status"


def _grep(work: Path) -> str:
    _repository(work)
    return "grep -rl --exclude-dir=.git sum77 repository"


def _npm_install(work: Path) -> str:
    """Of local archives that need no other package."""
    (work / "npm/archives").mkdir(parents=True)
    (work / "npm/package.json").write_text("{}")
    lock = json.loads((_PACKAGES / "package-lock.json").read_text())["packages"].values()
    leaves = [each for each in lock if not each.keys() & {"dependencies", "peerDependencies"}]
    digests = [base64.b64decode(each["integrity"].partition("-")[2]).hex() for each in leaves]
    folder = _PACKAGES / "npm-cache/_cacache/content-v2/sha512"
    archives = [folder / each[:2] / each[2:4] / each[4:] for each in digests]
    small = [archive for archive in archives if archive.stat().st_size < 50_000]
    for number, archive in enumerate(small[:_NPM_PACKAGES]):
        shutil.copy(archive, work / f"npm/archives/{number}.tgz")
    quiet = "--no-audit --no-fund --no-update-notifier --logs-max=0"
    flags = "--offline --ignore-scripts --no-save --cache cache"
    return f"cd npm && npm install {quiet} {flags} ./archives/*"


def _pip_install(work: Path) -> str:
    wheels = " ".join(str(next(_PACKAGES.glob(f"wheels/{name}-*"))) for name in _WHEELS)
    quiet = "--quiet --disable-pip-version-check --root-user-action=ignore"
    flags = "--no-index --no-deps --no-compile --no-cache-dir --target pip"
    return f"{sys.executable} -m pip --isolated install {quiet} {flags} {wheels}"


WORK = {
    "C build": _c_build,
    "pytest": _pytest,
    "git status": _git_status,
    "git commit": lambda work: _commit(work / "new", _NEW_FILES),
    "grep -r": _grep,
    "npm install": _npm_install,
    "pip install": _pip_install,
}
