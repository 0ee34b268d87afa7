"""A generator's body works for its call, and whoever takes its pieces does not."""

import hashlib
import json

import pytest

pytestmark = pytest.mark.kernel

POLICY = """
version: 1
extends: [builtin:python]
tools:
  fetch: {taints: [web]}
  shell: {refuses: [web]}
  forked: {isolate: process}
  threaded: {isolate: thread}
  plain: {}
"""
PRELUDE = """
import asyncio, json, sqlite3, threading, agentwatch

def outcome(function, *args):
    try:
        return function(*args)
    except Exception as error:
        return f"{type(error).__name__} {error}"
"""


@pytest.fixture
def run(aw):
    return lambda source: json.loads(aw.python(POLICY, PRELUDE + source, check=True).stdout)


def test_the_record_tells_how_it_ended_and_what_it_yielded(aw, run):
    ran, unknown, forked = run("""
ran = []
def words(fail=False):
    ran.append(fail)
    yield "one "
    if fail:
        raise KeyError
    yield "two"

plain = agentwatch.tool(name="plain")(words)
plain()
list(plain())
next(plain())
outcome(list, plain(True))
refused = [outcome(list, agentwatch.tool(name=name)(words)()) for name in ("unknown", "forked")]
print(json.dumps([ran, *refused]))
""")
    assert ran == [False, False, True]
    assert unknown.startswith("Blocked") and "does not list" in unknown
    assert forked.startswith("Blocked") and "return a list" in forked
    assert [(call["outcome"], call["result_sha256"]) for call in aw.calls()] == [
        ("returned", hashlib.sha256(b"one two").hexdigest()),
        ("returned", hashlib.sha256(b"one ").hexdigest()),
        ("raised", None),
        ("blocked", None),
        ("blocked", None),
    ]


def test_a_piece_has_its_label_while_the_call_is_open(run):
    labelled, unlabelled = run("""
shell = agentwatch.tool(name="shell")(lambda command: "ran")
def first_piece_of(name, text):
    pieces = agentwatch.tool(name=name)(lambda: (yield text))()
    return outcome(shell, next(pieces))

print(json.dumps([first_piece_of("fetch", "echo page"), first_piece_of("plain", "echo mine")]))
""")
    assert labelled.startswith("Blocked") and "refuses web" in labelled
    assert unlabelled == "ran"


def test_a_thread_of_its_own_is_one_thread_and_ends_with_it(run):
    assert (
        run("""
def rows():
    for row in sqlite3.connect(":memory:").execute("values (1), (2)"):
        yield row[0], threading.current_thread() is threading.main_thread()

async def rows_later():
    for row in rows():
        yield await asyncio.sleep(0, row)

async def collect():
    return [row async for row in threaded(rows_later)()]

threaded = agentwatch.tool(name="threaded")
seen = [list(threaded(rows)()), asyncio.run(collect())]
for thread in set(threading.enumerate()) - {threading.main_thread()}:
    thread.join()
unfinished = threaded(rows)()
next(unfinished)
print(json.dumps(seen))
""")
        == [[[1, False], [2, False]]] * 2
    )
