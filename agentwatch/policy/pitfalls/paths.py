"""Paths that match nothing, or less than they would in a shell or a .gitignore."""

import contextlib
import os
from collections.abc import Iterator

from agentwatch.core.paths import absolute, beneath
from agentwatch.policy.bound import Bound, FileRule
from agentwatch.policy.language import models
from agentwatch.policy.matching import patterns
from agentwatch.policy.matching.index import path_matcher
from agentwatch.policy.mistakes import PolicyError, quote
from agentwatch.policy.pitfalls import foreign, nearby, rules

_MAX_LOOKS = 200  # rules that are held against the disk
# Folders wherever they turn up, so the disk need not show one.
_FOLDERS = {".aws", ".azure", ".git", ".gnupg", ".kube", ".ssh", "keys", "node_modules", "secrets"}
_EXTENSIONS = {".crt", ".jks", ".key", ".p12", ".pem", ".pfx", ".sqlite", ".tfstate"}


def find(policy: models.PolicyFile, bound: Bound) -> Iterator[str]:
    paths = _Paths(bound)
    for side, verb, text, rule in rules.written(policy):
        if rule.shorthand == "target":
            if not text.startswith("unix:") or text.startswith("unix:@"):
                continue
            text = text.removeprefix("unix:")
        program = verb == "exec"
        narrowing = side in ("forbid", "alert") and not getattr(rule, "files_only", False)
        if problem := paths.problem(text, program=program, narrowing=narrowing):
            yield f"{rule.where}: {quote(text)} {problem}"
        for other in (each.removeprefix("unix:") for each in getattr(rule, "except_", ())):
            problem = paths.problem(other, program=program, narrowing=side == "allow", inside=text)
            if problem:
                yield f"{rule.where}: the exception {quote(other)} {problem}"
    for step in rules.steps(policy):
        for text in () if step.where.startswith(models.BUILTIN) else step.except_:
            if problem := paths.problem(text, program=False, narrowing=False):
                yield f"{step.where}: the exception {quote(text)} {problem}"
    for _, scope in bound.scopes():
        for check in (check for check in scope.checks if check.paths is not None):
            for text in check.within or ():
                if problem := paths.problem(text, program=False, narrowing=False):
                    yield f"{check.rule}: {quote(text)} {problem}"
        yield from filter(None, map(_stray_exception, filter(rules.is_own, scope.files)))


def _stray_exception(rule: FileRule) -> str | None:
    starts = tuple(patterns.fragments(pattern)[0].rstrip("/") for pattern in rule.patterns)
    others = [patterns.fragments(pattern)[0].rstrip("/") for pattern in rule.excepts]
    meet = any(a.startswith(b) or b.startswith(a) for a in starts for b in others)
    if meet or not others or not rule.roots or rule.verb == "exec":
        return None
    return (
        f"{rule.rule}: the `except` of {quote(rule.text)} matches nothing in it: an exception is a"
        " whole path, which starts where the rule's does"
    )


class _Paths:
    def __init__(self, bound: Bound) -> None:
        self._cwd, self._home = bound.cwd, bound.home
        self._survey = nearby.FolderSurvey()
        self._looks = 0
        files = [rule for _, scope in bound.scopes() for rule in scope.files]
        self._forbids = [rule for rule in files if rule.forbid][:_MAX_LOOKS]
        self._named = {root for rule in files for root in rule.roots}

    def problem(self, text: str, *, program: bool, narrowing: bool, inside: str = "") -> str | None:
        """A `narrowing` path takes rights away, so it must not match too little."""
        if text.startswith("$"):
            why = foreign.in_path(text.partition("/")[2])
            return why and f"matches nothing: {why}"
        on_path = program and "/" not in text
        if on_path and not narrowing:
            return None  # binding tells of a program that it cannot find
        why = self._misspelt(text, program=program, narrowing=narrowing)
        if on_path and not why:
            why = self._other_program(text)
        if why or on_path or not narrowing or self._looks >= _MAX_LOOKS:
            return why and f"matches nothing: {why}"
        self._looks += 1
        if patterns.split(text)[1]:
            return self._short_wildcard(text, inside)
        return self._misplaced(text, inside)

    def _start(self, text: str) -> str:
        """The path before the first wildcard. For `**/`, where its author looked."""
        head = patterns.split(text)[0]
        at_home = text == "~" or text.startswith("~/")
        return absolute(self._home + head[1:] if at_home else head or ".", self._cwd)

    def _misspelt(self, text: str, *, program: bool, narrowing: bool) -> str | None:
        def why_not(part: str) -> str | None:
            if why := foreign.in_path(part):
                return why
            if narrowing and "," in part:
                return "it is one path; write a list as `[a, b]`"
            return "give its arguments under `args`" if program and " " in part else None

        if not (why := why_not(text)) or text.startswith(("// ", "/* ")):
            return why
        names = text.split("/")
        known = 0  # a name that exists is meant, however odd
        while known < len(names) and "*" not in names[known]:
            if not os.path.lexists(self._start("/".join(names[: known + 1]) or "/")):
                break
            known += 1
        why = why_not("/".join(names[known:]))
        if why and patterns.split(text)[1] and self._matches(text):
            return None
        return why

    def _other_program(self, name: str) -> str | None:
        """Forbidding one that is not installed is sound, unless it is, under its name on Linux."""
        meant = name.lower().removesuffix(".exe")
        if meant == name or any(rule.text == meant for rule in self._forbids):
            return None
        own = (each for rule in self._forbids if rule.text == name for each in rule.patterns)
        paths = [patterns.split(pattern)[0] for pattern in own]
        others = (os.path.join(os.path.dirname(path), meant) for path in paths)
        if any(map(os.path.exists, paths)) or not any(map(os.path.exists, others)):
            return None
        return f"no program has that name; did you mean {quote(meant)}?"

    def _pattern(self, text: str) -> str:
        return patterns.join(self._start(text), patterns.tidy(patterns.split(text)[1]))

    def _matches(self, text: str) -> list[str]:
        needle = max(patterns.fragments(patterns.split(text)[1]), key=len).strip("/")
        found = [path for path in self._survey.beneath(self._start(text)) if needle in path]
        try:
            return list(filter(path_matcher((self._pattern(text),)).matches, found))
        except PolicyError:  # over a limit, which compiling reports with the rule's line
            return []

    def _short_wildcard(self, text: str, inside: str) -> str | None:
        if "/" not in text.rstrip("/") and "**" not in text and not inside.startswith(("./*", "*")):
            return (
                f"matches only directly in the working folder; write {quote('**/' + text)} for"
                f" any depth, or {quote('./' + text)}"
            )
        last = text.rpartition("/")[2]
        if last in _EXTENSIONS and not self._matches(text):
            meant = text.removesuffix(last) + "*" + last
            return f"matches only files whose whole name is {quote(last)}; write {quote(meant)}"
        if beneath(self._start(text), "/proc"):
            return None
        if not inside and (other := self._in_another_case(text)):
            return f"does not match {quote(os.path.relpath(other, self._cwd))}: letter case counts"
        if patterns.tidy(text).endswith("**"):
            return None
        seen = self._survey.beneath(self._start(text))
        folder = next((path for path in self._matches(text) if seen[path]), None)
        if folder is None and last not in _FOLDERS:
            return None
        return (
            f"matches the folder {quote(os.path.relpath(folder, self._cwd) if folder else last)}"
            f" but nothing in it; write {quote(text + '/')}"
        )

    def _in_another_case(self, text: str) -> str | None:
        """A path that the forbid would match but for that, and that no other one takes in."""
        start, rest = self._start(text), patterns.tidy(patterns.split(text)[1]).lower()
        needle = max(patterns.fragments(rest), key=len).strip("/")
        found = [path for path in self._survey.beneath(start) if needle in path.lower()]
        with contextlib.suppress(PolicyError):
            folded = path_matcher((patterns.join(start, rest),))
            exact = path_matcher((self._pattern(text),))
            for path in found:
                if exact.matches(path) or not folded.matches(start + path[len(start) :].lower()):
                    continue
                if not any(path_matcher(rule.patterns).matches(path) for rule in self._forbids):
                    return path
        return None

    def _misplaced(self, text: str, inside: str) -> str | None:
        path = self._start(text)
        if "/" not in text.rstrip("/") and text[0] != "~" and text.strip("./") and not inside:
            ending = "/" + os.path.basename(path)
            deeper = (each for each in self._survey.beneath(self._cwd) if each.endswith(ending))
            if other := next((each for each in deeper if each != path), None):
                return (
                    f"does not match {quote(os.path.relpath(other, self._cwd))}; write"
                    f" {quote('**' + ending + '/')} for any depth, or {quote('./' + text)}"
                )
        if os.path.lexists(path):
            return None
        top = "/".join(path.split("/")[:2])
        if text[0] == "/" and not os.path.lexists(top) and os.path.lexists(self._cwd + path):
            return f"matches nothing: it starts at the root; did you mean {quote('.' + text)}?"
        # Elsewhere a path is often forbidden for the sake of other machines.
        other = nearby.near(path, typos=beneath(path, self._cwd) and text[0] not in "~/")
        if other is None or other in self._named:
            return None
        name = os.path.basename(other)
        return f"matches nothing: {path} does not exist; did you mean {quote(name)}?"
