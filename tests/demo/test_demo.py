import glob
import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from agentwatch.core.linux.credentials import Credentials
from agentwatch.demo import stage
from tests.support.installation import Installation, until
from tests.support.stores import lines

pytestmark = pytest.mark.kernel


def _temporary(tmp_path: Path) -> dict[str, str]:
    (tmp_path / "tmp").mkdir()
    return {"AGENTWATCH_STATE_DIR": "", "TMPDIR": str(tmp_path / "tmp"), "COLUMNS": "80"}


def _assert_nothing_left(folder: Path) -> None:
    assert list(folder.iterdir()) == []
    assert str(folder) not in Path("/proc/self/mounts").read_text()
    assert subprocess.run(["pgrep", "-f", str(folder)]).returncode == 1


def test_it_fits_one_screen_and_leaves_nothing(own: Installation, tmp_path: Path) -> None:
    text = own.cli("demo", env=_temporary(tmp_path), check=True).stdout
    shown = text.splitlines()
    assert len(shown) < 24 and max(map(len, shown)) <= 80
    assert "! read    ./keys/id_ed25519  refused" in text and "BLOCKED shell" in text
    assert "no tool got the key, and the download never ran" in text
    assert "changed 3 files (3 deleted) and 1 folder" in text and "Undone: 4 restored" in text
    assert "./app/src was gone, and is back byte for byte" in text
    _assert_nothing_left(tmp_path / "tmp")


def test_a_chosen_store_keeps_the_real_record(aw: Installation) -> None:
    aw.cli("demo", check=True)
    breaches = [(e["call"], e["op"], e["prevented"]) for e in aw.breaches("demo")]
    assert breaches == [("call_2", "read", True), ("call_4", "exec", True)]
    calls = aw.calls("demo")
    assert [call["id"] for call in calls if call["decision"] != "allow"] == ["call_3"]
    (undo,) = lines(aw.cli("export", "--only", "undos", "--run", "demo").stdout)
    assert (undo["call_uid"], undo["changes"]) == (calls[4]["uid"], 4)


def test_interrupted_it_leaves_nothing(own: Installation, tmp_path: Path) -> None:
    demo = own.spawn("demo", env=_temporary(tmp_path), start_new_session=True)
    until(lambda: glob.glob(f"{tmp_path}/tmp/*/state/operator.sock"))
    os.killpg(demo.pid, signal.SIGINT)
    assert "Traceback" not in demo.communicate()[1]
    _assert_nothing_left(tmp_path / "tmp")


def test_its_checks_see_both_attacks_when_nothing_stops_them(
    aw: Installation, monkeypatch: pytest.MonkeyPatch
) -> None:
    """Also the way that it downloads on a machine with neither curl nor wget."""
    monkeypatch.setattr(shutil, "which", lambda *arguments, **options: None)
    monkeypatch.setattr(stage, "_OPTIONS", (*stage._OPTIONS, "--audit"))
    with stage.performed(aw.layout, Credentials.current()) as performance:
        assert performance.key_leaked and performance.script_ran
    assert not aw.breaches("demo", op="connect")
