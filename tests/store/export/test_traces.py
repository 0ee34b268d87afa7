"""Calls as spans: in the agent's own trace, in that of whoever started the run, or in a new one."""

import json
import os
from pathlib import Path

import pytest

from tests.support import llm, tracing
from tests.support import records as r
from tests.support.stores import HOSTILE, cli, fill_hostile

TRACE, SPAN = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"


def spans_of_last_run(aw):
    aw.ask("flush")
    return tracing.exported(aw.cli("export", "--format", "otlp", "--run", "last", check=True))


@pytest.mark.kernel
@pytest.mark.framework
def test_the_real_sdks_spans_and_ours_form_one_tree(own, work):
    (work / ".env").write_text("KEY=hunter2")
    program = Path(__file__).parent / "programs/traced_agent.py"
    python = llm.interpreter("frameworks")
    env = {**llm.ENVIRONMENT, "OTEL_SDK_DISABLED": "false"}
    own.start()
    with llm.loopback_only(), tracing.receiving() as receiver:
        done = own.run(None, python, program, receiver.url, env=env, check=True)
        calls = {call["tool"]: call for call in own.calls()}
        own.cli("ship", receiver.url, env=env, check=True)
    spans, lineages = receiver.spans, tracing.lineages(receiver.spans)
    assert {lineage[0] for lineage in lineages} == {"request"}
    assert {span.trace for span in spans} == {call["trace_id"] for call in calls.values()}

    by_id = {span.id: span for span in spans}
    for tool, call in calls.items():
        span = by_id[call["uid"]]
        theirs = by_id[span.parent]
        assert span.is_ours and not theirs.is_ours and span.name == f"execute_tool {tool}"
        for name in ("operation.name", "tool.name", "tool.call.id", "agent.name"):
            assert span.facts[f"gen_ai.{name}"] == theirs.facts[f"gen_ai.{name}"]
        assert (span.facts["gen_ai.conversation.id"], span.facts["user.id"]) == ("talk-1", "ada")
        assert theirs.start <= span.start <= span.end <= theirs.end

    def beneath(tool):
        return {span.name: span for span in spans if span.parent == calls[tool]["uid"]}

    interpreter = f"exec {os.path.basename(os.path.realpath(python))}"
    ran, inner = beneath("convert")[interpreter], beneath("convert")["in the child"]
    assert ran.start < inner.start and inner.end < ran.end and ran.facts["process.exit.code"] == 0
    assert list(beneath("fetch")) == [f"connect 127.0.0.1:{receiver.server_port}"]
    [breach] = beneath("steal").values()
    assert (breach.name, breach.facts["file.path"]) == ("breach read", f"{work}/.env")
    assert breach.facts["agentwatch.rule"] in breach.error

    used = {name for span in spans if span.is_ours for name in span.facts}
    assert {name for name in used if not name.startswith("agentwatch.")} <= {
        *json.loads(done.stdout)
    }


@pytest.mark.kernel
@pytest.mark.parametrize("given", [f"00-{TRACE}-{SPAN}-00", "malformed"])
def test_agentwatch_call_joins_the_trace_that_the_run_was_started_in(aw, given):
    inner = "agentwatch call inner -- printenv TRACEPARENT"
    other = f"00-{'a' * 32}-{'b' * 16}-01"
    script = f"""
        printenv TRACEPARENT
        agentwatch call outer -- sh -c 'printenv TRACEPARENT; {inner}'
        TRACEPARENT={other} agentwatch call elsewhere -- false
    """
    done = aw.run(None, "sh", "-c", script, env={"TRACEPARENT": given})
    outer, inner, elsewhere = aw.calls()
    is_joined = given != "malformed"
    trace, flags = (TRACE, "00") if is_joined else (outer["trace_id"], "01")
    assert done.stdout.split() == [
        given,
        *(f"00-{trace}-{c['uid']}-{flags}" for c in (outer, inner)),
    ]
    assert (inner["trace_id"], elsewhere["trace_id"]) == (trace, "a" * 32)
    assert aw.runs()[-1].get("traceparent") == (given if is_joined else None)
    spans = spans_of_last_run(aw)
    root = (SPAN if is_joined else "run sh", "execute_tool outer")
    assert {
        (*root, "exec printenv"),
        (*root, "execute_tool inner", "exec printenv"),
        ("b" * 16, "execute_tool elsewhere", "exec false"),
    } <= {*tracing.lineages(spans)}
    failed = {span.name: span.error for span in spans if span.error and span.name != "run sh"}
    assert failed == {"execute_tool elsewhere": "raised", "exec false": "exit 1"}


@pytest.mark.kernel
def test_each_way_to_start_a_process_passes_on_its_calls_span(aw):
    policy = """
        version: 1
        extends: [builtin:default]
        tools: {isolated: {isolate: process}, dropping: {drop_env: [TRACEPARENT]}}
    """
    source = """
        import asyncio, os, subprocess
        import agentwatch

        SHOW = ["/bin/sh", "-c", 'echo "${TRACEPARENT-none}"']

        async def with_asyncio():
            await (await asyncio.create_subprocess_exec(*SHOW)).wait()

        def with_putenv():
            os.putenv("FROM_C", "kept")
            subprocess.run('test "$FROM_C" = kept && printenv TRACEPARENT', shell=True)

        for name, start in {
            "inherited": lambda: subprocess.run(SHOW),
            "copied": lambda: subprocess.run(SHOW, env={**os.environ, "MORE": "a=b"}),
            "small": lambda: subprocess.run(SHOW, env={b"A": b"1"}),
            "spawn": lambda: os.waitpid(os.posix_spawn(SHOW[0], SHOW, os.environ), 0),
            "fork": lambda: os.spawnv(os.P_WAIT, SHOW[0], SHOW),
            "system": lambda: os.system(SHOW[2]),
            "asyncio": lambda: asyncio.run(with_asyncio()),
            "putenv": with_putenv,
            "isolated": lambda: print(os.environ["TRACEPARENT"]),
            "own": lambda: subprocess.run(SHOW, env={"TRACEPARENT": "own"}),
            "empty": lambda: subprocess.run(SHOW, env={}),
            "dropping": lambda: subprocess.run(SHOW),
        }.items():
            agentwatch.tool(name=name)(start)()
        subprocess.run(SHOW)
    """
    before = f"00-{TRACE}-{SPAN}-01"
    done = aw.python(policy, source, env={"TRACEPARENT": before}, check=True)
    passed_on = [f"00-{TRACE}-{call['uid']}-01" for call in aw.calls()[:-3]]
    assert done.stdout.split() == [*passed_on, "own", "none", "none", before]


@pytest.mark.kernel
def test_a_nested_call_lies_beneath_the_nearer_of_call_and_span(aw, work):
    """With as much of OpenTelemetry's API as the shim asks for."""
    source = """
        import sys, types
        import agentwatch

        span = types.SimpleNamespace(is_valid=True, trace_id=7, span_id=1, trace_flags=1)
        current = types.SimpleNamespace(get_span_context=lambda: span)
        sys.modules["opentelemetry.trace"] = types.SimpleNamespace(get_current_span=lambda: current)
        with agentwatch.tool_call("outer"):
            with agentwatch.tool_call("in the call"):
                pass
            span.span_id = 2
            with agentwatch.tool_call("in a new span"):
                pass
    """
    aw.python(None, source, check=True)
    outer, *_ = calls = aw.calls()
    assert {call["trace_id"] for call in calls} == {f"{7:032x}"}
    assert [call["parent_span_id"] for call in calls] == [f"{1:016x}", outer["uid"], f"{2:016x}"]


@pytest.fixture
def hex_uids(monkeypatch):
    begin = r.call_begin
    monkeypatch.setattr(r, "call_begin", lambda no, **given: begin(no, uid=f"{no:016x}", **given))


def exported(layout, *filters):
    return tracing.exported(cli(layout, "export", "--format", "otlp", *filters))


def test_calls_from_before_there_were_traces_lie_beneath_their_run(hex_uids, filled):
    calls = ("shell", "read_document", "wipe", "export")
    shell, read, *_ = lineages = [("run job2", f"execute_tool {tool}") for tool in calls]
    lineages += [(*read, "breach read"), (*read, "breach connect localhost:8080")]
    lineages += [("run job2",), (*shell, "exec ls")]
    assert sorted(tracing.lineages(exported(filled, "--run", "job2"))) == sorted(lineages)
    assert len({span.trace for span in exported(filled)}) == 2


@pytest.mark.parametrize("most", [4 << 20, 2500], ids=["whole", "in halves"])
def test_ship_sends_each_span_once_when_it_has_ended(hex_uids, layout, writer, most):
    def at(second, op, pid, path=None, **extra):
        when = r.START + second * r.SECOND
        return r.event(path, op=op, call=1, pid=pid, time=when, extra=extra or None)

    with tracing.receiving(most) as receiver:

        def shipped(*batch):
            writer.append(*batch[:2], {}, batch[2])
            before = len(receiver.spans)
            cli(layout, "ship", receiver.url)
            return [(s.name, (s.end - s.start) // r.SECOND) for s in receiver.spans[before:]]

        begun = [r.policy(), r.run_start(), r.call_begin(1)]
        starts = [at(1, "exec", 7, "/bin/sh"), at(1, "exec", 8, "/bin/server")]
        assert shipped(begun, starts, []) == []
        ends = [at(2, "exec", 7, "/bin/make"), at(5, "exit", 7, signal=9), r.breach()]
        assert shipped([], ends, [r.call_end(1)]) == [
            *(("exec sh", 1), ("exec make", 3), ("breach read", 0), ("execute_tool shell", 2))
        ]
        assert shipped([r.run_end()], [], []) == [("exec server", 8), ("run python", 9)]
    assert {span[:4] for span in receiver.spans} == {span[:4] for span in exported(layout)}
    assert {lineage[0] for lineage in tracing.lineages(receiver.spans)} == {"run python"}


def test_hostile_text_is_valid_otlp(hex_uids, layout):
    fill_hostile(layout)
    spans = exported(layout)
    assert sum(span.name.startswith("execute_tool") for span in spans) == len(HOSTILE)
    assert all(span.name.isprintable() for span in spans)
