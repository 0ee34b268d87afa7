"""Adds to a policy's text until the judge, run over the record, no longer stops the incident."""

import os
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from agentwatch.authoring import expect
from agentwatch.authoring.allow import patching
from agentwatch.authoring.allow.draft import Draft
from agentwatch.authoring.allow.remedies import GUARDED, NoRemedy, Remedies, by_path
from agentwatch.authoring.history import History
from agentwatch.authoring.replay import Level, Replay
from agentwatch.policy.bound import GUARD
from agentwatch.policy.compile.compiler import Compiled
from agentwatch.policy.judge.from_records import is_settled
from agentwatch.policy.judge.profile import Verdict
from agentwatch.policy.language import load
from agentwatch.policy.mistakes import quote
from agentwatch.records import outcomes, quoting
from agentwatch.records.call import Call
from agentwatch.records.event import Event
from agentwatch.records.incident import Incident

_THE_CALL = -1  # in place of an event's seq
_LONGEST_TARGET = 200


class Proposal(NamedTuple):
    text: str
    obstacles: list[str]  # what this text still stops, and why
    notes: list[str]


class _Lack(NamedTuple):
    event: Event
    level: Level
    verdict: Verdict


def propose(history: History, incident: Incident, text: str, name: str, path: str) -> Proposal:
    """`text` is that of the file at `path`, which messages call `name`."""
    return _Search(history, incident, name, path).run(text)


class _Search:
    def __init__(self, history: History, incident: Incident, name: str, path: str) -> None:
        self._history, self._incident, self._name, self._path = history, incident, name, path
        self._call = history.calls.get(incident.call_uid or "")
        self._hopeless: dict[int, str] = {}  # by seq

    def run(self, original: str) -> Proposal:
        """One change can uncover the next: a listed tool lacks a grant, and so does a path that is
        no longer forbidden. What proves hopeless on the way must leave no change behind."""
        text, notes = original, list[str]()
        while True:
            known = len(self._hopeless)
            changed, more = self._improved(text)
            if len(self._hopeless) > known:
                text, notes = original, []
            elif changed == text:
                break
            else:
                text, notes = changed, notes + more
        if text != original:
            before = self._failing_cases(original)
            notes += [
                f"a case under `expect` no longer holds: {case}"
                for case in self._failing_cases(text)
                if case not in before
            ]
        obstacles = dict.fromkeys(self._hopeless[seq] for seq in sorted(self._hopeless))
        return Proposal(text, list(obstacles), list(dict.fromkeys(notes)))

    def _compiled(self, text: str) -> tuple[load.Document, Compiled]:
        document = load.load_text(text, self._name, os.path.dirname(self._path))
        document = replace(document, files=(self._path, *document.files))
        return document, self._history.compiled(document)

    def _failing_cases(self, text: str) -> list[str]:
        document, compiled = self._compiled(text)
        cases = expect.results(document.policy.expect, compiled, self._history.machine)
        return [f"{case.case} should be {case.expected}" for case in cases if not case.holds]

    def _improved(self, text: str) -> tuple[str, list[str]]:
        replay = Replay(self._history, self._compiled(text)[1])
        before = patching.data_of(text, self._name)
        draft = Draft(patching.data_of(text, self._name), replay.rulebook.bound)
        remedies = Remedies(self._history, replay, draft)
        is_gated = self._call and self._call.uid not in replay.out_of_reach
        if self._call and self._call.blocked and is_gated and _THE_CALL not in self._hopeless:
            self._unblock(self._call, replay, remedies)
            admission = replay.admissions[self._call.uid]
            if admission.decision == "block" and draft.data == before:
                self._give_up(None, f"{admission.reason}; only loosening that by hand would help")
        if draft.data == before:
            lacks = sorted(self._lacks(replay), key=_widest_first)
            for lack in lacks:
                try:
                    remedies.for_breach(*lack)
                except NoRemedy as why:
                    self._give_up(lack.event, str(why))
            for event, _, verdict in lacks if draft.data == before else ():
                self._give_up(event, f"no addition to {self._name} overcomes {verdict.rule}")
        if draft.data == before:
            return text, []
        return patching.patched(text, self._name, draft.data), remedies.notes

    def _unblock(self, call: Call, replay: Replay, remedies: Remedies) -> None:
        admission = replay.admissions[call.uid]
        if admission.decision == "block":
            try:
                remedies.for_block(call)
            except NoRemedy as why:
                self._give_up(None, str(why))
        elif admission.wait is not None and call.decided:
            self._give_up(None, f"the policy leaves it to a person, and it was {call.reason}")

    def _lacks(self, replay: Replay) -> Iterator[_Lack]:
        for event, breach, _, levels in replay.judgements():
            ours = event.is_breach and event.call_uid == self._incident.call_uid
            if not ours or event.seq in self._hopeless:
                continue
            if why := self._beyond_rules(event, replay):
                self._give_up(event, why)
                continue
            for part in by_path(event) if breach else ():
                for level in levels:
                    if not (verdict := replay.judge(part, level)).allowed:
                        yield _Lack(part, level, verdict)

    def _beyond_rules(self, event: Event, replay: Replay) -> str | None:
        if event.op == "tamper" or event.rule == GUARD:
            return GUARDED
        if is_settled(event):
            return "its path is not known, so no rule can name it"
        admission = replay.admissions.get(event.call_uid or "")
        if not admission or not set(event.labels or ()) & set(admission.gate.refuses):
            return None
        label = min(set(event.labels or ()) & set(admission.gate.refuses))
        return (
            f"the file has the label {quote(label)}; only taking that out of the tool's `refuses`"
            " would permit it, and with it every file and argument so labelled"
        )

    def _give_up(self, event: Event | None, why: str) -> None:
        what = f"the call of {quoting.name(self._incident.tool)}"
        if event:
            what = f"{event.tried} {quoting.clipped(outcomes.short_target(event), _LONGEST_TARGET)}"
        self._hopeless.setdefault(event.seq if event else _THE_CALL, f"{what}: {why}")


def _widest_first(lack: _Lack) -> bool:
    """A write or an exec grant gives reading too, and a port of a host gives its look-up."""
    event = lack.event
    return event.tried == "read" or (event.path is None and not event.port)
