"""Evaluates one Rego file. It takes a line of JSON and answers with one, until it is left idle.

The engine is C++ and reads an agent's arguments. So it runs without root, and an alarm that nothing
handles ends it, whether or not its parent lives.
"""

import base64
import contextlib
import functools
import hashlib
import json
import os
import re
import resource
import select
import signal
import sys
from typing import Any

from regopy import rego_shared

from agentwatch.policy.rego.engine import builtins, plans, printed

_NOBODY = 65534
_MEMORY = 1 << 30
_IDLE = 300  # seconds
_COMPILING = 30
_ESCAPES = re.compile(r'(\\(u[0-9a-fA-F]{4}|["\\/bfnrt]))+')
_interpreter = functools.cache(plans.new_interpreter)  # a new one takes a millisecond to warm up
_LONE_SURROGATE = re.compile("[\ud800-\udfff]")


def main() -> None:
    replies = os.fdopen(os.dup(1), "w", encoding="ascii", buffering=1)
    printed.capture()
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    _limit_memory()
    signal.alarm(_COMPILING)
    try:
        bundle = plans.compiled(*json.loads(sys.stdin.buffer.readline()))
    except plans.RegoMistake as mistake:
        print(json.dumps({"error": str(mistake), "place": mistake.place}), file=replies)
        return
    builtins.FUNCTIONS["regex.match"]("", "")  # loads RE2, while all files can be read
    if os.getuid() == 0:
        os.setgroups([])
        os.setgid(_NOBODY)
        os.setuid(_NOBODY)
    reply: dict[str, Any] = {}
    while True:
        signal.alarm(0)
        print(json.dumps(reply), file=replies)
        if not select.select([0], [], [], _IDLE)[0] or not (line := sys.stdin.buffer.readline()):
            return
        seconds, call = json.loads(line)
        signal.setitimer(signal.ITIMER_REAL, seconds)
        reply = _decide(bundle, call)


def _limit_memory() -> None:
    """On top of the addresses that regopy's allocator reserves, which are far more."""
    _interpreter()
    with open("/proc/self/statm", encoding="ascii") as sizes:
        most = int(sizes.read().split()[0]) * resource.getpagesize() + _MEMORY
    with contextlib.suppress(ValueError):  # it is lower already
        resource.setrlimit(resource.RLIMIT_AS, (most, most))


def _decide(bundle: Any, call: Any) -> dict[str, Any]:
    """In the form of an OPA server's answer."""
    answers: dict[str, Any] = {}
    while True:
        reply = _evaluate(bundle, {"call": call, "answers": answers})
        lines = printed.take().split(b"\n")
        mark = builtins.QUESTION.encode()
        asked = {line.removeprefix(mark) for line in lines if line.startswith(mark)}
        new = {key: q for q in asked if (key := hashlib.sha256(q).hexdigest()) not in answers}
        if not new:
            return reply
        answers |= {key: _answer(question) for key, question in new.items()}


def _evaluate(bundle: Any, given: Any) -> dict[str, Any]:
    # As a term: regopy's own conversion rounds numbers, and cuts text at a NUL.
    term = _LONE_SURROGATE.sub("\ufffd", json.dumps(given, ensure_ascii=False))
    interpreter = _interpreter()
    interpreter.set_input_term(term)
    output = rego_shared.rego_bundle_query(interpreter._impl, bundle._impl)
    try:
        text = rego_shared.rego_output_string(output)
    finally:
        rego_shared.rego_free_output(output)
    if text == "undefined":
        return {}
    try:
        return {"result": json.loads(text, strict=False)["expressions"][0][0]}
    except (ValueError, LookupError, TypeError):
        is_mute = text == "<error>"
        return {
            "error": "its evaluation failed, as when a rule has two values"
            if is_mute
            else plans.cause_in(text)
        }


def _answer(question: bytes) -> dict[str, Any]:
    """With no value where the function is undefined for these arguments."""
    name, *spelt = question.decode(errors="replace").split(" ")
    try:
        return {"value": builtins.FUNCTIONS[name](*map(_value, spelt))}
    except (AttributeError, LookupError, TypeError, ValueError):
        return {}


def _value(spelt: str) -> Any:
    if spelt[0] == "s":
        text = base64.b64decode(spelt[1:]).decode(errors="replace")
        return _ESCAPES.sub(lambda found: json.loads(f'"{found[0]}"'), text)
    return json.loads(spelt[1:]) if spelt[0] == "n" else None
