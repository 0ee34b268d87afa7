"""Has a release write the files that every later one must read. Run it once for each release:

    sudo unshare --uts python -m tests.upgrade.make_samples COMMIT

The interpreter's path ends up in the samples, so use one at a neutral place.

plain/, pruned/   state folders with the runs `first` and `second`, and a key made for the samples
live/             a state folder whose daemon was killed during a call of the run `third`
whole.bundle, second.bundle
checkpoint.json   taken between the first two runs
*.jsonl           what the release's `export` printed for plain/ and pruned/
bound.json        the policy of `third`, field by field, as the release's own classes hold it
"""

import shutil
import signal
import socket
import subprocess
import sys
import tarfile
import time
from pathlib import Path

from tests.support import releases
from tests.support.installation import Installation

FOLDER = Path("/tmp/agentwatch-sample")
PAUSE = 4  # seconds between the first two runs, for `prune --older-than` to aim at
SHOW_BOUND = """
import json, sys
from agentwatch.policy.bound import Bound
def named(value):
    if hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, dict):
        return {name: named(each) for name, each in value.items()}
    return list(map(named, value)) if isinstance(value, (list, tuple)) else value
policy = json.load(sys.stdin)["generations"][0]
stored = policy["bound"] if isinstance(policy, dict) else policy[1]
print(json.dumps(named(vars(Bound.from_json(stored)))))
"""


def write_samples(own: Installation, out: Path) -> None:
    def keep(name: str) -> None:
        transient = shutil.ignore_patterns("bpf", "*socket", "*.sock", "daemon.*", "results.db*")
        shutil.copytree(own.state, out / name, ignore=transient)

    def finish(name: str) -> None:
        printed, errors = releases.start_agent(own, name).communicate("\n\n", timeout=30)
        assert printed == "calling\ndone\n", errors

    own.start()
    finish("first")
    (out / "checkpoint.json").write_text(own.cli("checkpoint", check=True).stdout)
    time.sleep(PAUSE)
    second_began = time.monotonic()
    finish("second")
    own.kill(signal.SIGTERM)
    keep("plain")
    keep("pruned")
    age = round(time.monotonic() - second_began + PAUSE / 2)
    own.cli("--state-dir", out / "pruned", "prune", "--older-than", f"{age}s", check=True)
    for name in "plain", "pruned":
        (out / f"{name}.jsonl").write_text(
            own.cli("--state-dir", out / name, "export", check=True).stdout
        )
    own.cli("export", "--bundle", out / "whole.bundle", check=True)
    own.cli("export", "--bundle", out / "second.bundle", "--run", "second", check=True)

    releases.crash_within_a_call(own, releases.start_agent(own.start(), "third"))
    keep("live")
    (saved,) = (out / "live/live").glob("*.json")
    show = [sys.executable, "-c", SHOW_BOUND]
    bound = subprocess.check_output(show, input=saved.read_bytes(), cwd=FOLDER / "release")
    (out / "bound.json").write_bytes(bound)


def main(commit: str) -> None:
    socket.sethostname("sample")
    FOLDER.mkdir()
    for name in "out", "work", "home":
        (FOLDER / name).mkdir()
    own = Installation(FOLDER)
    own.work = FOLDER / "work"
    own.env = {
        "AGENTWATCH_STATE_DIR": str(own.state),
        "HOME": str(FOLDER / "home"),
        "PATH": "/usr/bin:/bin",
    }
    with releases.using(releases.build(commit, FOLDER / "release")):
        try:
            write_samples(own, FOLDER / "out")
        finally:
            own.close()
    with tarfile.open(releases.SAMPLES / f"{commit}.tar.xz", "x:xz") as tar:
        for path in sorted((FOLDER / "out").iterdir()):
            tar.add(path, path.name)
    shutil.rmtree(FOLDER)


if __name__ == "__main__":
    main(sys.argv[1])
