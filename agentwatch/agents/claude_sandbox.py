"""The limits that Claude Code's settings give its sandbox, which cannot start in a run."""

import os
import re
from collections.abc import Sequence
from fnmatch import fnmatchcase

from agentwatch.agents import settings
from agentwatch.agents.base import Json, Surroundings, WiringNotes
from agentwatch.policy.compile.confinement import Access, SandboxLimits
from agentwatch.policy.matching import patterns

# It keeps these read-only in the working folder, as other programs run what they hold.
_START_UP_FILES = (
    *(".bashrc", ".bash_profile", ".zshrc", ".zprofile", ".profile", ".gitconfig", ".gitmodules"),
    *(".ripgreprc", ".vscode", ".idea", ".git/config"),
)
_RULE = re.compile(r"(\w+)\((.+)\)")
_COMPOUND = re.compile(r"[;&|`$()<>\n]")


def taken_over(
    notes: WiringNotes,
    layers: Sequence[tuple[str, Json]],
    args: Sequence[str],
    around: Surroundings,
) -> WiringNotes:
    whole = settings.merged(layer for _, layer in layers)
    folders = [
        *(around.cwd, "/tmp", around.env.get("TMPDIR") or "/tmp"),
        *re.findall(r"^gitdir: (.*)/worktrees/[^/]+$", around.read(around.cwd + "/.git")),
        *settings.take(args, "--add-dir")[0],
        *settings.texts(whole, "permissions.additionalDirectories"),
    ]

    def listed(key: str) -> list[str]:
        return [
            _pattern(text, start, around)
            for start, layer in layers
            for text in settings.texts(layer, f"sandbox.filesystem.{key}")
        ]

    def ruled(kind: str, tool: str) -> list[str]:
        """In a permission rule one slash starts at the settings, and two at the root."""
        return [
            _pattern(re.sub("^/(?!/)", lambda _, at=start: at + "/", text), around.cwd, around)  # type: ignore[misc]
            for start, layer in layers
            for text in _rules(layer, kind, tool)
        ]

    writable = [*(_pattern(each, around.cwd, around) for each in folders), *listed("allowWrite")]
    kept = [patterns.join(around.cwd, name) for name in _START_UP_FILES]
    secret = [_pattern(each, around.cwd, around) for each in _credentials(whole, "files", "path")]
    steps: list[tuple[Access, list[str]]] = [
        ("read", ["/"]),
        ("write", writable + ruled("allow", "Edit")),
        ("hide", listed("denyRead")),
        ("show", listed("allowRead")),
        ("keep", kept + listed("denyWrite") + ruled("deny", "Edit")),
        ("hide", ruled("deny", "Read") + secret),
    ]
    hosts = settings.texts(whole, "sandbox.network.allowedDomains") + _domains(whole, "allow")
    hosts += ["loopback"] if settings.at(whole, "sandbox.network.allowLocalBinding") else []
    denied = settings.texts(whole, "sandbox.network.deniedDomains") + _domains(whole, "deny")
    places = tuple((access, pattern) for access, found in steps for pattern in found)
    return notes._replace(
        keys=[*notes.keys, *_credentials(whole, "envVars", "name")],
        limits=SandboxLimits(places, tuple(hosts), tuple(denied)),
        unlimited=settings.texts(whole, "sandbox.excludedCommands"),
        may_leave=settings.at(whole, "sandbox.allowUnsandboxedCommands") is not False,
        auto_allowed=settings.at(whole, "sandbox.autoAllowBashIfSandboxed") is True,
    )


def is_left(notes: WiringNotes, args: Json) -> bool:
    """Whether a command with these arguments would run outside the sandbox."""
    if notes.may_leave and args.get("dangerouslyDisableSandbox") is True:
        return True
    command = str(args.get("command")).strip()
    return not _COMPOUND.search(command) and any(
        fnmatchcase(command, each.replace(":*", " *")) or command == each.rstrip(":* ")
        for each in notes.unlimited
    )


def _pattern(text: str, start: str, around: Surroundings) -> str:
    text = re.sub("^~(?=/|$)", lambda _: around.home, re.sub("^//", "/", text))
    path = os.path.normpath(os.path.join(start, text)).removesuffix("/**")
    return "*".join(map(patterns.escape, path.split("*")))


def _rules(layer: Json, kind: str, tool: str) -> list[str]:
    found = map(_RULE.fullmatch, settings.texts(layer, f"permissions.{kind}"))
    return [each[2] for each in found if each and each[1] == tool]


def _domains(whole: Json, kind: str) -> list[str]:
    return [each.removeprefix("domain:") for each in _rules(whole, kind, "WebFetch")]


def _credentials(whole: Json, kind: str, key: str) -> list[str]:
    entries = settings.at(whole, f"sandbox.credentials.{kind}")
    found = (settings.at(entry, key) for entry in entries) if isinstance(entries, list) else ()
    return [each for each in found if isinstance(each, str)]
