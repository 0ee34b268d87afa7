"""Reads the values of a policy's secrets, and gives the plan as it is without them."""

import hashlib
import os
import re
import stat
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from agentwatch.core.errors import AgentwatchError
from agentwatch.core.linux import credentials
from agentwatch.policy.binding.machine import origin_of
from agentwatch.sandbox.plan import CoveredFile, Plan
from agentwatch.sandbox.secrets import dotenv

MAX_FILE = 1 << 20
MAX_VALUE = 16 << 10
_DISTINCT = 8  # a shorter value may be part of anything, so no copies of it are looked for
_SHORTEST_KEY = 16  # `ollama` and `sk-1234` stand where a local server needs no key
# Clients tell kinds of token apart by these.
_KIND = re.compile(
    r"sk-ant-[a-z]{3,5}\d\d-|sk-(?:ant-|proj-|or-v1-)?|gh[opsur]_|github_pat_|glpat-|xox[abp]-"
    r"|hf_|gsk_|xai-|pypi-|npm_|AIza|[rs]k_(?:live|test)_"
)


class WantedSecret(NamedTuple):
    """The daemon's account of one `BoundSecret`."""

    name: str
    rule: str
    file: str
    is_file_named: bool
    optional: bool
    variables: Sequence[str]  # whose URLs its `send_to` names

    @property
    def is_builtin(self) -> bool:
        return self.rule.startswith("builtin:")


class Gathered(NamedTuple):
    plan: Plan
    held: list[tuple[str, str, str]]  # name, placeholder, value
    own_environment: dict[str, str]


class _Source(NamedTuple):
    text: str
    status: os.stat_result
    entries: list[dotenv.Assignment]


def gather(plan: Plan, wanted: Sequence[WantedSecret]) -> Gathered:
    return _Gathering(plan, wanted).result()


class _Gathering:
    def __init__(self, plan: Plan, wanted: Sequence[WantedSecret]) -> None:
        self._plan, self._wanted = plan, wanted
        self._given = plan.environment | dict(plan.wiring.env if plan.wiring else {})
        self._sources: dict[str, _Source | None] = {}
        self._placeholders: dict[tuple[str, str], str] = {}  # by name and value
        self._variables: dict[str, str] = {}
        self._cuts: dict[str, list[tuple[int, int, str]]] = {}  # by file
        self._from_environment: set[str] = set()
        self._warnings: list[str] = []

    def result(self) -> Gathered:
        for secret in self._wanted:
            self._take(secret)
        plan, wiring = self._plan, self._plan.wiring
        if wiring:
            own = {name: self._variables[name] for name in wiring.env if name in self._variables}
            wiring = wiring._replace(
                command=tuple(map(self._scrubbed, wiring.command)),
                env=self._without_values(wiring.env) | own,
                files={name: self._scrubbed(text) for name, text in wiring.files.items()},
                key_endings=(),
            )
        plan = plan._replace(
            command=tuple(map(self._scrubbed, plan.command)),
            environment=self._without_values(plan.environment) | self._variables,
            wiring=wiring,
            covered=tuple(map(self._covered, self._cuts)),
            origins=self._origins(),
            warnings=(*plan.warnings, *self._warnings),
        )
        held = [(name, shown, value) for (name, value), shown in self._placeholders.items()]
        rest = {k: self._scrubbed(v) for k, v in os.environ.items() if k not in self._variables}
        return Gathered(plan, held, rest)

    def _take(self, secret: WantedSecret) -> None:
        name, value = secret.name, self._given.get(secret.name, "").strip()
        if value and not secret.is_file_named and self._counts(secret, value):
            self._variables[name] = self._placeholder(secret, value, "the environment")
            self._from_environment.add(name)
        stored = self._from_file(secret)
        if secret.is_file_named and value:  # the file wins, but the run gets neither
            self._variables[name] = self._placeholder(secret, value, "the environment")
        # An agent may behave otherwise once a key is set, so .env sets no optional one.
        if stored and (secret.is_file_named or not (secret.optional or name in self._variables)):
            self._variables[name] = stored
        if not (stored or name in self._from_environment or secret.optional):
            place = secret.file if secret.is_file_named else f"the environment or {secret.file}"
            raise AgentwatchError(
                f"{secret.rule}: the secret {name} has no value in {place}. Set it there, or write"
                " `optional: true`. If you typed `sudo`, leave it out, as it drops variables"
            )

    def _counts(self, secret: WantedSecret, value: str) -> bool:
        return not secret.is_builtin or (len(value) >= _SHORTEST_KEY and value.isprintable())

    def _from_file(self, secret: WantedSecret) -> str | None:
        """The placeholder for its value there."""
        if not (source := self._source(secret)):
            return None
        entries = [each for each in source.entries if each.name == secret.name and each.value]
        if not entries and secret.is_file_named and (whole := _lone_value(secret, source)):
            entries = [whole]
        shown = None
        for entry in entries:
            if secret.is_builtin and not (entry.is_literal and self._counts(secret, entry.value)):
                continue
            line = source.text.count("\n", 0, entry.start) + 1
            place = f"{secret.file}:{line}"
            if not entry.is_literal:
                raise AgentwatchError(
                    f"{place}: {secret.name} refers to something else, or its quote is not closed."
                    " Write the value itself, between single quotes if it has a `$`"
                )
            shown = self._placeholder(secret, entry.value.strip(), place)
            self._cuts.setdefault(secret.file, []).append((entry.start, entry.end, shown))
        known = (value for name, value in self._placeholders if name == secret.name)
        if any(len(value) >= _DISTINCT and value in source.text for value in known):
            self._cuts.setdefault(secret.file, [])  # under another name, or in a comment
        if secret.file in self._cuts and source.status.st_nlink > 1:
            fault = f"{secret.file} has other hard links, under which the run could read it"
            if not secret.is_builtin:
                raise AgentwatchError(f"{secret.rule}: {fault}. Replace it with a copy")
            self._warnings.append(fault)
        return shown

    def _source(self, secret: WantedSecret) -> _Source | None:
        if not self._sources.get(secret.file):
            try:
                with credentials.borrowed(self._plan.caller):
                    self._sources[secret.file] = _read(secret.file)
            except (OSError, ValueError) as error:
                is_absent = isinstance(error, FileNotFoundError | NotADirectoryError)
                # `.env` may be a virtual environment, a password manager's pipe, or not ours.
                is_other = is_absent or isinstance(error, PermissionError | _NoFile)
                if secret.is_file_named:
                    is_fine = is_absent and secret.optional
                else:
                    is_fine = is_other or secret.is_builtin
                if is_fine:
                    return None
                cause = error.strerror if isinstance(error, OSError) else error
                raise AgentwatchError(
                    f"{secret.rule}: cannot take {secret.name} from {secret.file}: {cause}"
                ) from None
        return self._sources[secret.file]

    def _placeholder(self, secret: WantedSecret, value: str, place: str) -> str:
        key = secret.name, value
        if key in self._placeholders:
            return self._placeholders[key]
        if not value or not value.isprintable() or len(value) > MAX_VALUE:
            raise AgentwatchError(
                f"{secret.rule}: no request can carry the value of {secret.name} in {place}."
                f" It must be one line of text, of at most {MAX_VALUE} characters"
            )
        if len(value) < _DISTINCT:
            self._warnings.append(
                f"{secret.name} has under {_DISTINCT} characters, so copies of it under other"
                " names are not replaced"
            )
        kind = _KIND.match(value) if len(value) >= _SHORTEST_KEY else None
        # Claude Code asks about a key unless its settings list the key's last 20 characters.
        listed = self._plan.wiring.key_endings if self._plan.wiring else ()
        endings = [end for end in listed if value.endswith(end) and len(value) >= len(end) + 12]
        end = endings[0] if endings else hashlib.sha256(secret.name.encode()).hexdigest()[:20]
        shown = f"{kind[0] if kind else ''}agentwatch-placeholder-{os.urandom(8).hex()}-{end}"
        self._placeholders[key] = shown
        return shown

    def _scrubbed(self, text: str) -> str:
        for (_, value), shown in sorted(self._placeholders.items(), key=lambda p: -len(p[0][1])):
            text = text.replace(value, shown) if len(value) >= _DISTINCT else text
        return text

    def _without_values(self, variables: Mapping[str, str]) -> dict[str, str]:
        """But an agent's own key stays, under a name that no built-in knows, as it needs that."""
        theirs = self._plan.wiring.key_urls if self._plan.wiring else {}
        own = {secret.name for secret in self._wanted if not secret.is_builtin}
        declared = {value for name, value in self._placeholders if name in own}
        return {
            name: value if name in theirs and value not in declared else self._scrubbed(value)
            for name, value in variables.items()
        }

    def _covered(self, path: str) -> CoveredFile:
        source = self._sources[path]
        assert source
        text = source.text
        for start, end, shown in sorted({cut[0]: cut for cut in self._cuts[path]}.values())[::-1]:
            text = text[:start] + shown + text[end:]
        status = source.status
        mode = stat.S_IMODE(status.st_mode) & 0o777
        return CoveredFile(path, self._scrubbed(text), status.st_uid, status.st_gid, mode)

    def _origins(self) -> dict[str, Any]:
        """A run may have written `.env`, so a URL there counts only for the keys beside it."""
        found = {}
        theirs = self._plan.wiring.key_urls if self._plan.wiring else {}
        for secret in self._wanted:
            urls = [self._given.get(name, "") for name in secret.variables]
            source = self._sources.get(secret.file)
            if source and secret.name not in self._from_environment:
                urls += (each.value for each in source.entries if each.name in secret.variables)
            urls += theirs.get(secret.name, ()) if secret.optional else ()
            if origins := sorted(set(filter(None, map(origin_of, urls)))):
                found[secret.name] = origins
        return found


class _NoFile(ValueError):
    pass


def _read(path: str) -> _Source:
    if not stat.S_ISREG(os.stat(path).st_mode):
        raise _NoFile("it is not a regular file")
    with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW), "rb") as file:
        status, data = os.fstat(file.fileno()), file.read(MAX_FILE + 1)
    if len(data) > MAX_FILE:
        raise ValueError(f"it is over the limit of {MAX_FILE >> 20} MiB")
    if b"\0" in data:
        raise ValueError("it is not UTF-8 text; save it as that")
    text = os.fsdecode(data)
    return _Source(text, status, dotenv.assignments(text))


def _lone_value(secret: WantedSecret, source: _Source) -> dotenv.Assignment | None:
    """All of a file that has no `NAME=value` line. Base64 may end in `=`."""
    value = source.text.removeprefix("\ufeff").strip()
    assigns = any(each.value.strip("=") or each.name == secret.name for each in source.entries)
    if not value or assigns or ".env" in os.path.basename(secret.file):
        return None
    start = source.text.index(value)
    return dotenv.Assignment(secret.name, value, start, start + len(value), True)
