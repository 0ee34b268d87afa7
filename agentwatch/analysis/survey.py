"""Reads a run call by call, in flat memory, and keeps what can only be said at the end."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator

from agentwatch.analysis import custody
from agentwatch.analysis.activity import Activity
from agentwatch.analysis.grant_use import Grants, GrantUse
from agentwatch.analysis.sections import Section, build
from agentwatch.records.values import Fields
from agentwatch.store.query.reader import Reader
from agentwatch.ui import words

LISTED = 1000  # distinct actions of each kind in one call
_CHAINS = 20
_FILES_REMEMBERED = 50_000

_ALWAYS = (
    "Tool, role and arguments are the orchestrator's claims. The actions are the kernel's.",
    "The record has opens and connections, not the bytes that went through them.",
    "It has no stat calls, no memory or environment, and no use of a file that was already open.",
    "Text that the model repeats or rewords between calls cannot be followed.",
    "This report does not check the store for tampering; `agentwatch verify` does.",
)


class Survey:
    """Go through `sections` first: the other methods sum up what it saw."""

    def __init__(
        self,
        reader: Reader,
        run: str | None = None,
        call: str | None = None,
        progress: Callable[[str, int, int], None] = lambda doing, done, total: None,
    ) -> None:
        self._reader, self._call, self._progress = reader, call, progress
        name = run or "last" if call is None else reader.find_call(call, run)["run"]
        self.run = reader.find_run(name) if name else None
        self.cwd: str | None = self.run["cwd"] if self.run else None
        self.totals: Counter[str] = Counter()
        self._scope = {"run": self.run and self.run["id"], "through": reader.head()}
        self._size = reader.counts(run=self.run["id"], call=call)["events"] if self.run else 0
        self._grants = Grants(reader, self.run)
        self._used: set[object] = set()
        self._makers: dict[str, str] = {}
        self._handed_on: dict[str, Fields] = {}
        self._labelled: dict[str, Fields] = {}

    def sections(self, listed: int = LISTED) -> Iterator[Section]:
        for call in self._reader.calls(call=self._call, **self._scope):
            self.totals.update(
                calls=1,
                blocked=call["decision"] == "block",
                signals=len(call["signals"]),
                incomplete=call["complete"] is False,
            )
            events = self._reader.events(call=call["uid"], **self._scope)
            yield self._section(
                words.under(self.run, call), events, self._grants.of_call(call), listed
            )
        if self._call is None:
            events = self._reader.events(outside=True, **self._scope)
            yield self._section(None, events, self._grants.outside(), listed)

    def _section(
        self, call: Fields | None, events: Iterable[Fields], usage: GrantUse, listed: int
    ) -> Section:
        activity = Activity(listed)
        for event in events:
            activity.add(event)
            usage.add(event)
            self._watch_custody(event)
            self.totals["events"] += 1
            if self.totals["events"] % 1000 == 0:
                self._progress("Reading events", self.totals["events"], self._size)
        self._used.update(grant.source for grant in usage.used)
        section = build(call, activity, usage, self.run)
        self.totals.update(
            breaches=activity.breaches.total,
            prevented=activity.prevented,
            not_prevented=activity.not_prevented,
            unmentioned=len(section.unmentioned),
            outlived=len(section.outlived),
            omitted=activity.omitted,
            crowded=activity.crowded,
            unresolved=sum(one.event.get("path_resolved") is False for one in activity.breaches),
        )
        return section

    def _watch_custody(self, event: Fields) -> None:
        """Note the files that carry a label, or that one call made and another used."""
        path, uid = event.get("path"), event["call_uid"]
        if path is None:
            return
        if event.get("labels") and event["verdict"] == "breach":
            if len(self._labelled) <= _CHAINS:
                self._labelled[event.get("label_path") or path] = event
        elif not words.took_effect(event):
            return
        elif event["op"] in ("read", "exec"):
            foreign = event.get("labels") or self._makers.get(path, uid) != uid
            if foreign and len(self._handed_on) <= _CHAINS:
                self._handed_on[path] = event
        elif uid and len(self._makers) < _FILES_REMEMBERED and not path.startswith("/dev/"):
            if event["op"] == "write":
                self._makers[path] = uid
            elif event.get("new_path") and path in self._makers:
                self._makers[event["new_path"]] = self._makers[path]

    def chains(self) -> list[custody.CustodyChain]:
        """Refusals first. A file that an earlier chain tells of gets none of its own."""
        chains: list[custody.CustodyChain] = []
        told: set[int] = set()
        wanted = [*self._labelled.items(), *self._handed_on.items()]
        self.totals["untraced"] = len(wanted) > _CHAINS
        for path, event in sorted(wanted[:_CHAINS], key=lambda pair: pair[1]["seq"]):
            if event["seq"] not in told:
                self._progress("Following files", len(chains), 0)
                chain = custody.trace(self._reader, path, self.run, event["seq"])
                if all(step["seq"] != event["seq"] for step in chain.steps):
                    chain.steps = sorted([*chain.steps, event], key=lambda step: step["seq"])
                steps = {step["seq"] for step in chain.steps}
                chains = [c for c in chains if not steps.issuperset(s["seq"] for s in c.steps)]
                chains.append(chain)
                told |= steps
        return sorted(chains, key=lambda c: not any(s["verdict"] == "breach" for s in c.steps))

    def unused(self) -> list[Fields]:
        if self._call is not None or (self.run and self.run.get("pruned")):
            return []
        return [grant.describe() for grant in self._grants.all() if grant.source not in self._used]

    def verdict(self) -> str:
        totals = self.totals
        text = words.counted(totals["breaches"], "breach")
        if totals["breaches"]:
            harmless = totals["breaches"] - totals["prevented"] - totals["not_prevented"]
            parts = {
                "prevented": totals["prevented"],
                "NOT prevented": totals["not_prevented"],
                "failed by itself": harmless,
            }
            text += f" ({', '.join(f'{n:,} {what}' for what, n in parts.items() if n)})"
        blocked = "would be blocked" if self.run and self.run["mode"] == "audit" else "blocked"
        calls = f"{words.counted(totals['calls'], 'call')} ({totals['blocked']:,} {blocked})"
        return f"{calls}, {words.counted(totals['events'], 'event')}, {text}"

    def limits(self) -> list[str]:
        """What this record cannot show: its own gaps first."""
        run, totals = self.run or {}, self.totals
        found = {
            "This call was seen at the gateway only, so there are no actions.": not run,
            "The run has not ended, or its end was not recorded.": run and not run["ended"],
            "Older events of this run were pruned.": run.get("pruned"),
            "Audit mode: agentwatch stopped nothing.": run.get("mode") == "audit",
            f"Lost events: {run.get('lost', 0):,}.": run.get("lost"),
            f"Calls that may lack events: {totals['incomplete']:,}.": totals["incomplete"],
            f"Events listed only by `agentwatch events`: {totals['omitted']:,}.": (
                totals["omitted"]
            ),
            f"Breaches known only by the path as typed: {totals['unresolved']:,}.": (
                totals["unresolved"]
            ),
            "Some calls had more processes than are listed.": totals["crowded"],
            "More files passed between calls; ask `agentwatch provenance`.": totals["untraced"],
            "The policy was reloaded; unused grants are those of the first.": run.get("reloads"),
            "The run's policy cannot be read, so grants are left out.": (
                run and self._grants.bound() is None
            ),
        }
        return [*(text for text, holds in found.items() if holds), *_ALWAYS]

    def records(self) -> Iterator[Fields]:
        """The whole report, for JSON."""
        if self.run:
            yield {"type": "run", **self.run}
        yield from (section.to_json() for section in self.sections())
        yield from ({"type": "custody", **vars(chain)} for chain in self.chains())
        names = ("calls", "blocked", "events", "breaches", "prevented", "not_prevented", "signals")
        yield {
            "type": "summary",
            **{name: int(self.totals[name]) for name in names},
            "unused_grants": self.unused(),
            "limits": self.limits(),
        }
