"""The systemd units as files. test_service.py runs them."""

import subprocess
import sys
from pathlib import Path

PACKAGING = Path(__file__).parents[2] / "packaging"
MAKE_A_MOUNT_NAMESPACE = (
    *("Private", "ProtectSystem", "ProtectHome", "ProtectKernel", "ProtectControlGroups"),
    *("ProtectProc", "ProcSubset", "ReadOnly", "ReadWrite", "Inaccessible", "Bind", "Mount"),
    *("Temporary", "Root", "DynamicUser", "ExecPaths", "NoExecPaths", "LogNamespace", "Extension"),
)


def test_systemd_finds_nothing_wrong(tmp_path: Path) -> None:
    installed = str(Path(sys.executable).parent / "agentwatch")
    for unit in PACKAGING.glob("*.service"):
        text = unit.read_text().replace("/usr/local/bin/agentwatch", installed)
        text = text.replace("=/srv/agent/.venv/bin/python", f"={sys.executable}")
        (tmp_path / unit.name).write_text(text)
    units = sorted(tmp_path.iterdir())
    assert len(units) == 3

    done = subprocess.run(["systemd-analyze", "verify", *units], capture_output=True, text=True)

    # An unknown key is only a warning, which names the unit.
    assert done.returncode == 0, done.stderr
    assert not [unit.name for unit in units if unit.name in done.stderr], done.stderr


def test_the_daemon_shares_the_machines_mounts() -> None:
    lines = (PACKAGING / "agentwatch.service").read_text().splitlines()
    assert not [line for line in lines if line.startswith(MAKE_A_MOUNT_NAMESPACE)]
