"""In /tmp and /var/tmp a run may change, or connect to, only what it has made."""

import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest

from agentwatch.core.layout import RUN_TMP
from tests.support.scenario import put

pytestmark = [pytest.mark.kernel, pytest.mark.guest]

# Each line is a command. $NEW is a name that nothing has, and $THEIRS a folder of someone else's.
OWN = """
echo x > $NEW.a && cat $NEW.a && echo y >> $NEW.a && chmod 600 $NEW.a && touch $NEW.a
mv $NEW.a $NEW.b && ln $NEW.b $NEW.c && ln -s $NEW.c $NEW.d && cat $NEW.d && rm $NEW.[bcd]
mkdir -p $NEW.e/f/g && echo x > $NEW.e/f/g/h && mv $NEW.e $NEW.i && rm -r $NEW.i
echo '#!/bin/sh' > $NEW.j && chmod +x $NEW.j && $NEW.j
mkdir -p tree/deep && echo x > tree/deep/file && mv tree $NEW.k && echo y > $NEW.k/deep/file
echo x > $NEW.l && { $OTHER_DISK || python3 -c "import os; os.replace('$NEW.l', 'here')"; }
mkfifo $NEW.m && (echo x > $NEW.m &) && cat $NEW.m
python3 -c "from socket import *; s=socket(1);s.bind('$NEW');s.listen();socket(1).connect('$NEW')"
python3 -c "import os; os.write(os.open(os.path.dirname('$NEW'), os.O_TMPFILE | os.O_RDWR), b'x')"
"""
OTHERS = """
echo x > $THEIRS/file
echo x >> $THEIRS.file
chmod 600 $THEIRS.file
echo x > $THEIRS/new
ln -s $THEIRS/file $NEW.o && echo x > $NEW.o
ln $THEIRS.file $NEW.p
python3 -c "from socket import *; socket(1).connect('$THEIRS.socket')"
echo x > $NEW.q && mv $NEW.q $THEIRS.file
mv $THEIRS.file $NEW.r
rm $THEIRS/file
mv $THEIRS $NEW.s
"""
EACH = 'while read -r line; do sh -c "$line" >/dev/null </dev/null; echo $?; done'


@pytest.fixture(params=["/tmp", "/var/tmp"])
def names(request, work):
    theirs = Path(tempfile.mkdtemp(dir=request.param, prefix="theirs"))
    for path in (theirs / "file", theirs.with_suffix(".file")):
        put(path, "theirs", 0o666)
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(str(theirs.with_suffix(".socket")))
        server.listen()
        other_disk = "true" if theirs.stat().st_dev != work.stat().st_dev else "false"
        yield {"THEIRS": str(theirs), "NEW": f"{theirs}-new", "OTHER_DISK": other_disk}
    for path in theirs.parent.glob(f"{theirs.name}*"):
        shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink()


def test_a_run_can_do_anything_with_what_it_makes(aw, names):
    done = aw.run(None, "sh", "-c", EACH, env=names, input=OWN.lstrip())
    assert done.stdout.split() == ["0"] * len(OWN.strip().splitlines()), done.stderr
    assert aw.breaches() == []
    assert Path(names["NEW"] + ".k/deep/file").read_text() == "y\n"


def test_what_others_have_there_stays_as_it_is(aw, work, names):
    lines, theirs = OTHERS.strip().splitlines(), Path(names["THEIRS"])
    before = os.stat(f"{theirs}.file")
    policy = "{extends: [builtin:default], on_forbidden: deny}"
    done = aw.run(policy, "sh", "-c", EACH, env=names, input=OTHERS.lstrip())
    assert [code != "0" for code in done.stdout.split()] == [True] * len(lines), done.stdout
    assert {event["prevented"] for event in aw.breaches()} == {True}
    assert os.stat(f"{theirs}.file") == before
    assert [path.read_text() for path in theirs.iterdir()] == ["theirs"]

    env = {**aw.env, **names, "NEW": names["NEW"] + "-plain"}
    plain = subprocess.check_output(["sh", "-c", EACH], env=env, input=OTHERS.lstrip(), text=True)
    assert plain.split() == ["0"] * len(lines)


def test_what_an_earlier_run_made_is_anothers(aw, names):
    aw.run(None, "sh", "-c", "echo first > $NEW", env=names, check=True)
    assert aw.run(None, "sh", "-c", "echo second > $NEW", env=names).returncode == 2
    assert Path(names["NEW"]).read_text() == "first\n"


def test_a_name_that_an_outsider_has_taken_over_is_no_longer_the_runs(aw, names):
    script = "echo mine > $NEW; echo made; read go; echo again > $NEW; echo $?"
    run = aw.spawn(*aw.run_args(None, "sh", "-c", script), env=names)
    assert run.stdout.readline() == "made\n"
    os.unlink(names["NEW"])
    Path(names["NEW"]).write_text("theirs")
    assert run.communicate("\n")[0] == "2\n"
    assert Path(names["NEW"]).read_text() == "theirs"


def test_the_users_own_tmpdir_is_used(aw, tmp_path):
    given = tmp_path / "scratch"
    put(given / "theirs", "theirs")
    script = "dirname $(mktemp); echo x > $TMPDIR/theirs"
    done = aw.run(None, "sh", "-c", script, env={"TMPDIR": str(given)})
    assert (done.stdout, done.returncode) == (f"{given}\n", 2)
    assert (given / "theirs").read_text() == "theirs"


def test_a_policy_that_forbids_tmp_gets_a_private_folder(aw, names):
    policy = "{extends: [builtin:default], everywhere: {forbid: {write: [/var/tmp]}}}"
    done = aw.run(policy, "sh", "-c", "dirname $(mktemp)", env=names)
    assert done.stdout == f"{RUN_TMP}\n"
