"""Starts the usual spellings of `run` and `call` without click, which takes longer than they do.

What is not plainly right is left to click, which has the help and the complaints.
"""

import os
import sys

_MAX_NAME = 256  # as in core/party.py, which imports `typing`
_MAX_REQUEST = 1 << 20
_NOT_TAKEN = -1
# What else `native/call.c` may return.
_FAILURES = {
    -2: "timed out: the agentwatch daemon is stopped or stuck",
    -3: "the call no longer waits: the daemon restarted, or it was ended",
}


def take(words: list[str]) -> None:
    """Returns only if it has done nothing."""
    state_dir = None
    if words[:1] == ["--state-dir"] and len(words) > 2:
        _, state_dir, *words = words
    if "--" not in words[:-1] or "_AGENTWATCH_COMPLETE" in os.environ:
        return
    split = words.index("--")
    if words[0] == "run":
        _run(state_dir, words[1:split], words[split + 1 :])
    elif words[0] == "call" and split > 1 and not words[1].startswith("-"):
        _call(words[1], words[2:split], words[split + 1 :])


def _flags(
    words: list[str], with_value: tuple[str, ...], alone: tuple[str, ...]
) -> list[tuple[str, str]] | None:
    found, rest = [], iter(words)
    for word in rest:
        flag, equals, value = word.partition("=")
        if flag in with_value and (value := value if equals else next(rest, "")):
            if flag in ("--session", "--user") and len(value) > _MAX_NAME:
                return None
            found.append((flag, value))
        elif word in alone:
            found.append((word, ""))
        else:
            return None
    return found


def _run(state_dir: str | None, words: list[str], command: list[str]) -> None:
    named, switches = ("--policy", "--name", "--session", "--user"), ("--audit", "--require-daemon")
    if (flags := _flags(words, named, switches)) is not None:
        import gc

        gc.disable()  # imports make no garbage; see `importing_meanwhile`
        from agentwatch.cli.running import supervising
        from agentwatch.core.layout import Layout

        given = {flag[2:].replace("-", "_"): value or True for flag, value in flags}
        supervising.start(Layout(state_dir), tuple(command), **given)  # type: ignore[arg-type]


def _call(tool: str, words: list[str], command: list[str]) -> None:
    named = ("--id", "--role", "--session", "--user", "--agent-session", "--arg")
    flags = _flags(words, named, ("--exact",))
    if flags is None or "AGENTWATCH_DAEMON_WAIT" in os.environ:
        return
    pairs = [value.partition("=") for flag, value in flags if flag == "--arg"]
    if len({name for name, equals, _ in pairs if name and equals}) != len(pairs):
        return
    argv = [f"tool={tool}", *(f"{flag}={value}" for flag, value in flags), "--", *command]
    env = [f"{name}={value}" for name, value in os.environ.items()]
    parts = ["agentwatch call", str(os.getpid()), str(len(argv)), *argv, str(len(env)), *env, ""]
    request = os.fsencode("\0".join(parts))
    status = _in_c(request) if len(request) <= _MAX_REQUEST else _NOT_TAKEN
    if status in _FAILURES:
        from agentwatch.core.errors import Blocked
        from agentwatch.core.text import inert

        blocked = Blocked(_FAILURES[status], tool, dict(flags).get("--id"))
        print(inert(str(blocked)), file=sys.stderr)
        sys.exit(126)
    if status != _NOT_TAKEN:
        os._exit(status)


def _in_c(request: bytes) -> int:
    """`ctypes` and `signal` would each take a tenth of the time that is left."""
    import _ctypes
    import _signal  # type: ignore[import-not-found]

    package = os.path.dirname(os.path.dirname(__file__))
    try:
        library = _ctypes.dlopen(f"{package}/kernel/objects/call.{os.uname().machine}.so")
    except OSError:
        return _NOT_TAKEN
    pythons = [_signal.SIGPIPE, _signal.SIGXFSZ]
    if _signal.getsignal(_signal.SIGINT) is _signal.default_int_handler:
        pythons.append(_signal.SIGINT)
    before = {number: _signal.signal(number, _signal.SIG_DFL) for number in pythons}
    function = _ctypes.dlsym(library, "call")
    status: int = _ctypes.call_function(function, (request, len(request)))
    for number, handler in before.items() if status < 0 else ():
        _signal.signal(number, handler)
    return status
