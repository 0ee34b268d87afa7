"""The arguments of `bwrap`, which cannot start in a run, as a command and its limits."""

import os
from collections.abc import Sequence

from agentwatch.agents.base import ShellStart
from agentwatch.core.errors import AgentwatchError
from agentwatch.policy.compile.confinement import Access, SandboxLimits
from agentwatch.policy.matching import patterns

_BINDS: dict[str, Access] = {
    **dict.fromkeys(("--bind", "--bind-try", "--dev-bind", "--dev-bind-try"), "write"),
    **dict.fromkeys(("--ro-bind", "--ro-bind-try"), "read"),
}
# How many values each option takes. Any other could be a limit that we would not keep.
_VALUES = {
    **dict.fromkeys(("--as-pid-1", "--new-session", "--die-with-parent", "--unshare-net"), 0),
    **dict.fromkeys(("--unshare-user", "--unshare-pid", "--unshare-ipc", "--unshare-uts"), 0),
    **dict.fromkeys(("--tmpfs", "--dev", "--proc", "--remount-ro", "--perms", "--dir"), 1),
    **dict.fromkeys(("--cap-drop", "--argv0", "--chdir"), 1),
    **dict.fromkeys((*_BINDS, "--ro-bind-data", "--ro-bind-fd", "--symlink"), 2),
}


def start(argv: Sequence[str]) -> ShellStart:
    """It has no limits where the agent only tries whether `bwrap` works."""
    if argv[1:] in (["--help"], ["--version"]):
        return ShellStart("echo", ["echo", "bubblewrap, by agentwatch:", *_VALUES], None)
    options, words = _split(argv[1:])
    if len(words) == 1 and os.path.basename(words[0]) == "true":
        return ShellStart(words[0], words, None)
    places: list[tuple[Access, str]] = [("hide", "/")]
    for (before, *mode), (option, *values) in zip([[""], *options], options, strict=False):
        access: Access | None = None
        if option in _BINDS and values[0] == values[1]:
            access = _BINDS[option]
        elif option in ("--dev", "--proc", "--ro-bind-fd"):
            access = "read"
        elif option == "--tmpfs" and (before, mode) == ("--perms", ["555"]):
            access = "read"  # it only keeps a missing folder from being made
        elif option in (*_BINDS, "--tmpfs", "--ro-bind-data"):
            access = "hide"
        elif option == "--remount-ro" and values != ["/"]:
            access = "keep"
        if access:
            places.append((access, patterns.escape(values[-1])))
    last = {option: values for option, *values in options}
    limits = SandboxLimits(tuple(places), () if "--unshare-net" in last else None)
    name, cwd = last.get("--argv0", words)[0], last.get("--chdir")
    return ShellStart(
        words[0], [name, *words[1:]], None, limits=limits, cwd=cwd[0] if cwd else None
    )


def _split(args: Sequence[str]) -> tuple[list[list[str]], list[str]]:
    options, at = [], 0
    while at < len(args) and args[at].startswith("--") and args[at] != "--":
        if args[at] not in _VALUES:
            raise AgentwatchError(
                f"cannot keep the limits of a sandbox that needs `bwrap {args[at]}`"
            )
        end = at + 1 + _VALUES[args[at]]
        options.append(list(args[at:end]))
        at = end
    words = list(args[at + (args[at : at + 1] == ["--"]) :])
    if not words:
        raise AgentwatchError("`bwrap` was given no command")
    return options, words
