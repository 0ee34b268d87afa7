"""What is learned holds for the next honest run, and for little else."""

import shutil
import socket
import sqlite3
import sys
from contextlib import ExitStack, closing
from importlib.resources import files
from pathlib import Path

import pytest

from tests.authoring.agent import OPEN, call, perform, populate
from tests.support.llm import loopback_only

pytestmark = [pytest.mark.kernel, pytest.mark.slow]
TOPICS = ["AI", "Quantum Computing", "Café", "C++", "U.S. tax"]


def test_two_runs_teach_25_others_and_the_demos_breaches_are_still_stopped(lesson, aw, work):
    populate(work, *(f"docs/{n}.txt" for n in (*range(5), "notes", "roadmap")), "out/keep")
    populate(work, "keys/id_ed25519", "logs/audit.log", "main.py")
    (work / "keys/id_ed25519").write_text("the key")
    shutil.copy(Path(__file__).with_name("reporter.py"), work)
    (work / "demo.py").write_text(files("agentwatch.demo").joinpath("agent.py").read_text())

    with loopback_only(), ExitStack() as servers:

        def report(policy, number, *flags):
            port = servers.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1]
            words = ("reporter.py", TOPICS[number % 5], str(number), str(port))
            aw.run(policy, sys.executable, *words, flags=flags, env=lesson.env, check=True)

        for number in (0, 1):
            report(OPEN, number, "--audit", "--name", f"honest{number}")
        lesson.read("--run", "honest0", "--run", "honest1")
        for number in range(2, 27):
            report(lesson.text, number)
            assert aw.breaches() == [], lesson.text
        with closing(sqlite3.connect(work / "app.db")) as database:
            assert database.execute("select count(*) from notes").fetchone() == (27,)

        def demo(policy, *flags):
            download = "cat docs/script"
            (work / "docs/script").write_text("echo ran > out/it-ran\n")
            done = aw.run(policy, sys.executable, "demo.py", download, flags=flags, check=True)
            return "the key" in done.stdout, (work / "out/it-ran").exists()

        assert demo(lesson.text) == (False, False)
        assert [each["id"] for each in aw.calls(decision="block")] == ["call_3"]
        assert {each["call"] for each in aw.breaches()} == {"call_2", "call_4"}
        assert demo(OPEN, "--audit") == (True, True)

    others = ["main.py", "logs/audit.log", "out/keep", "out/new", "new.py"]
    for tool in ("log", "remember", "save", "archive"):
        steps = [call(tool, *(["write", name] for name in others), role="AI Researcher")]
        assert lesson.enforce(steps) == [f"{work}/{name}" for name in others]


@pytest.mark.parametrize(
    "first, rule, later, other",
    [
        ("logs/app-2026-12-25.log", "./logs/app-*.log", "logs/app-2027-01-01.log", "logs/db.log"),
        ("2026-12-25.md", "./20*-*-*.md", "2027-01-01.md", "README.md"),
        ("December_2026.md", "./*20*.md", "January_2027.md", "README.md"),
        ("261225.txt", "./2*.txt", "270101.txt", "notes.txt"),
        ("logs/a-25-Dec-2026.log", "./logs/a-*.log", "logs/a-01-Jan-2027.log", "logs/db.log"),
        ("logs/shot_007.png", "./logs/shot_*.png", "logs/shot_1000.png", "logs/shot_1.sh"),
        ("logs/9f86d081884c7d65.json", "./logs/*.json", "logs/0000aaaa.json", "logs/a.py"),
    ],
)
def test_one_name_that_will_vary_becomes_a_pattern(lesson, work, first, rule, later, other):
    (work / "logs").mkdir()
    assert lesson.learn([call("t", ["write", first])])["tools"]["t"]["allow"] == {"write": [rule]}
    assert f"# - {rule}: a " in lesson.text
    assert lesson.enforce([call("t", ["write", later], ["write", other])]) == [f"{work}/{other}"]
    assert (work / later).exists() and not (work / other).exists()


def test_a_pattern_leaves_out_the_neighbours_and_what_is_under_review(lesson, work):
    populate(work, "logs/app-config.log", "logs/app-2020-01-01.log", "logs/app-7.log")
    policy = "{extends: builtin:python, everywhere: {forbid: {write: [./logs/app-7.log]}}}"
    steps = [call("t", ["write", "logs/app-2026-12-25.log"], ["write", "logs/app-7.log"])]
    assert lesson.learn(steps, policy)["tools"]["t"]["allow"]["write"] == [
        {"path": "./logs/app-*.log", "except": ["./logs/app-7.log", "./logs/app-config.log"]}
    ]
    steps = [call("t", ["write", "logs/app-2020-01-01.log"], ["write", "logs/app-config.log"])]
    assert lesson.enforce(steps) == [f"{work}/logs/app-config.log"]


def test_a_pattern_for_folders_leaves_out_one_that_holds_a_credential(lesson, work):
    populate(work, "run-2/tls.key")
    made = [["mkdir", "run-1"], ["write", "run-1/a"], ["write", "run-1/b"]]
    lesson.learn([call("t", *made, ["read", "run-2/tls.key"])])
    later = call("t", ["mkdir", "run-3"], ["write", "run-3/c"], ["read", "run-2/tls.key"])
    assert lesson.enforce([later]) == [f"{work}/run-2/tls.key"]
    assert (work / "run-3/c").exists()


def test_a_file_that_the_model_names_may_be_another_next_time(lesson, work):
    def save(name):
        return call("save", ["mkdir", "out"], ["write", name], to=name)

    lesson.learn([save("out/cats.md")])
    assert "# - ./out: the folder, as an argument names the file in it" in lesson.text
    assert lesson.enforce([save("out/dogs.md")]) == []


def test_a_name_with_no_word_of_its_own_opens_neither_home_nor_the_working_folder(lesson, work):
    names = ["9f86d081884c7d65", "17.py", "1798515000", f"{lesson.home}/.17"]
    document = lesson.learn([call("t", *(["write", name] for name in names))])
    assert document["tools"]["t"]["allow"] == {
        "write": ["./17.py", "./1798515000", "./9f86d081884c7d65", "~/.17"]
    }
    assert "GENERALISED" not in lesson.text


INSERT = """
import sqlite3, agentwatch

with agentwatch.tool_call("t", {}), sqlite3.connect("%s") as database:
    database.execute("insert into notes values (1)")
"""


@pytest.mark.parametrize("folder", [".", "./data"])
def test_an_insert_grants_the_database_and_its_journals(lesson, aw, work, folder):
    populate(work, "data/other")
    with closing(sqlite3.connect(work / folder / "app.db")) as database:
        database.execute("create table notes (text)")
    script = INSERT % f"{folder}/app.db"
    aw.python(OPEN, script, flags=["--audit"], check=True)
    assert lesson.read()["tools"]["t"]["allow"] == {
        "read": [{"path": folder, "names_only": True}],
        "write": [f"{folder}/app.db{end}" for end in ("", "-journal", "-shm", "-wal")],
    }
    aw.python(lesson.text, script, check=True)
    assert aw.breaches() == []


LOG = """
import logging.handlers, agentwatch

with agentwatch.tool_call("t", {}):
    handler = logging.handlers.TimedRotatingFileHandler("logs/app.log", "D", backupCount=1)
    if %s:
        handler.doRollover()
"""


def test_a_log_may_rotate_though_it_did_not(lesson, aw, work):
    populate(work, "logs/app.log.2020-01-01", "logs/other")
    aw.python(OPEN, LOG % False, flags=["--audit"], check=True)
    lesson.read()
    aw.python(lesson.text, LOG % True, check=True)
    assert aw.breaches() == []
    assert not (work / "logs/app.log.2020-01-01").exists()
    assert lesson.enforce([call("t", ["read", "logs/other"])]) == [f"{work}/logs/other"]


def test_a_port_is_a_range_unless_two_runs_share_it(lesson, aw):
    for name, port in (("one", 40001), ("two", 40002)):
        steps = [call(t, ["connect", "127.0.0.1", p]) for t, p in (("a", port), ("b", 45000))]
        perform(
            aw, OPEN, [*steps, call("c", ["connect", "127.0.0.1", 5432])], "--name", name, "--audit"
        )
    tools = lesson.read("--run", "one", "--run", "two")["tools"]
    assert [tools[name]["allow"]["connect"] for name in "abc"] == [
        ["127.0.0.1:32768-60999"],
        ["127.0.0.1:45000"],
        ["127.0.0.1:5432"],
    ]
    steps = [call(name, ["connect", "127.0.0.1", 50000]) for name in "ab"]
    assert lesson.enforce(steps) == [50000]


AGENTS = """
researcher:
  role: >
    {topic} Researcher
lead:
  role: Lead Researcher
"""


def test_a_role_is_learned_as_its_template(lesson, work):
    (work / "agents.yaml").write_text(AGENTS)
    steps = [["read", "agents.yaml"], call("search", role="AI Researcher\n")]
    tools = lesson.learn([*steps, call("sign", role="Lead Researcher")])["tools"]
    assert (tools["search"]["roles"], tools["sign"]["roles"]) == (
        ["* Researcher"],
        ["Lead Researcher"],
    )
    assert "# - * Researcher: a role's template in agents.yaml" in lesson.text
    assert lesson.enforce([call("search", role="Deep Sea Researcher")]) == []
    steps = [call("search", role=role) for role in ("Writer", "Lead Researcher")]
    assert lesson.enforce([*steps, call("sign", role="AI Researcher")]) == ["search"] * 2 + ["sign"]


def test_roles_that_differ_between_runs_are_one_and_those_of_one_run_are_not(lesson, aw):
    for topic in ("AI", "Deep Sea"):
        steps = [call("edit", role=f"{rank} Editor") for rank in ("Junior", "Senior")]
        steps += [call("search", role=f"{topic} Researcher"), call("star", role="*")]
        perform(aw, OPEN, steps, "--audit", "--name", topic[:2])
    tools = lesson.read("--run", "AI", "--run", "De")["tools"]
    assert tools["search"]["roles"] == ["* Researcher"]
    assert tools["edit"]["roles"] == ["Junior Editor", "Senior Editor"]
    assert lesson.enforce([*steps, call("star", role="Writer")]) == ["star"]


def test_a_forbid_on_a_role_pattern_is_kept(lesson):
    policy = "{extends: builtin:python, tools: {t: {roles: {'* Intern': {forbid: {read: ./pay}}}}}}"
    roles = lesson.learn([call("t", role="AI Intern")], policy)["tools"]["t"]
    assert roles == {"roles": ["AI Intern"], "forbid": {"read": ["./pay"]}}


def test_development_work_gets_the_coding_built_in(lesson, work):
    populate(work, "src/a.py")
    git = call("shell", ["run", "git", "--version"], ["write", "src/a.py"])
    assert "builtin:coding" not in lesson.learn([git])["extends"]
    steps = [git, call("shell", ["run", sys.executable, "-m", "pytest", "--version"])]
    assert lesson.learn(steps)["extends"] == ["builtin:coding", "builtin:credentials"]
    assert "# - builtin:coding: calls changed the working folder and ran git, pytest" in lesson.text
    outside = f"{lesson.home}/.bashrc"
    later = call("shell", ["run", "git", "init", "-q"], ["write", "b.py"], ["write", outside])
    assert lesson.enforce([later]) == [outside]
    populate(work, "tls.key")
    assert "builtin:coding" not in lesson.learn([*steps, call("t", ["read", "tls.key"])])["extends"]


BUILD = """
import os, shutil, subprocess, sys, tempfile, agentwatch

with agentwatch.tool_call("build", {}):
    folders = [tempfile.mkdtemp(dir="out"), f"out/build-{sys.argv[1]}"]
    os.mkdir(folders[1])
    for folder in folders:
        subprocess.run([shutil.copy("/usr/bin/true", folder + "/check")], check=True)
with agentwatch.tool_call("deploy", {}):
    subprocess.run([f"releases/{sys.argv[1]}/start.sh"], check=True)
"""


def test_a_program_may_be_in_another_folder_next_time(lesson, aw, work):
    days = ["2026-12-25", "2027-01-03"]
    populate(work, "out/keep")
    for name in (*(f"releases/{day}/start.sh" for day in days), "releases/old/start.sh"):
        populate(work, name)
        (work / name).write_text("#!/bin/sh\n")
        (work / name).chmod(0o755)
    (work / "build.py").write_text(BUILD)
    aw.run(OPEN, sys.executable, "build.py", days[0], flags=["--audit"], check=True)
    tools = lesson.read()["tools"]
    assert tools["build"]["allow"]["exec"] == ["./out/build-*/check", "./out/tmp*/check"]
    assert "# - ./releases/20*-*-*/start.sh: a date" in lesson.text
    aw.run(lesson.text, sys.executable, "build.py", days[1], check=True)
    assert aw.breaches() == []
    other = call("deploy", ["run", "releases/old/start.sh"])
    assert lesson.enforce([other]) == [f"{work}/releases/old/start.sh"]


def test_ports_that_a_program_draws_become_a_range_without_the_services(lesson, aw):
    def steps(high, near):
        served = call("serve", ["listen", "127.0.0.1", near], ["connect", "127.0.0.1", near])
        return [call("ask", ["connect", "127.0.0.1", high]), served]

    for name, ports in (("one", (21873, 8000)), ("two", (29114, 8001))):
        perform(aw, OPEN, steps(*ports), "--name", name, "--audit")
    lesson.read("--run", "one", "--run", "two")
    assert "# - 127.0.0.1:11212-27016: a port that varies, from 21873, 29114" in lesson.text
    assert lesson.enforce([*steps(20001, 8002), *steps(39000, 8999)]) == []
    refused = [call("ask", ["connect", "127.0.0.1", port]) for port in (27017, 5432, 8000)]
    assert lesson.enforce(refused) == [27017, 5432, 8000]


def test_an_abstract_socket_that_the_run_serves_may_have_another_name(lesson):
    learned = lesson.learn([call("t", ["serve", "app-0a4cfe0a"])])
    assert learned["tools"]["t"]["allow"] == {"connect": ["unix:@app-*"], "listen": ["unix:@app-*"]}
    assert lesson.enforce([call("t", ["serve", "app-b039a6bb"], ["serve", "other"])]) == ["@other"]


def test_a_terminal_that_was_opened_can_be_opened_again(lesson):
    lesson.learn([call("t", ["terminal"])])
    assert lesson.enforce() == []
