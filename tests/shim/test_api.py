"""`tool_call` and `@tool` in a run: what the gate is told, and what the caller gets back."""

import hashlib
import json
import textwrap

import pytest

pytestmark = pytest.mark.kernel

POLICY = """\
version: 1
extends: [builtin:python]
everywhere:
  forbid: {read: [./secrets]}
tools:
  t: {}
  inline: {isolate: none}
  threaded: {isolate: thread}
  export:
    args: {days: {max: 90, otherwise: constrain}}
  publish: {roles: [Writer]}
  read:
    args: {path: {within: ./docs}}
    allow: {read: ["{path}"]}
  read_tree:
    args: {path: {within: ./docs}}
    allow: {read: ["{path}/**"]}
"""
PRELUDE = """
import asyncio, json, os, signal, threading, agentwatch
from pathlib import Path

def outcome(function, *args):
    try:
        return function(*args)
    except Exception as error:
        return " ".join([type(error).__name__, str(error), *getattr(error, "__notes__", [])])

def show(*values):
    print(json.dumps(values))
"""


@pytest.fixture
def run(aw, python):
    def run(source, **options):
        _, script = aw.script(PRELUDE + textwrap.dedent(source))
        done = aw.run(POLICY, python, script, check=True, **options)
        return json.loads(done.stdout)

    return run


def test_arguments_results_and_source_are_recorded(aw, run):
    seen = run("""
        class Exporter:
            @agentwatch.tool(role="Clerk")
            def export(self, to, days=365, **options):
                return f"{type(to).__name__} {days} {options}"

        with agentwatch.tool_call("export", {"days": 500}, call_id="call_1") as call:
            call.result = {"rows": 2}
        show(Exporter().export(Path("x"), zipped=True), call.args, call.decision)
    """)
    assert seen == ["PosixPath 90 {'zipped': True}", {"days": 90}, "constrain"]
    block, function = aw.calls()
    assert (block["id"], function["role"]) == ("call_1", "Clerk")
    assert set(function["args"]) == {"to", "days", "zipped"}
    assert block["result_sha256"] == hashlib.sha256(b'{"rows":2}').hexdigest()
    assert function["result_sha256"] == hashlib.sha256(seen[0].encode()).hexdigest()
    assert function["source"]["qualname"] == "Exporter.export"


def test_checks_reach_an_argument_however_it_is_given(aw, run):
    *clamped, unnamed, unchecked = run("""
        import functools

        def with_database(function):
            @functools.wraps(function)
            def wrapper(*args, retries=0, **kwargs):
                return function("database", *args, **kwargs)
            return wrapper

        export = agentwatch.tool(name="export")
        wrapped = with_database(lambda database, days=365, *, to: days)
        show(
            export(lambda days: days)(500),
            export(lambda days: days)(days=500),
            export(lambda to="x", days=365, /: days)(),
            export(lambda *more, days=365: days)(1, 2),
            export(lambda **options: options["days"])(days=500),
            export(wrapped)(days=500, to="x", retries=1),
            export(wrapped)(to="x"),
            outcome(export(with_database(lambda database, days: days)), 500),
            agentwatch.tool(name="t")(with_database(lambda database, days: days))(500),
        )
    """)
    assert clamped == [90] * 7
    assert unnamed.startswith("Blocked") and "pass them by keyword" in unnamed
    assert (unchecked, aw.calls()[-1]["args"]) == (500, {"*": [500]})


def test_a_blocked_call_runs_nothing(aw, run):
    ran, role, unknown, unprintable, huge, no_ruleset, no_loop = run("""
        ran = []
        def attempt(name, role=None, value=None):
            return outcome(agentwatch.tool(name=name, role=role)(lambda v: ran.append(role)), value)

        class Unprintable:
            def __str__(self):
                raise RuntimeError("no text")

        async def off_any_loop():
            ran.append("coroutine")

        attempt("publish", "Writer")
        refusals = [attempt("publish", "Reader"), attempt("nameless")]
        refusals += [attempt("t", None, Unprintable()), attempt("t", None, "x" * 5_000_000)]

        import resource
        agentwatch.tool(name="inline")(lambda: None)()  # leaves a connection open
        limits = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (1, limits[1]))
        refusals.append(attempt("threaded"))
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)

        refusals.append(outcome(agentwatch.tool(name="t")(off_any_loop)().send, None))
        show(ran, *refusals)
    """)
    assert ran == ["Writer"]
    for refusal, cause in (
        (role, "Reader"),
        (unknown, "nameless"),
        (unprintable, "no text"),
        (huge, "the limit is"),
        (no_ruleset, "could not be confined"),
        (no_loop, "event loop"),
    ):
        assert refusal.startswith("Blocked agentwatch blocked") and cause in refusal
    assert all(call["ended"] for call in aw.calls())


def test_the_caller_learns_rule_target_and_call(aw, work, run):
    (work / "secrets").mkdir()
    (work / "secrets/key").write_text("hunter2")
    *told, plain = run("""
        def read():
            return Path("secrets/key").read_text()

        def raises(error):
            outcome(read)
            raise error

        t, explained = agentwatch.tool(name="t"), agentwatch.tool(name="t", explain=True)
        with agentwatch.tool_call("t") as call:
            outcome(read)
        show(
            call.message,
            outcome(t(read)),
            outcome(t(lambda: raises(ValueError("no key")))),
            outcome(t(lambda: raises(KeyError(1)))),
            explained(lambda: outcome(read))(),
            t(lambda: outcome(read) and "gave up")(),
        )
    """)
    assert plain == "gave up"
    for text, call, breach in zip(told, aw.calls(), aw.breaches(), strict=False):
        assert breach["rule"].endswith(".yaml:4")
        assert breach["rule"] in text and f"{work}/secrets/key" in text and call["id"] in text
    assert len(aw.breaches()) == 6


def test_an_argument_grants_only_what_it_names(aw, work, run):
    for name in ("docs/a.txt", "docs/b.txt", "docs/*", "docs/sub/c.txt", "outside.txt"):
        (work / name).parent.mkdir(exist_ok=True)
        (work / name).write_text("text")
    (work / "docs/link").symlink_to("../outside.txt")
    cases = [
        ("read", "docs/a.txt", "docs/a.txt", "text"),
        ("read", "docs/sub/../a.txt", "docs/a.txt", "text"),
        ("read", "docs/*", "docs/*", "text"),
        ("read_tree", "docs/sub", "docs/sub/c.txt", "text"),
        ("read", "docs/a.txt", "docs/b.txt", "PermissionError"),
        ("read", "docs/*", "docs/b.txt", "PermissionError"),
        ("read", "docs/**", "docs/sub/c.txt", "PermissionError"),
        ("read", "docs/sub", "docs/sub/c.txt", "PermissionError"),
        ("read_tree", "docs/sub", "docs/sub/../a.txt", "PermissionError"),
        ("read_tree", "docs", "docs/link", "PermissionError"),
        ("read", "docs/link", "docs/link", "Blocked"),
        ("read", "docs/../outside.txt", "outside.txt", "Blocked"),
    ]
    seen = run(f"""
        show(*[
            outcome(agentwatch.tool(name=tool)(lambda path: Path(opened).read_text()), named)
            for tool, named, opened, _ in {cases}
        ])
    """)
    assert [text.split()[0] for text in seen] == [case[3] for case in cases]


def test_a_body_on_its_own_thread_behaves_as_if_inline(aw, run):
    seen = run("""
        import contextvars, sys
        variable = contextvars.ContextVar("variable")
        variable.set("in")
        events = []

        @agentwatch.tool(name="threaded")
        def t():
            events.append([variable.get(), threading.Thread().daemon])
            variable.set("out")
            return threading.current_thread() is threading.main_thread()

        on_main = [t(), agentwatch.tool(name="inline")(t.__wrapped__)()]

        @agentwatch.tool(name="threaded")
        def spin():
            try:
                os.kill(os.getpid(), signal.SIGINT)
                while True:
                    threading.Event().wait(0.001)
            finally:
                unwound.set()

        signal.signal(signal.SIGINT, signal.default_int_handler)
        unwound = threading.Event()
        leave = agentwatch.tool(name="threaded")(lambda: sys.exit())
        for body, kind in ((spin, KeyboardInterrupt), (leave, SystemExit)):
            try:
                body()
            except kind:
                events.append(kind.__name__)
        show(on_main, events, unwound.wait(30))
    """)
    assert seen == [
        [False, True],
        [["in", False], ["out", False], "KeyboardInterrupt", "SystemExit"],
        True,
    ]
    assert all(call["ended"] for call in aw.calls())


def test_calls_leave_no_thread_or_descriptor_behind(work, run):
    (work / "docs").mkdir()
    (work / "docs/a.txt").touch()
    before, after = run("""
        @agentwatch.tool
        def read(path):
            return 1

        @agentwatch.tool
        async def t():
            await asyncio.sleep(60)

        async def cancelled():
            try:
                await asyncio.wait_for(t(), 0.001)
            except asyncio.TimeoutError:
                return 1

        def round_of(count):
            assert all(read("docs/a.txt") and asyncio.run(cancelled()) for _ in range(count))
            for thread in set(threading.enumerate()) - {threading.main_thread()}:
                thread.join()
            return len(os.listdir("/proc/self/fd"))

        show(round_of(2), round_of(30))
    """)
    assert after == before
