"""The lists of the live screen, and the keys that switch between them and handle incidents."""

import asyncio
from collections.abc import Callable
from typing import ClassVar, NamedTuple

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType

from agentwatch.core.errors import AgentwatchError
from agentwatch.records import quoting, summary
from agentwatch.records.incident import Handling, Incident
from agentwatch.records.run import Run
from agentwatch.store.database import QueryError
from agentwatch.ui import lines
from agentwatch.ui.feeds.follower import Live
from agentwatch.ui.feeds.overview import Overview
from agentwatch.ui.feeds.steps import Step
from agentwatch.ui.screen import filters
from agentwatch.ui.screen.app import BoardApp
from agentwatch.ui.screen.board import BoardEntry
from agentwatch.ui.screen.board_rows import Row, View
from agentwatch.ui.screen.control import Control
from agentwatch.ui.screen.lists import rows as list_rows
from agentwatch.ui.screen.lists.pins import ListTab, Pins, tab_bar
from agentwatch.ui.screen.row_list import Listing, in_turn

_PINNED = 3


class _ListKind(NamedTuple):
    keys: str
    when_empty: str


_LISTS = {
    "stream": _ListKind(
        "? help  enter detail  f filter  / search  d diff  u undo  s stop  q quit",
        "Nothing yet. Start an agent with `agentwatch run -- COMMAND`.",
    ),
    "runs": _ListKind(
        "? help  enter detail  o in stream  f filter  d diff  u undo  s stop  q quit",
        "No runs yet.",
    ),
    "incidents": _ListKind(
        "? help  enter detail  o in stream  A ack  C close  M mute  R reopen  T note",
        "No incidents.",
    ),
    "approvals": _ListKind(
        "? help  enter detail  a approve  r reject  f filter  s stop  q quit", "Nothing waits."
    ),
}
_HANDLING: dict[str, Handling] = {"A": "ack", "C": "close", "M": "mute", "R": "reopen", "T": "note"}


class ListsApp(BoardApp):
    BINDINGS: ClassVar[list[BindingType]] = in_turn(
        *(Binding(str(key), f"list('{name}')") for key, name in enumerate(_LISTS, 1)),
        Binding("tab", "next_list(1)"),
        Binding("shift+tab", "next_list(-1)"),
        *(Binding(key, f"handle('{how}')") for key, how in _HANDLING.items()),
    )
    KEYS = _LISTS["stream"].keys
    OWN_KEYS: ClassVar[list[tuple[str, str]]] = [
        ("1-4  tab", "the stream; the lists of runs, incidents and approvals"),
        ("A  C  M", "acknowledge, close or mute the selected incident, else the first pinned"),
        ("R  T", "reopen it; add a note"),
    ]

    def __init__(self, live: Live, control: Control) -> None:
        super().__init__()
        self._live, self._control = live, control
        self.overview = Overview(live.run)
        self._shown = "stream"
        self._lists = {name: (Listing(follows=False), View()) for name in _LISTS}
        self._lists["stream"] = self.listing, self.choices
        self._pins = Pins()
        self._handling: Text | None = None  # what the reason that is being typed is for

    def waiting(self) -> list[BoardEntry]:
        raise NotImplementedError

    def look(self) -> None:
        raise NotImplementedError

    def apply(self, step: Step) -> None:
        raise NotImplementedError

    def compose(self) -> ComposeResult:
        yield from super().compose()
        for listing, _ in self._lists.values():
            if listing is not self.listing:
                listing.display = False
                yield listing
        yield self._pins

    def find_run(self, run_id: str | None) -> Run | None:
        return self.overview.runs.get(run_id or "") or super().find_run(run_id)

    def rows(self) -> list[Row]:
        wanted = filters.parse(self.choices.filter)
        if self._shown == "runs":
            return list(list_rows.of_runs(self.overview, wanted))
        if self._shown == "incidents":
            return list(list_rows.of_incidents(self.overview, wanted))
        if self._shown == "approvals":
            return list(list_rows.of_waiting(self.waiting(), self.overview.runs, wanted))
        return super().rows()

    def when_empty(self) -> str:
        return _LISTS[self._shown].when_empty

    def redraw_bars(self) -> None:
        super().redraw_bars()
        waiting, incidents = self.waiting(), self.overview.open
        counts = {
            "runs": (sum(not run.ended for run in self.overview.runs.values()) or "", ""),
            "incidents": (self.open_count(), lines.BREACH),
            "approvals": (len(waiting) or "", "bold yellow"),
        }
        tabs = [
            ListTab(name, str(count), style, name == self._shown)
            for name in _LISTS
            for count, style in [counts.get(name, ("", ""))]
        ]
        listed = None if self.choices.filter else self._shown  # and so need no pins
        self._pins.show(
            self._handling if self._asking and self._handling else tab_bar(tabs),
            [
                list_rows.waiting_line(entry, self.find_run(entry.run))
                for entry in waiting[: 0 if listed == "approvals" else _PINNED]
            ],
            [
                list_rows.incident_line(incident, self.find_run(incident.run))
                for incident in incidents[: 0 if listed == "incidents" else _PINNED]
            ],
        )

    def open_count(self) -> str:
        count = len(self.overview.open)
        return f"{count}{'+' if self.overview.has_more else ''}" if count else ""

    def action_list(self, name: str) -> None:
        """Each list keeps its own cursor, filter and search."""
        self.listing.display = False
        self._shown, self.KEYS = name, _LISTS[name].keys
        self.listing, self.choices = self._lists[name]
        self.listing.display = True
        self.screen.set_focus(self.listing)
        self.redraw()

    def action_next_list(self, by: int) -> None:
        names = list(_LISTS)
        self.action_list(names[(names.index(self._shown) + by) % len(names)])

    def action_switch(self, choice: str) -> None:
        if self._shown == "stream":
            super().action_switch(choice)

    def action_open(self) -> None:
        """From a list, it shows that run or call in the stream."""
        row = self.listing.selected
        if row is None or self._shown == "stream":
            super().action_open()
            return
        call = row.entry.call
        uid = row.incident.call_uid if row.incident else call.uid if call else None
        try:
            self._bring_in(row.entry.run, uid)
        except (AgentwatchError, QueryError) as error:
            self.say(str(error))
            return
        listing, stream = self._lists["stream"]
        stream.filter = f"call:{uid}" if uid else f"run:{row.entry.run}"
        stream.incidents_only, listing.following = False, True
        self.action_list("stream")

    def _bring_in(self, run: str | None, uid: str | None) -> None:
        """What the board has dropped, or never held."""
        held = self.board.entries.values()
        if not any(entry.key == uid if uid else entry.run == run for entry in held):
            for step in self._live.recall(run, uid):
                self.apply(step)

    def action_handle(self, how: Handling) -> None:
        try:
            incident = self._selected_incident() or next(iter(self.overview.open), None)
        except (AgentwatchError, QueryError) as error:
            self.say(str(error))
            return
        if incident is None:
            self.say("no incident is selected, and none is open")
            return
        name, listing, place = incident.id, self.listing, self.listing.cursor

        async def send(why: str | None) -> None:
            try:
                done = await asyncio.to_thread(self._control.handle, name, how, why)
            except AgentwatchError as error:
                done = str(error)
            self.look()
            if listing is self._lists["incidents"][0]:
                listing.select(place)  # where the next one now stands
            self.say(done)

        def then(text: str) -> None:
            if text.strip() or how != "note":
                self.run_worker(send(text.strip() or None))

        what = "the note" if how == "note" else "why, if you like"
        self.prompt(f"{what}; Enter to {how} {name}, Esc to leave it", then)
        asked = Text.assemble("─", (f" {how} ", "bold reverse"), " ")
        self._handling = asked.append(quoting.clipped(f"{name}  {incident.summary} "))
        self.redraw_bars()

    def prompt(self, hint: str, then: Callable[[str], None]) -> None:
        self._handling = None
        super().prompt(hint, then)

    def _selected_incident(self) -> Incident | None:
        row, reader = self.listing.selected, self.reader()
        if self.listing.following and self.overview.open:  # nobody has chosen that row
            return None
        if row is None or reader is None or row.incident:
            return row.incident if row else None
        if not row.entry.incident or row.key[1] == "run":
            return None
        if call := row.entry.call:
            own = sorted(reader.incidents(call=call.uid), key=lambda each: each.state != "open")
            return next(iter(own), None)
        if row.entry.alerts:
            return next(iter(row.entry.alerts.values()))
        run_no = reader.number_of_run(row.entry.run or "") or 0
        return reader.find_incident(summary.incident_id(run_no, 0))
