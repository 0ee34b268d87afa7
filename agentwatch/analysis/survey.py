"""Reads a run call by call, in flat memory, and keeps what can only be said at the end."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from agentwatch.analysis import custody, tool_rules
from agentwatch.analysis.activity import Activity
from agentwatch.analysis.changed_files import FULL, DiffRoom, RunFiles
from agentwatch.analysis.first_uses import FirstUses
from agentwatch.analysis.grant_use import Grants, GrantUse, as_written
from agentwatch.analysis.sections import ReportedGrant, Section, build
from agentwatch.core.text import inert
from agentwatch.records.call import Call
from agentwatch.records.event import Event
from agentwatch.records.incident import Incident
from agentwatch.records.operator import OperatorAction
from agentwatch.records.outcomes import Fate, counted, unknown_loss
from agentwatch.records.undo import UndoRecord
from agentwatch.records.values import Fields
from agentwatch.store.query.extent import Extent
from agentwatch.store.query.reader import Filters, Reader

LISTED = 1000  # distinct actions of each kind in one call
_WHOLE = Extent()
_CHAINS = 20
_FILES_REMEMBERED = 50_000
_EVENTS_PER_PROGRESS = 1000

_ALWAYS = (
    "Tool, role and arguments are the orchestrator's claims. The actions are the kernel's.",
    "The record has opens, connections and counts of bytes, not what those bytes were.",
    "It has no stat calls, no memory or environment, and no use of a file that was already open.",
    "Text that the model repeats or rewords between calls cannot be followed.",
    "This report does not check the store for tampering; `agentwatch verify` does.",
)


@dataclass
class SurveyTotals:
    calls: int = 0
    blocked: int = 0
    signals: int = 0
    incomplete: int = 0  # calls that may have lost events
    events: int = 0
    omitted: int = 0  # events beyond what a section lists
    breaches: int = 0
    prevented: int = 0
    not_prevented: int = 0
    unresolved: int = 0  # breaches known only by the path as typed
    crowded: bool = False  # some call had more processes than are listed
    untraced: bool = False  # more files passed between calls than are followed

    def add(self, section: Section) -> None:
        if call := section.call:
            self.calls += 1
            self.blocked += call.blocked
            self.incomplete += call.complete is False
        self.signals += len(section.signals)
        activity = section.activity
        self.omitted += activity.omitted
        self.breaches += activity.breaches.total
        self.prevented += activity.prevented
        self.not_prevented += activity.not_prevented
        self.unresolved += sum(one.event.path_resolved is False for one in activity.breaches)
        self.crowded |= activity.crowded


class Survey:
    """Go through `sections` first: the other methods sum up what it saw."""

    def __init__(
        self,
        reader: Reader,
        run: str | None = None,
        call: str | None = None,
        progress: Callable[[str, int, int], None] = lambda doing, done, total: None,
        extent: Extent = _WHOLE,
    ) -> None:
        self._reader, self._call, self._progress, self.extent = reader, call, progress, extent
        name = (run or "last") if call is None else reader.find_call(call, run).run
        self.run = reader.find_run(name) if name else None
        self.cwd: str | None = self.run.cwd if self.run else None
        self.totals = SurveyTotals()
        self._head = reader.head()
        self._among: Filters = {
            "run": self.run.id if self.run else None,
            "call": call,
            "through": self._head,
        }
        self._alerts = self.extent.alerts(reader, self._among)
        evidence = (e for some in self._alerts.values() for one in some for e in one.evidence or ())
        self._watched = {each.get("path") for each in evidence}  # the files that alerts name
        self._size = reader.counts(run=self.run.id, call=call).events if self.run else 0
        self._grants = Grants(reader, self.run)
        self._files: RunFiles | None = None
        self._first_uses = FirstUses()
        self._used: set[object] = set()
        self._makers: dict[str, str] = {}  # for each path, the uid of the call that wrote it
        self._handed_on: dict[str, Event] = {}
        self._labelled: dict[str, Event] = {}

    def sections(self, listed: int = LISTED, diffs: DiffRoom | None = None) -> Iterator[Section]:
        """With no room for `diffs`, the changes to files are left out."""
        reader = self._reader
        if self.run:
            self._first_uses.read(reader, self.run.begin_seq, self.run.end_seq or self._head)
        if self.run and diffs:
            self._files = RunFiles(reader, self.run, self._grants.rulebook(), diffs)
        for call in self.extent.calls(reader, self._among):
            events = self.extent.events(reader, {**self._among, "call": call.uid})
            yield self._section(call, events, self._grants.of_call(call), listed)
        if self._call is None:
            events = self.extent.events(reader, self._among, outside=True)
            outside = self._section(None, events, self._grants.outside(), listed)
            if outside.activity.processes or not self.extent.incident:
                yield outside

    def _section(
        self, call: Call | None, events: Iterable[Event], usage: GrantUse, listed: int
    ) -> Section:
        activity = Activity(listed)
        for event in events:
            activity.add(self._first_uses.mark(event))
            usage.add(event)
            self._watch_custody(event)
            self.totals.events += 1
            if self.totals.events % _EVENTS_PER_PROGRESS == 0:
                self._progress("Reading events", self.totals.events, self._size)
        self._used |= usage.used
        section = build(call, activity, usage, self.run)
        section.alerts = self._alerts.get(call.uid if call else None, [])
        section.partial = self.extent.is_window
        if self._files:
            section.files = self._files.of_call(call.uid if call else None)
        self.totals.add(section)
        return section

    def _watch_custody(self, event: Event) -> None:
        """Note the files with a label or an alert, or that one call made and another used."""
        path, uid = event.path, event.call_uid
        if path is None:
            return
        if event.labels and event.is_breach:
            if len(self._labelled) <= _CHAINS:
                self._labelled[path] = event
        elif not event.took_effect:
            return
        elif event.op in ("read", "exec"):
            foreign = event.labels or path in self._watched or self._makers.get(path, uid) != uid
            if foreign and len(self._handed_on) <= _CHAINS:
                self._handed_on[path] = event
        elif uid and len(self._makers) < _FILES_REMEMBERED and not path.startswith("/dev/"):
            if event.op == "write":
                self._makers[path] = uid
            elif event.new_path and path in self._makers:
                self._makers[event.new_path] = self._makers[path]

    def chains(self) -> list[custody.CustodyChain]:
        """Those with a breach come first. A file that is part of another chain gets none."""
        chains: list[custody.CustodyChain] = []
        told: set[int] = set()
        wanted = [*self._labelled.items(), *self._handed_on.items()]
        self.totals.untraced = len(wanted) > _CHAINS
        for path, event in sorted(wanted[:_CHAINS], key=lambda pair: pair[1].seq):
            if event.seq not in told:
                self._progress("Following files", len(chains), 0)
                chain = custody.trace(self._reader, path, self.run, event.seq)
                chain.include(event)
                seqs = chain.seqs
                chains = [earlier for earlier in chains if not earlier.seqs <= seqs]
                chains.append(chain)
                told |= seqs
        return sorted(chains, key=lambda chain: not chain.has_breach)

    def unused(self) -> list[ReportedGrant]:
        if self._call is not None or self.extent != _WHOLE or (self.run and self.run.pruned):
            return []
        unused = (
            grant for grant in self._grants.all() if as_written(grant.source) not in self._used
        )
        return [ReportedGrant(**grant.describe()) for grant in unused]

    def undos(self) -> list[UndoRecord]:
        return list(self._reader.undos(run=self.run.id)) if self.run else []

    def incidents(self) -> list[Incident]:
        return self.extent.incidents(self._reader, self._among)

    def actions(self) -> list[OperatorAction]:
        return self.extent.actions(self._reader, self._among)

    def verdict(self) -> str:
        totals = self.totals
        text = counted(totals.breaches, "breach")
        if totals.breaches:
            harmless = totals.breaches - totals.prevented - totals.not_prevented
            parts = {
                "prevented": totals.prevented,
                "NOT prevented": totals.not_prevented,
                Fate.FAILED_ITSELF.long: harmless,
            }
            text += f" ({', '.join(f'{n:,} {what}' for what, n in parts.items() if n)})"
        blocked = "would be blocked" if self.run and self.run.audit else "blocked"
        calls = f"{counted(totals.calls, 'call')} ({totals.blocked:,} {blocked})"
        if alerts := sum(map(len, self._alerts.values())):
            text += f", {counted(alerts, 'alert')}"
        return f"{calls}, {counted(totals.events, 'event')}, {text}"

    def limits(self) -> list[str]:
        """What this record cannot show: its own gaps first."""
        run, totals = self.run, self.totals
        lost = run.lost if run else 0
        no_diffs = self._files.gap if self._files else None
        rulebook, unapplied = self._grants.rulebook(), None
        if (
            run
            and run.ended
            and rulebook
            and self.extent == _WHOLE
            and not (totals.calls or run.pruned)
        ):
            unapplied = tool_rules.unapplied(rulebook.bound)
        found = {
            str(self.extent): self.extent != _WHOLE,
            "This call was seen at the gateway only, so there are no actions.": not run,
            "The run has not ended, or its end was not recorded.": run and not run.ended,
            f"Some {run and unknown_loss(run)}.": run and run.lost_unknown,
            "Older events of this run were pruned.": run and run.pruned,
            "Audit mode: agentwatch stopped nothing.": run and run.audit,
            f"Warning: {inert(unapplied or '')}.": unapplied,
            f"Lost events: {lost:,}.": lost,
            f"Calls that may lack events: {totals.incomplete:,}.": totals.incomplete,
            f"Events listed only by `agentwatch events`: {totals.omitted:,}.": totals.omitted,
            f"Breaches known only by the path as typed: {totals.unresolved:,}.": totals.unresolved,
            inert(no_diffs or ""): no_diffs,
            "Some calls had more processes than are listed.": totals.crowded,
            "More files passed between calls; ask `agentwatch provenance`.": totals.untraced,
            "The policy was reloaded; unused grants are those of the first.": run and run.reloads,
            "The run's policy cannot be read, so grants are left out.": (run and rulebook is None),
        }
        return [*(text for text, holds in found.items() if holds), *_ALWAYS]

    def records(self) -> Iterator[Fields]:
        """The whole report, for JSON."""
        if self.run:
            yield {"type": "run", **self.run.to_json()}
        yield from (section.to_json() for section in self.sections(diffs=FULL))
        yield from ({"type": "undo", **undo.to_json()} for undo in self.undos())
        yield from ({"type": "custody", **chain.to_json()} for chain in self.chains())
        totals = self.totals
        yield {
            "type": "summary",
            "calls": totals.calls,
            "blocked": totals.blocked,
            "events": totals.events,
            "breaches": totals.breaches,
            "prevented": totals.prevented,
            "not_prevented": totals.not_prevented,
            "signals": totals.signals,
            "unused_grants": [grant.to_json() for grant in self.unused()],
            "incidents": [incident.to_json() for incident in self.incidents()],
            "operator_actions": [action.to_json() for action in self.actions()],
            "limits": self.limits(),
        }
