"""An undo never loses work."""

import signal

import pytest

from agentwatch.core.errors import AgentwatchError
from agentwatch.undo.restore.applying import Restorer
from tests.support.installation import until

pytestmark = pytest.mark.kernel

# What the run did, what a person did afterwards, and the path that is named.
SINCE = [
    ("echo 1 > a", "echo mine > a", "a"),
    ("echo 1 > a", "touch -r a t; echo 2 > a; touch -r t a", "a"),
    ("echo 1 > a", "rm a", "a"),
    ("rm a", "echo mine > a", "a"),
    ("echo 1 > new", "echo mine >> new", "new"),
    ("mkdir new", "echo mine > new/x", "new/x"),
    ("mv a b", "echo mine > a", "a"),
    ("mv a b", "echo mine > b", "b"),
    ("chmod 600 a", "chmod 700 a", "a"),
    ("rm d/f", "rmdir d", "d"),
    ("echo 1 >> log", "echo mine >> log", "log"),
]


@pytest.mark.parametrize(("deed", "later", "named"), SINCE)
def test_a_file_that_has_changed_since_stops_it_all(project, deed, later, named):
    project.sh("echo 0 > a; echo 0 > other; mkdir d; echo 0 > d/f; seq 30000 > log")
    project.alone(f"{deed}; echo 1 > other")
    project.sh(f"sleep 0.02; {later}")
    mine = project.picture()
    assert f"  ./{named}: " in project.undo(code=1)
    assert project.picture() == mine

    said = project.undo("--force", code=None)
    assert project.read("other") == "0\n"
    project.redo(said)
    assert project.picture() == mine


def test_what_a_person_has_put_right_already_is_no_conflict(project):
    project.sh("mkdir d; for f in a b c d/e other; do echo 0 > $f; done")
    before = project.picture()
    project.run(
        "echo 1 > a; sed -i s/0/1/ b; mv c moved; rm -r d; mkdir new; echo | tee new/x other"
    )
    project.sh("echo 0 > a; echo 0 > b; mv moved c; mkdir d; rm -r new")
    project.undo()
    assert project.picture() == before


def test_a_later_call_that_changed_the_file_is_named(project):
    project.run("echo 1 > a; echo 1 > b", "echo 2 > a; mv b c")
    said = project.undo("--call", "c1", code=1)
    assert "./a: call c2 changed it afterwards" in said and "./b: call c2" in said
    project.undo("--from", "c1")
    assert not project.picture()


@pytest.mark.parametrize("opens", ["once", "for each write"])
def test_overlapping_calls_that_write_one_file_conflict(project, opens):
    project.sh("echo 0 > a")
    source = f"""
        import agentwatch, threading
        turns = threading.Barrier(2)
        def call(name, mine):
            with agentwatch.tool_call("t", {{}}, call_id=name):
                file = open("a", "a", buffering=1)
                for turn in range(4):
                    turns.wait()
                    if turn % 2 == mine:
                        file = file if {opens == "once"} else open("a", "a", buffering=1)
                        print(name, file=file)
                turns.wait()
        threads = [threading.Thread(target=call, args=each) for each in (("x", 0), ("y", 1))]
        for step in ("start", "join"):
            for thread in threads:
                getattr(thread, step)()
    """
    project.aw.python(None, source, check=True)
    for call in "xy":
        assert "./a: " in project.undo("--call", call, code=1)
        assert project.read("a") == "0\nx\ny\nx\ny\n"
    project.undo()
    assert project.read("a") == "0\n"


def test_it_refuses_while_the_run_lives_and_keeps_what_a_person_saved_meanwhile(project):
    project.sh("echo 0 > a")
    script = "echo 1 > a; echo written; read _"
    command = project.aw.run_args(None, "agentwatch", "call", "shell", "--", "sh", "-c", script)
    run = project.aw.spawn(*command)
    assert run.stdout.readline() == "written\n"
    project.sh("echo mine > a")
    with pytest.raises(AgentwatchError, match="still running"):
        project.undo("--force")
    assert [change["change"] for change in project.changes()] == ["modified"]
    run.communicate("\n")

    said = project.undo()
    assert project.read("a") == "0\n"
    project.redo(said)
    assert project.read("a") == "mine\n"


def test_a_file_saved_while_the_undo_is_at_work_is_left_alone(project, monkeypatch):
    project.sh("echo 0 > a; echo 0 > b")
    project.alone("echo 1 > a; echo 1 > b")
    apply = Restorer.apply

    def late(self):
        (project.work / "a").write_text("mine\n")
        apply(self)

    with monkeypatch.context() as patch, pytest.raises(AgentwatchError, match="has changed while"):
        patch.setattr(Restorer, "apply", late)
        project.undo()
    assert "./a: it has changed since" in project.undo(code=1)
    assert project.read("a") == "mine\n"


@pytest.mark.parametrize("then", ["finished", "taken back"])
def test_an_undo_that_was_killed_can_be(project, then):
    project.sh("mkdir d; cd d; seq 1000 | split -l 1 -a 4")
    before = project.picture()
    project.alone("rm -r d")
    undo = project.aw.spawn("undo", "--yes")
    until(lambda: (project.work / "d").exists())
    undo.send_signal(signal.SIGKILL)
    undo.wait()
    if then == "finished":
        project.undo()
        assert project.picture() == before
    else:
        project.undo("--run", project.aw.runs()[-1]["id"] + "-undo1")
        assert not project.picture()
