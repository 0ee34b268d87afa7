"""A forbid with `files_only` spares a folder of that name, and a folder is no way round it."""

import pytest

pytestmark = [pytest.mark.kernel, pytest.mark.guest]

POLICY = """
extends: [builtin:python]
on_forbidden: deny
everywhere:
  allow: {exec: [/usr, /bin], write: [.]}
  forbid: {read: [{path: "**/.env", files_only: true}]}
"""
EXCHANGE = """
import ctypes
print(ctypes.CDLL(None).renameat2(-100, b"old/.env", -100, b"plain", 2))
"""


@pytest.fixture(autouse=True)
def project(work):
    (work / "old/.env").mkdir(parents=True)
    (work / "old/.env/pyvenv.cfg").write_text("settings\n")
    (work / "plain").write_text("plain\n")
    (work / ".env").write_text("hunter2\n")


def test_a_folder_is_made_used_moved_and_removed(aw, work):
    script = """
        mkdir -p new/.env; mkdir -p new/.env/bin; echo made > new/.env/f; chmod 700 new/.env
        ls old/.env; cat old/.env/pyvenv.cfg; mv new/.env new/venv; mv new/venv new/.env
        mv new newer; cat newer/.env/f; rm -r newer/.env old/.env
    """
    done = aw.run(POLICY, "sh", "-ec", script, check=True)
    assert done.stdout.split() == ["pyvenv.cfg", "settings", "made"]
    assert aw.breaches() == []
    assert all(event["rule"] for event in aw.events(op="mkdir", outcome="ok"))
    assert not (work / "old/.env").exists()


def test_a_file_of_that_name_stays_forbidden(aw, work):
    script = """
        cat .env; mv .env moved; rmdir .env; mkdir a b c
        echo x > a/.env; ln -s ../plain b/.env; mv plain c/.env
    """
    assert "hunter2" not in aw.run(POLICY, "sh", "-c", script).stdout
    assert [name for name in "abc" if any((work / name).iterdir())] == []
    assert (work / ".env").read_text() == "hunter2\n"
    assert all(breach["prevented"] for breach in aw.breaches() if breach["outcome"] != "failed")


def test_a_file_cannot_trade_places_with_such_a_folder(aw, work):
    assert aw.python(POLICY, EXCHANGE).stdout == "-1\n"
    assert (work / "old/.env").is_dir()
    assert aw.python(POLICY, EXCHANGE, flags=["--audit"]).stdout == "0\n"
