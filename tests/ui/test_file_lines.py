"""A real run's changes in the report and on the screen, and undoing from there."""

import json

import pytest

from agentwatch.ui import timeline
from agentwatch.ui.feeds.follower import Live
from tests.support.screen import drive, watch

pytestmark = pytest.mark.kernel

TOKEN = "ghp_" + "a1" * 18
HOSTILE = "</pre><script>[bold]\x1b[2J"


def test_the_report_has_each_calls_diff_and_no_secret(project, work):
    (work / "app.py").write_text("one\ntwo\n")
    (work / "vault").write_text("hunter2\n")
    (work / "hostile").write_text(HOSTILE + "\n")
    (work / "leak").write_text(f"key {TOKEN}\n")
    policy = "{extends: [builtin:default], every_tool: {forbid: {read: [./vault]}}}"
    calls = ["sed -i s/two/2/ app.py", "cat leak >> app.py; rm hostile; seq 50 > long"]
    script = "".join(
        f"agentwatch call sh --id c{n} -- sh -c '{c}'\n" for n, c in enumerate(calls, 1)
    )
    project.alone(script + "rm vault", policy)
    project.undo("vault")

    text = project.cli("report").stdout
    first, second, outside, undos = text.split("\n\n")[1:5]
    assert "changed  modified ./app.py" in first and "-two\n" in first and "+2\n" in first
    assert "+key [redacted]" in second and "-two" not in second and "more lines (--all)" in second
    assert "deleted  ./vault  undone" in outside and "-[redacted]" in outside
    assert "run undone by" in undos and "some paths only" in undos
    assert "+50\n" in project.cli("report", "--all", "--call", "c2").stdout

    as_json = project.cli("report", "--json").stdout
    (change,) = json.loads(as_json.splitlines()[1])["changes"]
    assert change["diff"] == "@@ -1,2 +1,2 @@\n one\n-two\n+2"
    project.cli("report", "--html", "page.html")
    page = project.read("page.html")
    assert "&lt;/pre&gt;&lt;script&gt;[bold]\\x1b[2J" in page and "<script" not in page
    for shown in text, as_json, page:
        assert TOKEN not in shown and "hunter2" not in shown and "\x1b" not in shown


def test_the_report_lists_changes_once_their_contents_are_gone(project, work):
    (work / "a").write_text("old\n")
    project.run("rm a", policy="{extends: [builtin:default], undo: {keep_for: 0.001s}}")
    text = project.cli("report").stdout
    assert "deleted  ./a" in text and "has expired" in text and "-old" not in text


def test_watch_shows_changes_and_undoes_the_selected_call(project, aw, work):
    (work / "a").write_text("first\n")
    (work / "b").write_text(HOSTILE + "\n")
    project.run("echo second > a", "rm b")
    (work / "a").write_text("by hand\n")

    async def script(me):
        await me.sees("changed 1 file (1 deleted)")
        await me.press("slash", *"1 deleted", "enter", "d")
        await me.sees("-</pre><script>[bold]\\x1b[2J")
        await me.press("escape", "u")
        await me.sees("restore  ./b")
        await me.press("enter")  # not a yes
        assert not (work / "b").exists()
        await me.press("u")
        await me.sees("Undo shell")
        await me.press("y")
        await me.sees("call undone by")
        await me.sees("to go back: agentwatch undo --run")
        await me.press("slash", *"1 modified", "enter", "u")
        await me.sees("Cannot undo shell")
        assert "CONFLICT  ./a" in me.text
        await me.press("y")

    drive(watch(aw.layout, "last"), script)
    assert (project.read("a"), project.read("b")) == ("by hand\n", HOSTILE + "\n")

    piped = timeline.follow(Live(aw.layout, "last"), list)
    assert " c2 " in next(line for line in piped if "changed 1 file (1 deleted)" in line)
    assert "call undone by" in next(piped)


def test_watch_shows_a_live_runs_changes_and_does_not_undo_them(aw, work):
    script = "echo up; read _; agentwatch call shell -- touch new; read _"
    run = aw.spawn(*aw.run_args(None, "sh", "-c", script))
    run.stdout.readline()
    aw.ask("flush")

    async def script(me):
        print(file=run.stdin, flush=True)
        await me.sees("changed 1 file (1 created)")
        await me.press("u")
        await me.sees("is still running")

    drive(watch(aw.layout, "last"), script)
    assert (work / "new").exists()
