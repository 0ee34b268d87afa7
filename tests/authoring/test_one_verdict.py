"""For generated policies and actions, the kernel, explain, simulate, drill and report agree."""

import json
import random

import pytest

from tests.authoring.agent import OPEN, call, perform
from tests.authoring.generated import FILES, SEEDS, reset, scope

pytestmark = pytest.mark.kernel

# Each tool and role, as the gate gets them, by the name that `drill` gives the pair.
CALLERS = {
    "a": ("a", None),
    "b as R": ("b", "R\n"),
    "b as S": ("b", "S"),
    "any unlisted tool": ("unlisted", None),
}
PROGRAMS = [["cat", "a/x.txt"], ["cat", "-n", "c/.z"], ["ls"], ["ls", "c"], ["./plain.sh"]]
HOSTS = ["127.0.0.1", "127.0.0.2", "localhost"]
ACTIONS = 60


def policy(dice):
    tools = {"a": scope(dice), "b": {**scope(dice), "roles": {"R": scope(dice), "S": {}}}}
    settings = {"extends": ["builtin:python"], "unknown_tools": "allow"}
    return json.dumps({**settings, "every_tool": scope(dice), "tools": tools}, indent=1)


def action(dice):
    """Its op, its step for the agent, its words for `explain`, and its value for `drill`."""
    op = dice.choice(["read", "write", "exec", "connect"])
    if op == "exec":
        argv = dice.choice(PROGRAMS)
        return op, ["run", *argv], [argv[0], "--", *argv], argv
    if op == "connect":
        host, port = dice.choice(HOSTS), dice.choice([80, 81, 82])
        return op, [op, host, port], [f"{host}:{port}"], f"{host}:{port}"
    path = dice.choice([*FILES, "link"])
    return op, [op, path], [path], path


def is_the_action(event, op, work):
    """Not what a program does once it runs, nor its failed tries along PATH."""
    if op in ("read", "write"):
        return event["op"] == op and event["path"].startswith(f"{work}/")
    return event["op"] == op and (op == "connect" or not event.get("errno"))


def lines(done):
    return [json.loads(line) for line in done.stdout.splitlines()]


@pytest.mark.parametrize("seed", SEEDS)
def test_every_verdict_is_the_kernels(aw, work, command, monkeypatch, tmp_path, seed):
    dice = random.Random(seed)
    reset(work)
    (work / "plain.sh").write_text("#!/bin/sh\n")
    (work / "plain.sh").chmod(0o755)
    monkeypatch.chdir(work)
    monkeypatch.setenv("PATH", aw.env["PATH"])
    monkeypatch.setenv("AGENTWATCH_STATE_DIR", str(aw.state))
    tried = [(dice.choice(list(CALLERS)), *action(dice)) for _ in range(ACTIONS)]
    steps = [call(CALLERS[who][0], step, role=CALLERS[who][1]) for who, _, step, _, _ in tried]
    cases = [{"name": str(no), op: value} for no, (_, op, _, _, value) in enumerate(tried)]
    (tmp_path / "cases.json").write_text(json.dumps(cases))
    perform(aw, OPEN, steps, "--audit")
    recorded, outcomes = aw.runs()[-1]["id"], set()
    for _ in range(2):
        file = aw.policy(policy(dice))
        perform(aw, file, steps, "--audit")
        events = aw.events()
        simulated = lines(command("policy", "simulate", file, "--run", recorded, "--json"))
        drilled = lines(command("drill", file, "--cases", tmp_path / "cases.json", "--json"))
        report = lines(command("report", "--json"))
        sections = {line["id"]: line for line in report if line["type"] == "call"}
        for (who, op, _, words, _), step, case in zip(tried, steps, drilled, strict=True):
            (tool, role), call_id = CALLERS[who], step[4]
            asked = ["--json", "--tool", tool, *(["--role", role] if role else [])]
            [explained] = lines(command("policy", "explain", *asked, file, op, *words))
            own = [e for e in events if e["call"] == call_id and is_the_action(e, op, work)]
            allowed = all(event["verdict"] == "allow" for event in own)
            predicted = [e for e in simulated if e["call"] == call_id and e["now"] == "breach"]
            said = {
                "explain": explained["verdict"] == "allow",
                "simulate": not any(is_the_action(event, op, work) for event in predicted),
                "drill": who in case["through"],
            }
            assert own and said == dict.fromkeys(said, allowed), (file, who, op, words)
            assert explained["rule"] in {event["rule"] for event in own}
            used = {grant["rule"] for grant in sections[call_id]["granted"] if grant["used"]}
            if op != "exec":  # a program goes on to use grants of its own
                assert used == ({explained["rule"]} if allowed else set()), (file, who, op, words)
            elif allowed:
                assert explained["rule"] in used
            outcomes.add((op, allowed))
    assert len(outcomes) >= 7
